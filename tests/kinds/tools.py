"""Other threads and processes, for tests that need somebody to wait or to die."""

import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from tests.support.waiting import wait_until

PATIENCE_S = 60


def in_thread(function, *args, **kwargs):
    """Call it on a new thread, and so as a new owner. Returns a Future."""
    future = Future()

    def call():
        try:
            future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future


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


@contextmanager
def python_process(source, *arguments):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def queue_of(admin, name):
    return admin.lrange(f"redisson_lock_queue:{{{name}}}", 0, -1)


def await_queue(admin, name, length):
    wait_until(lambda: len(queue_of(admin, name)) == length, 30, what=f"a queue of {length}")


def fill(admin):
    """From here on the server refuses whatever takes memory."""
    admin.config_set("maxmemory-policy", "noeviction")
    admin.config_set("maxmemory", 1)
