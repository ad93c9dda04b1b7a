import os

from celery import Celery

from tests.pools import counting

app = Celery(broker=os.environ["FASTLOCK_URL"])
increment = app.task(name="increment")(counting.increment)
try_leases = app.task(name="try_leases")(counting.try_leases)
