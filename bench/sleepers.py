"""The floor for many threads: they only sleep and are woken, twice a pair, with no server or lock.

The threads pass one token round a ring, so none can go on until all the others have run. A second
token would catch up with the first, and spare the threads half their sleeps.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from time import monotonic_ns
from typing import NamedTuple

from bench.loops import Worker, run_threads
from bench.rounds import Round, Runner
from bench.settings import Setting


class Bed(NamedTuple):
    sleep: Callable[[], object]
    wake: Callable[[], object]


def _on_lock() -> Bed:
    lock = threading.Lock()
    lock.acquire()
    return Bed(lock.acquire, lock.release)


def _on_eventfd(stack: ExitStack) -> Bed:
    """The waker lets go of the GIL first, so the thread that it wakes finds it free."""
    fd = os.eventfd(0)
    stack.callback(os.close, fd)
    return Bed(partial(os.eventfd_read, fd), partial(os.eventfd_write, fd, 1))


def _ring(beds: Sequence[Bed]) -> list[Worker]:
    """The first thread decides which lap is the last, and has the token again after it."""
    is_over = False

    def work(place: int, deadline_ns: int) -> list[int]:
        nonlocal is_over
        sleep, wake_next = beds[place].sleep, beds[(place + 1) % len(beds)].wake
        waits_ns: list[int] = []
        is_last_lap = False
        while not is_last_lap:
            began_ns = monotonic_ns()
            sleep()
            waits_ns.append(monotonic_ns() - began_ns)
            wake_next()
            sleep()
            if place == 0:
                is_over = began_ns >= deadline_ns
            is_last_lap = is_over
            wake_next()
        return waits_ns

    beds[0].wake()
    return [partial(work, place) for place in range(len(beds))]


@contextmanager
def ways_to_sleep(count: int) -> Iterator[list[list[Worker]]]:
    """Two rings can use two cores."""
    with ExitStack() as stack:
        yield [
            [one for _ in range(rings) for one in _ring([bed() for _ in range(count // rings)])]
            for bed in (_on_lock, partial(_on_eventfd, stack))
            for rings in (1, 2)
        ]


@contextmanager
def sleepers(setting: Setting, count: int) -> Iterator[Runner]:
    """Which way is quickest depends on the placement, so a round tries each and gives the best."""

    def run(seconds: float) -> Round:
        rounds = (run_threads(workers, seconds / 2).as_round() for workers in ways)
        return max(rounds, key=lambda one: one.per_second)

    with ways_to_sleep(count) as ways:
        yield run
