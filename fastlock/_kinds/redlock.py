"""One name on several independent servers, held while a strict majority grants it.

Each member's validity already counts from when it was asked for, less the drift margin. The hold
lasts as long as the majority with the most time left.

A waiter keeps, briefly, the votes that sort before the first busy server. Of two that have split
the vote, one therefore gives way to the other; if both gave way they could swap places for ever.
"""

import random
from collections.abc import Iterable, Sequence
from typing import Any

from fastlock._base.types import MS
from fastlock._core import (
    AcquireOptions,
    BaseHold,
    Busy,
    ClientCore,
    Combine,
    Job,
    NamedTarget,
    at_most,
    monotonic_ns,
)
from fastlock._errors import Unavailable
from fastlock._kinds.plain import PLAIN
from fastlock._kinds.plans import Attempt, CompositeTarget, Plan, pause, ride_out, run

MAX_SERVERS = 100

# How long the rest may take once a majority has answered without settling the matter.
GRACE_NS = 50 * MS
MAX_GRACE_NS = 800 * MS
LONGEST_SLEEP_NS = 900 * MS

_random = random.SystemRandom()  # Forked workers must not give way in step.


class MajorityTarget(CompositeTarget):
    kind_name = "redlock"
    is_majority = True

    def __init__(self, name: str, given: Iterable[ClientCore], interface: type) -> None:
        clients = at_most(given, MAX_SERVERS, "clients in a RedLock")
        if not all(isinstance(client, interface) for client in clients):
            raise TypeError(
                "fastlock.RedLock takes fastlock.Client objects, and fastlock.asyncio.RedLock "
                "takes fastlock.asyncio.Client objects"
            )
        if not clients:
            raise ValueError("a RedLock needs clients of independent servers, usually 3 or 5")
        self._clients = sorted(clients, key=lambda client: client._place)
        self.members = [NamedTarget(client, name, PLAIN) for client in self._clients]
        self.quorum = self.busy_from = len(clients) // 2 + 1
        self.check_votes()
        name = self.members[0].name
        super().__init__(self._clients[0], name, (name, frozenset(map(id, clients))))

    def __reduce__(self) -> tuple[Any, ...]:
        return MajorityTarget, (self.name, self._clients, ClientCore)

    def check_votes(self) -> None:
        """Refuses two clients of one server: by address, and by its own id once it has been met."""
        seen: set[str] = set()
        for client in self._clients:
            marks = client._server_marks()
            if not seen.isdisjoint(marks):
                raise ValueError(
                    f"two of a RedLock's clients point at one server, {client._place}, "
                    "which would give it two votes"
                )
            seen |= marks

    def acquire(self, options: AcquireOptions) -> Job[BaseHold | None]:
        self.holds_of(options.owner)  # Takes in late votes, so that those too are re-entered.
        return super().acquire(options)

    def go_on(self, options: AcquireOptions, first_round: list[Attempt]) -> Plan[BaseHold | None]:
        head_start = dict(enumerate(first_round))
        grace_ns = GRACE_NS
        waiting = False
        while True:
            at_once = options.for_member(0, self.key)
            attempts = [
                head_start.pop(index) if index in head_start else member.acquire(at_once)
                for index, member in enumerate(self.members)
            ]
            outage = yield from self._ask_all(attempts, grace_ns, stop_at_majority=True)
            holds = [attempt.value for attempt in attempts if attempt.value]
            busy = [index for index, job in enumerate(attempts) if _answered(job) and not job.value]
            late = [attempt for attempt in attempts if not attempt.finished]
            if len(holds) >= self.quorum:
                if hold := (yield from run(Combine(self, options, holds, self.quorum, late, True))):
                    return hold
                outage = Unavailable(f"lock {self.name!r} lost a member during the vote")
            goes_on = not outage and monotonic_ns() < options.deadline_ns
            kept: dict[int, Attempt] = {}
            for index, attempt in enumerate(attempts):
                if goes_on and index < busy[0] and attempt.value:
                    kept[index] = attempt
                else:
                    attempt.abandon()

            if outage:
                yield from ride_out(outage, self.client, options, waiting)
            elif not goes_on:
                return (yield from run(Busy(self, options)))
            else:
                waiting = True
                grace_ns = min(2 * grace_ns, MAX_GRACE_NS)
                if (votes := (yield from self._await_votes(options, busy[0], kept))) is None:
                    return (yield from run(Busy(self, options)))
                head_start = votes

    def _await_votes(
        self, options: AcquireOptions, index: int, kept: dict[int, Attempt]
    ) -> Plan[dict[int, Attempt] | None]:
        """Returns the votes with which to begin the next round; or None, at `max_waiters`."""
        if kept:
            # A fixed lease runs down meanwhile. The span is random for the sake of processes
            # that spell the addresses differently, and so disagree on the order.
            longest_ns = min(LONGEST_SLEEP_NS, options.lease_ms * MS // 10 or LONGEST_SLEEP_NS)
            patience_ns = _random.randrange(longest_ns // 2, longest_ns)
            if won := (yield from self._await_member(options, index, patience_ns)):
                return kept | won
            for attempt in kept.values():
                attempt.abandon()
            if won is None:
                return None
        return (yield from self._await_member(options, index, LONGEST_SLEEP_NS))

    def _await_member(
        self, options: AcquireOptions, index: int, span_ns: int
    ) -> Plan[dict[int, Attempt] | None]:
        """Waiters line up at the same server, which lets them through one at a time."""
        until_ns = min(options.deadline_ns, monotonic_ns() + span_ns)
        attempt = self.members[index].acquire(options.for_member(until_ns, self.key))
        limit = pause(self.client, until_ns - monotonic_ns())  # In case that server goes silent.
        yield [attempt, limit]
        limit.abandon()
        if _answered(attempt) and not attempt.value and monotonic_ns() < until_ns:
            return None
        options.admit()
        if attempt.value:
            return {index: attempt}
        attempt.abandon()
        if not isinstance(attempt.error, Unavailable):
            attempt.result()
        return {}

    def _ask_all(
        self, jobs: Sequence[Job[Any]], grace_ns: int = GRACE_NS, *, stop_at_majority: bool = False
    ) -> Plan[Unavailable | None]:
        """Ask every server at once, and return the error if too few of them answer."""
        spare = len(jobs) - self.quorum
        grace: list[Job[Any]] = []
        while True:
            errors = [job.error for job in jobs if job.error]
            for error in errors:
                if not isinstance(error, Unavailable):
                    raise error
            if len(errors) > spare:
                return Unavailable(
                    f"{len(errors)} of the {len(jobs)} servers of lock {self.name!r} are "
                    f"unavailable: {errors[0]}"
                )
            unfinished = [job for job in jobs if not job.finished]
            answers = [bool(job.value) for job in jobs if _answered(job)]
            settled = stop_at_majority and max(map(answers.count, (True, False))) >= self.quorum
            if not unfinished or settled or (grace and grace[0].finished):
                self.check_votes()
                return None
            if len(answers) >= self.quorum and not grace:
                grace = [pause(self.client, grace_ns)]
            yield unfinished + grace

    def await_answers(self, jobs: Sequence[Job[Any]]) -> Plan[None]:
        if outage := (yield from self._ask_all(jobs)):
            raise outage


def _answered(job: Job[Any]) -> bool:
    return job.finished and job.error is None
