"""The process that runs the schedule also relays the traffic and heals the faults. While it stands
still, as in a long garbage collection, the link is down or a brief fault goes on."""

import threading
from contextlib import contextmanager

from tests.chaos.history import Period, now_ns

LOOK_INTERVAL_S = 0.02


@contextmanager
def recording_stalls(history, shortest_s):
    def watch():
        last_ns = now_ns()
        started.set()
        while not stop.is_set():
            stop.wait(LOOK_INTERVAL_S)
            before_ns, last_ns = last_ns, now_ns()
            if last_ns - before_ns > shortest_s * 1e9:
                history.outages.append(Period(before_ns, last_ns))
                history.counts["stalls of the schedule"] += 1

    started, stop = threading.Event(), threading.Event()
    watcher = threading.Thread(target=watch)
    watcher.start()
    started.wait()
    try:
        yield
    finally:
        stop.set()
        watcher.join()
