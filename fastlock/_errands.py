"""Questions to servers, each in a thread of its own, so that a dead server delays no other."""

import time
from _queue import Empty, SimpleQueue  # gevent replaces queue's with one that is bound to a thread.
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from fastlock._address import Endpoint
from fastlock._core import monotonic_ns
from fastlock._dial import Dialled, Refused, Unreachable
from fastlock._threads import spawn

Answer = TypeVar("Answer")

STRAGGLER_PATIENCE_S = 0.25


class Errands:
    """Keeps work on any one subject from piling up, or from hammering a server."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._next_try_ns: dict[object, int] = {}
        self._under_way: dict[object, object] = {}

    def pace(self, subject: object) -> None:
        time.sleep(max(0, self._next_try_ns.get(subject, 0) - monotonic_ns()) / 1e9)
        self._next_try_ns[subject] = monotonic_ns() + self._interval_ns

    def start(self, subject: object, errand: Callable[[], None]) -> None:
        """Unless one on the same subject is under way."""

        def run() -> None:
            try:
                with suppress(Unreachable):
                    self.pace(subject)
                    errand()
            finally:
                del self._under_way[subject]

        if self._under_way.setdefault(subject, run) is run:
            try:
                spawn(run)
            except RuntimeError:  # Out of threads. Whatever prompted the errand will again.
                del self._under_way[subject]


def canvass(
    voters: Collection[Endpoint], question: Callable[[Dialled], Answer], timeout_s: float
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
        spawn(ask, voter)
    answers: list[Answer] = []
    refusal = None
    with suppress(Empty):
        for _ in voters:
            most_answered = len(answers) > len(voters) // 2
            arrival = arrivals.get(timeout=STRAGGLER_PATIENCE_S if most_answered else None)
            if isinstance(arrival, Refused):
                refusal = str(arrival)
            elif not isinstance(arrival, Unreachable):
                answers.append(arrival)
    if refusal and not answers:
        raise Refused(refusal)
    return answers
