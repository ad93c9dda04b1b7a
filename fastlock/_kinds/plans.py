"""Algorithms of more than one request, written once for both interfaces.

A plan is a generator that yields a list of jobs, and is resumed when one of them has finished.
`Steps` runs it, and gives back whatever its jobs won if it fails or is cancelled.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar, cast

from fastlock._base.types import MS
from fastlock._core import (
    AcquireOptions,
    BaseHold,
    ClientCore,
    Extend,
    Job,
    NamedTarget,
    Owner,
    Pause,
    Query,
    ReleaseMany,
    Steps,
    TakeMembers,
    Target,
    Verb,
    monotonic_ns,
)
from fastlock._errors import NotOwner, Unavailable
from fastlock._kinds.plain import PLAIN

T = TypeVar("T")
Plan: TypeAlias = Generator[list[Job[Any]], None, T]
Attempt: TypeAlias = Job[BaseHold | None]

MAX_FORCE_TRIES = 16
SPREAD_PING_NAMES = 512
OUTAGE_PAUSE_NS = 100 * MS


class CompositeTarget(Target):
    """A lock made of other locks."""

    kind_name: str
    members: Sequence[Target]
    is_majority: bool  # Of independent servers.
    quorum: int  # How many of its members make a hold.
    busy_from: int  # It cannot be taken while others hold this many of its members.

    def acquire(self, options: AcquireOptions) -> Attempt:
        return TakeMembers(self, options)

    def first_key(self) -> NamedTarget:
        """The lock in whose metrics the waits of the whole are counted."""
        return first_key_of(self.members[0])

    def go_on(self, options: AcquireOptions, first_round: list[Attempt]) -> Plan[BaseHold | None]:
        """Takes over if the first round, an attempt for each member, does not win outright."""
        raise NotImplementedError

    def await_answers(self, jobs: Sequence[Job[Any]]) -> Plan[object]:
        """Run a job for each member, and raise unless enough of them succeed."""
        raise NotImplementedError

    def ask_members(self, question: Callable[[Target], Plan[T | None]]) -> Plan[list[T]]:
        """The answers that are not None."""
        jobs = [Steps(question(member)) for member in self.members]
        yield from self.await_answers(jobs)
        return [job.value for job in jobs if job.value is not None]


def first_key_of(target: Target) -> NamedTarget:
    return target.first_key() if isinstance(target, CompositeTarget) else cast(NamedTarget, target)


def run(job: Job[T]) -> Plan[T]:
    yield [job]
    return job.result()


def run_all(jobs: Sequence[Job[Any]]) -> Plan[None]:
    """Side by side. Their errors are left in the jobs."""
    if jobs:
        yield list(jobs)
    for job in jobs:
        if not job.finished:
            yield [job]


def results_of(jobs: Sequence[Job[T]]) -> Plan[list[T]]:
    """Side by side. Once all have finished, the first error is raised."""
    yield from run_all(jobs)
    return [job.result() for job in jobs]


def pause(client: ClientCore, span_ns: int) -> Job[None]:
    return Pause(client, monotonic_ns() + span_ns)


def give_back(attempts: Sequence[Attempt]) -> Plan[None]:
    """Release what they won. A release that fails goes on trying by itself."""
    yield [ReleaseMany([attempt.value for attempt in attempts])]
    for attempt in attempts:
        attempt.abandon()  # So that a long wait does not pile them up.


def ride_out(
    error: Unavailable, client: ClientCore, options: AcquireOptions, waiting: bool
) -> Plan[None]:
    """Only a call that is already waiting outlasts an outage."""
    if not waiting or monotonic_ns() >= options.deadline_ns:
        raise error
    error.__traceback__ = None  # Its cycle would keep the plan's holds referenced after the call.
    yield [pause(client, OUTAGE_PAUSE_NS)]


def remaining(target: Target) -> Plan[float | None]:
    if isinstance(target, CompositeTarget):
        spans_s = sorted((yield from target.ask_members(remaining)))
        return min(spans_s[-target.quorum :]) if len(spans_s) >= target.busy_from else None
    assert isinstance(target, NamedTarget)
    answer = yield from run(Query(target, Verb.INSPECT))
    return (answer - 1) / 1000 if answer else None


def is_locked(target: Target) -> Plan[bool]:
    return (yield from remaining(target)) is not None


def force(target: Target) -> Plan[bool]:
    if isinstance(target, CompositeTarget):
        return any((yield from target.ask_members(force)))
    assert isinstance(target, NamedTarget)
    for _ in range(MAX_FORCE_TRIES):  # A try fails if the holder changes between its two calls.
        fingerprint = yield from run(Query(target, Verb.FORCE))
        if not fingerprint:
            break
        if (yield from run(Query(target, Verb.FORCE, fingerprint))):
            return True
    return False


def hold_count(target: Target, owner: Owner) -> Plan[int]:
    if holds := target.holds_of(owner):
        with suppress(NotOwner):
            yield from run(Extend(holds[0], 0))
    return sum(hold.held for hold in holds)


def is_owned(target: Target, owner: Owner) -> Plan[bool]:
    return (yield from hold_count(target, owner)) > 0


def ping(client: ClientCore) -> Plan[bool]:
    """Where names are spread over several servers, enough are asked about to reach them all."""
    for count in (1, SPREAD_PING_NAMES):
        names = (f"fastlock-probe:{number}" for number in range(count))
        targets = [NamedTarget(client, name, PLAIN) for name in names]
        yield from results_of([Query(target, Verb.INSPECT) for target in targets])
        if client._session().shares_calls:
            break
    return True
