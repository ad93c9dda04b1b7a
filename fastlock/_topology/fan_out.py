"""Asks several servers at once, each in its own thread, so that a dead one delays no other."""

from collections.abc import Callable, Collection
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

from fastlock._background import spawn_or_run
from fastlock._threads import new_queue
from fastlock._topology.address import Endpoint
from fastlock._topology.dial import DirectConnection
from fastlock._topology.errors import CommandDenied, ServerError, TransientError

Answer = TypeVar("Answer")

STRAGGLER_PATIENCE_S = 0.25


def ask_all(
    voters: Collection[Endpoint],
    question: Callable[[DirectConnection], Answer],
    timeout_s: float,
    are_most: Callable[[list[Answer]], bool] | None = None,
) -> list[Answer]:
    """Ask all at once. When most have answered, the rest are not waited for long.

    Raises CommandDenied if the question is forbidden, and nobody answers it.
    """
    arrivals: SimpleQueue[Answer | ServerError] = new_queue()

    def ask(voter: Endpoint) -> None:
        arrival: Answer | ServerError = TransientError()
        try:
            with DirectConnection(voter, timeout_s) as connection:
                arrival = question(connection)
        except ServerError as error:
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
            if isinstance(arrival, CommandDenied):
                refusal = str(arrival)
            elif not isinstance(arrival, ServerError):
                answers.append(arrival)
    if refusal and not answers:
        raise CommandDenied(refusal)
    return answers
