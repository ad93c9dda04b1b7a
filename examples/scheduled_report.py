"""An hourly report that is sent once, though every machine runs a scheduler.

    celery -A examples.scheduled_report worker --beat

The lock alone would let a second copy of the tick run as soon as the first had finished.
`min_hold` keeps the name taken for longer than the schedulers can be apart.
"""

import os

from celery import Celery
from celery.schedules import crontab
from redis import Redis

import fastlock

URL = os.environ.get("FASTLOCK_URL", "redis://localhost:6379/0")

locks = fastlock.Client(URL, metric_groups=["report"])
outbox = Redis.from_url(URL)
app = Celery(broker=URL)
app.conf.beat_schedule = {
    "hourly": {"task": "send_report", "schedule": crontab(minute=0), "args": ["emea"]},
}


@app.task(name="send_report")
@locks.exclusive("report:{region}", min_hold=300)
def send_report(region: str) -> None:
    outbox.rpush("outbox", f"sales in {region}")
