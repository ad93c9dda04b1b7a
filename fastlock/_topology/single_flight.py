"""Questions to servers, each in a thread of its own, so that a dead server delays no other."""

import atexit
import os
import time
from _queue import Empty, SimpleQueue  # gevent replaces queue's with one that is bound to a thread.
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Self, TypeVar

from fastlock._core import monotonic_ns
from fastlock._threads import spawn_or_run
from fastlock._topology.address import Endpoint
from fastlock._topology.dial import Dialled, Refused, Unreachable

Answer = TypeVar("Answer")

STRAGGLER_PATIENCE_S = 0.25
EXIT_PATIENCE_S = 1


class Errands:
    """Keeps work on any one subject from piling up, or from hammering a server."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._next_try_ns: dict[object, int] = {}
        self._under_way: dict[object, object] = {}

    def pace(self, subject: object) -> None:
        time.sleep(max(0, self._next_try_ns.get(subject, 0) - monotonic_ns()) / 1e9)
        self._next_try_ns[subject] = monotonic_ns() + self._interval_ns

    def start(self, subject: object, errand: Callable[[], object]) -> None:
        """Unless one on the same subject is under way."""

        def run() -> None:
            try:
                with suppress(Unreachable):
                    self.pace(subject)
                    errand()
            finally:
                del self._under_way[subject]

        if self._under_way.setdefault(subject, run) is run:
            spawn_or_run(run)


class Rest:
    """The pauses of a thread that lasts. At exit it is parked in one for good.

    A thread that wakes in a dying interpreter is killed, and if it has used gevent, that can
    crash the process.
    """

    def __init__(self) -> None:
        self._exiting: SimpleQueue[None] = SimpleQueue()
        self._parked: SimpleQueue[None] = SimpleQueue()

    def __enter__(self) -> Self:
        _rests.add(self)
        return self

    def __exit__(self, *_: object) -> None:
        _rests.discard(self)
        self._parked.put(None)

    def take(self, span_s: float) -> None:
        with suppress(Empty):
            self._exiting.get(timeout=span_s)
            self._parked.put(None)
            self._exiting.get()

    def park(self) -> None:
        self._exiting.put(None)
        with suppress(Empty):
            self._parked.get(timeout=EXIT_PATIENCE_S)


_rests: set[Rest] = set()
os.register_at_fork(after_in_child=_rests.clear)


@atexit.register
def _park_all() -> None:
    for rest in list(_rests):
        rest.park()


def canvass(
    voters: Collection[Endpoint],
    question: Callable[[Dialled], Answer],
    timeout_s: float,
    are_most: Callable[[list[Answer]], bool] | None = None,
) -> list[Answer]:
    """Ask all at once. When most have answered, the rest are not waited for long.

    Raises Refused if the question is forbidden, and nobody answers it.
    """
    arrivals: SimpleQueue[Answer | Unreachable] = SimpleQueue()

    def ask(voter: Endpoint) -> None:
        arrival: Answer | Unreachable = Unreachable()
        try:
            with Dialled(voter, timeout_s) as connection:
                arrival = question(connection)
        except Unreachable as error:
            arrival = error.with_traceback(None)
        finally:
            arrivals.put(arrival)

    for voter in voters:
        spawn_or_run(ask, voter)
    answers: list[Answer] = []
    refusal = None
    with suppress(Empty):
        for _ in voters:
            most_answered = are_most(answers) if are_most else len(answers) > len(voters) // 2
            arrival = arrivals.get(timeout=STRAGGLER_PATIENCE_S if most_answered else None)
            if isinstance(arrival, Refused):
                refusal = str(arrival)
            elif not isinstance(arrival, Unreachable):
                answers.append(arrival)
    if refusal and not answers:
        raise Refused(refusal)
    return answers
