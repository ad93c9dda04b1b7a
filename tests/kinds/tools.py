"""What the tests of the kinds share."""

from tests.support.programs import in_thread
from tests.support.waiting import wait_until

PATIENCE_S = 60


def take_and_release(lock, then=lambda hold: True, wait=PATIENCE_S):
    with lock.lock(wait=wait) as hold:
        return then(hold)


def is_free(lock):
    """Whether another owner can take it now."""

    def attempt():
        if hold := lock.try_lock():
            hold.unlock()
        return hold is not None

    return in_thread(attempt).result(PATIENCE_S)


def queue_of(admin, name):
    return admin.lrange(f"redisson_lock_queue:{{{name}}}", 0, -1)


def await_queue(admin, name, length):
    wait_until(lambda: len(queue_of(admin, name)) == length, 30, what=f"a queue of {length}")


def fill(admin):
    """From here on the server refuses whatever takes memory."""
    admin.config_set("maxmemory-policy", "noeviction")
    admin.config_set("maxmemory", 1)
