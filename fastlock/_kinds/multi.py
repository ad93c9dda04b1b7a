"""All of several locks, or none.

Every missing member is tried at once. If one is busy, only the members that sort before it are
kept while it is awaited, so two multi-locks cannot deadlock or keep undoing each other. Even those
are kept only for a while, since code that nests locks by hand follows no such order. That while
grows with the waits seen, or members that always have a queue might never be held together.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from fastlock._base.types import MS, NEVER_NS
from fastlock._core import (
    AcquireOptions,
    BaseHold,
    Busy,
    ClientCore,
    Combine,
    Extend,
    Job,
    NamedTarget,
    Target,
    at_most,
    monotonic_ns,
)
from fastlock._errors import Unavailable
from fastlock._kinds.multi_order import Place
from fastlock._kinds.plans import (
    Attempt,
    CompositeTarget,
    Plan,
    first_key_of,
    give_back,
    results_of,
    ride_out,
    run,
    run_all,
)

MAX_MEMBERS = 10_000
PATIENCE_NS = 50 * MS
MAX_PATIENCE_NS = 30_000 * MS


def _merged(members: Iterable[Target]) -> list[Target]:
    """Without repeats, in an order that every process agrees on."""
    by_place: dict[tuple[bytes, str], Target] = {}
    for member in members:
        if isinstance(member, NamedTarget):
            place = member.redis_key, member.client._place
            rival = by_place.get(place)
            if isinstance(rival, NamedTarget):
                member = max(rival, member, key=lambda one: (one.fenced, one.kind.strength))
        else:
            place = member.name.encode(), f"majority of {member.client._place}"
        by_place[place] = member
    return [by_place[place] for place in sorted(by_place)]


def _is_shared(member: Target) -> bool:
    return isinstance(member, NamedTarget) and member.kind.strength == 0


class MultiTarget(CompositeTarget):
    kind_name = "multi"
    is_majority = False
    busy_from = 1

    def __init__(self, client: ClientCore, given: Iterable[Target]) -> None:
        flattened = (
            member
            for one in given
            for member in (one.members if isinstance(one, MultiTarget) else [one])
        )
        self.members = _merged(at_most(flattened, MAX_MEMBERS, "members in a multi-lock"))
        if not self.members:
            raise ValueError("a multi-lock needs at least one name or lock")
        self.quorum = len(self.members)
        name = ", ".join(member.name for member in self.members)
        identity = frozenset((id(member.client), member.key) for member in self.members)
        super().__init__(client, name, (name, identity))

    def __reduce__(self) -> tuple[Any, ...]:
        return MultiTarget, (self.client, self.members)

    def go_on(self, options: AcquireOptions, first_round: list[Attempt]) -> Plan[BaseHold | None]:
        yield from run_all(first_round)
        attempts = dict(enumerate(first_round))
        if any(attempt.error for attempt in first_round) or monotonic_ns() >= options.deadline_ns:
            return (yield from self._take_all(options, attempts))
        exclusive = [(id(one.client), one.key) for one in self.members if not _is_shared(one)]
        place = Place(exclusive, options.deadline_ns)
        try:
            if place.is_first or self._goes_ahead(options, first_round):
                place.take_turn()
            else:
                won = {index: one for index, one in attempts.items() if one.value}
                busy = self.members[min(attempts.keys() - won.keys(), default=0)]
                yield from _drop(won, 0)
                attempts.clear()
                yield from place.await_turn(first_key_of(busy))
            return (yield from self._take_all(options, attempts))
        finally:
            place.leave()

    def _goes_ahead(self, options: AcquireOptions, first_round: list[Attempt]) -> bool:
        """Only the engine counts waiters and sees an interrupt. And the earlier calls may be
        waiting for a member that this caller holds."""
        if options.max_waiters >= 0 or options.interrupt is not None:
            return True
        return any(
            len(member.holds_of(options.owner)) > bool(attempt.value)
            for member, attempt in zip(self.members, first_round, strict=True)
        )

    def _take_all(
        self, options: AcquireOptions, attempts: dict[int, Attempt]
    ) -> Plan[BaseHold | None]:
        """`attempts` is empty for a call that has waited already, and holds nothing."""
        won: dict[int, Attempt] = {}
        patience_ns = PATIENCE_NS
        waiting = not attempts
        while True:
            try:
                tried, attempts = attempts or self._try_missing(options, won), {}
                blocked = yield from _first_busy(tried, won)
                if blocked is None:
                    if hold := (yield from self._combine(options, won, waiting)):
                        return hold
                    raise Unavailable(f"lock {self.name!r} lost a member as it was being taken")
                waiting = True
                yield from _drop(won, blocked if monotonic_ns() < options.deadline_ns else 0)
                if won:
                    until_ns = monotonic_ns() + patience_ns
                    if (yield from self._await(options, won, blocked, until_ns)):
                        continue
                    yield from _drop(won, 0)
                since_ns = monotonic_ns()
                if not (yield from self._await(options, won, blocked, NEVER_NS)):
                    return (yield from run(Busy(self, options)))
                patience_ns = min(PATIENCE_NS + 2 * (monotonic_ns() - since_ns), MAX_PATIENCE_NS)
            except Unavailable as error:
                for attempt in won.values():
                    attempt.abandon()
                won.clear()
                yield from ride_out(error, self.client, options, waiting)

    def _try_missing(self, options: AcquireOptions, won: dict[int, Attempt]) -> dict[int, Attempt]:
        at_once = options.for_member(0)
        return {
            index: member.acquire(at_once)
            for index, member in enumerate(self.members)
            if index not in won
        }

    def _await(
        self, options: AcquireOptions, won: dict[int, Attempt], index: int, until_ns: int
    ) -> Plan[bool]:
        if monotonic_ns() < options.deadline_ns:
            attempt = self.members[index].acquire(options.for_member(until_ns))
            if (yield from run(attempt)):
                won[index] = attempt
            if index in won or monotonic_ns() >= until_ns:
                options.admit()
        return index in won

    def _combine(
        self, options: AcquireOptions, won: dict[int, Attempt], waited: bool
    ) -> Plan[BaseHold | None]:
        holds = [hold for index in sorted(won) if (hold := won[index].value)]
        if waited and options.lease_ms:  # The lease counts from when the last member was won.
            yield from run_all([Extend(hold, options.lease_ms) for hold in holds])
        return (yield from run(Combine(self, options, holds, len(holds), [], False)))

    def await_answers(self, jobs: Sequence[Job[Any]]) -> Plan[object]:
        return results_of(jobs)


def _first_busy(attempts: dict[int, Attempt], won: dict[int, Attempt]) -> Plan[int | None]:
    """Those that win are added to `won`."""
    yield from run_all(list(attempts.values()))
    won.update((index, attempt) for index, attempt in attempts.items() if attempt.value)
    return min((index for index, job in attempts.items() if not job.result()), default=None)


def _drop(won: dict[int, Attempt], first: int) -> Plan[None]:
    """Give back the members from index `first` on."""
    yield from give_back([won.pop(index) for index in list(won) if index >= first])
