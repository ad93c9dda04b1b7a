"""One export per user at a time: locked in the web request, and released by the Celery task.

    celery -A examples.export_job worker
    python -c "from examples.export_job import request_export; print(request_export(7))"

The lock stays taken while the task waits in the queue, so a second click is refused at once.
"""

import os

from celery import Celery

import fastlock

URL = os.environ.get("FASTLOCK_URL", "redis://localhost:6379/0")
LONGEST_QUEUEING_S = 600

locks = fastlock.Client(URL)
app = Celery(broker=URL)


def request_export(user_id: int) -> bool:
    """False if one is queued or running already."""
    hold = locks.get_lock(f"export:{{{user_id}}}").try_lock(label="queued export")
    if hold is None:
        return False
    ticket = hold.detach(lease=LONGEST_QUEUEING_S)
    try:
        app.send_task("export", [user_id, ticket])
    except Exception:
        locks.adopt(ticket).unlock()
        raise
    return True


@app.task(name="export", acks_late=True)
def export(user_id: int, ticket: str) -> None:
    try:
        hold = locks.adopt(ticket, label="running export")
    except fastlock.LockLost:  # Delivered twice, or so late that the user may have asked again.
        return
    with hold:
        hold.commit(("RPUSH", f"export:{{{user_id}}}:files", f"orders-of-{user_id}.csv"))
