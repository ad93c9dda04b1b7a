"""The asyncio interface. It has the blocking one's names, and whatever does I/O is awaited."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, cast

from fastlock._base.types import Duration
from fastlock._clients.base import BaseClient, Batched, Item, ReadWriteLock, Result
from fastlock._clients.deadline import deadline
from fastlock._core import (
    Acquisition,
    AwaitedLock,
    Close,
    Interrupt,
    Operation,
    ReleaseMany,
    Steps,
    await_acquisition,
    current_owner,
    make_options,
    quiet_release,
    refuse_trio,
    run_awaited,
    scope,
)
from fastlock._core import AsyncHold as Hold
from fastlock._errors import (
    ClientClosed,
    CommandError,
    FastlockError,
    Interrupted,
    LockLost,
    LockTimeout,
    NameInUse,
    NotOwner,
    OutcomeUnknown,
    Unavailable,
    UnsafeServer,
)
from fastlock._kinds import plans, semaphore
from fastlock._kinds.passing import Candidacy, adopted_target
from fastlock._kinds.redlock import MajorityTarget
from fastlock._kinds.striped import BaseStripedLock
from fastlock._metrics.snapshot import Metrics

if TYPE_CHECKING:
    from fastlock._kinds.census import Holder, LockInfo
else:

    def __getattr__(name: str) -> object:
        """These two are imported on demand, since the dataclasses module is slow to import."""
        if name not in ("Holder", "LockInfo"):
            raise AttributeError(f"module 'fastlock.asyncio' has no attribute {name!r}")
        return getattr(import_module("fastlock._kinds.census"), name)


__all__ = [
    "Client",
    "ClientClosed",
    "CommandError",
    "FastlockError",
    "Hold",
    "Holder",
    "Interrupt",
    "Interrupted",
    "Lock",
    "LockInfo",
    "LockLost",
    "LockTimeout",
    "Metrics",
    "NameInUse",
    "NotOwner",
    "OutcomeUnknown",
    "ReadWriteLock",
    "RedLock",
    "Semaphore",
    "StripedLock",
    "Unavailable",
    "UnsafeServer",
    "deadline",
    "scope",
]


class Lock(AwaitedLock):
    """A lock of any kind. It holds no state of its own, so any task may use it."""

    __slots__ = ()

    def is_locked(self) -> Operation[bool]:
        """Whether anyone holds it."""
        return run_awaited(Steps(plans.is_locked(self._target)))

    def is_owned(self) -> Operation[bool]:
        """Whether the caller holds it, as confirmed by the server."""
        return run_awaited(Steps(plans.is_owned(self._target, current_owner())))

    def hold_count(self) -> Operation[int]:
        """How many of the caller's holds are open, as confirmed by the server."""
        return run_awaited(Steps(plans.hold_count(self._target, current_owner())))

    def remaining(self) -> Operation[float | None]:
        """The seconds left on the server, or None if it is free."""
        return run_awaited(Steps(plans.remaining(self._target)))

    def info(self) -> "Operation[LockInfo | None]":
        """Who holds its name, what for and since when, or None if it is free."""
        from fastlock._clients.deferred import info

        return run_awaited(Steps(info(self._target)))

    def force_unlock(self) -> Operation[bool]:
        """Break it, whoever holds it, and wake its waiters. False if there was nothing to break."""
        return run_awaited(Steps(plans.force(self._target)))


class Semaphore(Lock):
    """A lock with a number of permits. Each hold has one, and none is re-entered."""

    __slots__ = ()

    def available(self) -> Operation[int]:
        """How many permits are free."""
        return run_awaited(Steps(semaphore.available(self._target)))

    def permits(self) -> Operation[int]:
        """The limit that is in force, which another client may have set."""
        return run_awaited(Steps(semaphore.limit(self._target)))

    def set_permits(self, permits: int | None) -> Operation[None]:
        """Pin the limit for every client, or with None let each acquire set it again.

        Those who hold a permit keep it.
        """
        return run_awaited(Steps(semaphore.set_permits(self._target, permits)))


class StripedLock(BaseStripedLock[Lock]):
    def try_lock_any(
        self,
        *,
        among: Iterable[int] | None = None,
        wait: Duration | None = 0,
        lease: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[Hold], object] | None = None,
        cancel_on_lost: bool = True,
        label: str | None = None,
    ) -> Acquisition[Hold | None]:
        """Take a free stripe, or return None if all are busy for all of `wait`.

        `hold.stripe` says which. `among` limits the stripes, such as to those with stock left.
        """
        options = make_options(
            True, wait, lease, max_hold, on_lost, None, cancel_on_lost, label=label
        )
        return await_acquisition(self._any_of(among), options)


async def _terms(candidacy: Candidacy) -> AsyncGenerator[Hold, None]:
    while term := await run_awaited(Steps(candidacy.next_term())):
        try:
            yield cast(Hold, term)
        finally:
            await run_awaited(quiet_release(term))


class Client(BaseClient[Lock, StripedLock, Semaphore]):
    """Makes locks on one Redis deployment. It is tied to no event loop."""

    _lock_class = Lock
    _striped_class = StripedLock
    _semaphore_class = Semaphore

    def adopt(
        self,
        ticket: str,
        *,
        lease: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[Hold], object] | None = None,
        cancel_on_lost: bool = True,
        label: str | None = None,
    ) -> Acquisition[Hold]:
        """Take over what `hold.detach` left. LockLost if it has expired or has been adopted."""
        options = make_options(True, 0, lease, max_hold, on_lost, None, cancel_on_lost, label=label)
        adoption = await_acquisition(adopted_target(self, ticket, options), options)
        return cast("Acquisition[Hold]", adoption)

    def lead(
        self, name: str, *, label: str | None = None, interrupt: Interrupt | None = None
    ) -> AsyncGenerator[Hold, None]:
        """Yield a fenced hold each time this caller becomes the leader, until `interrupt` is set.

        Each is released as the loop goes on or ends. Outages are ridden out.
        """
        return _terms(Candidacy(self, name, label, interrupt, awaited=True))

    def batched(
        self,
        *,
        max_size: int = 1000,
        lease: Duration | None = None,
        fenced: bool = False,
        label: str | None = None,
    ) -> Callable[
        [Callable[[Hold, list[Item]], Awaitable[Iterable[Result | Exception]]]],
        Batched[Item, Coroutine[Any, Any, Result]],
    ]:
        """Decorate `function(hold, items) -> results`, to be called as `function(name, item)`.

        It runs under the plain lock of that name, once for all of this process's callers who are
        waiting when the lock is won. Each gets the result in its item's place.
        """
        from fastlock._clients.deferred import Terms, batched

        return batched(
            self, Terms(max_size, lease, fenced, label, self._settings.timeout_ns), is_awaited=True
        )

    def try_lock_many(
        self, names: Iterable[str], *, lease: Duration | None = None
    ) -> Operation[list[Hold | None]]:
        """Try independent locks in a few round trips. An error gives all of them back."""
        return run_awaited(self._acquire_many(names, make_options(True, 0, lease)))

    def unlock_many(self, holds: Iterable[Hold | None]) -> Operation[None]:
        """Release all of them, and then raise the first error, if there was one."""
        return run_awaited(ReleaseMany(holds))

    def ping(self) -> Operation[bool]:
        """Connect now. True, or else the error that a lock would meet, such as Unavailable."""
        return run_awaited(Steps(plans.ping(self)))

    def close(self, *, release: bool = False) -> Operation[None]:
        """End all waits, and report open holds lost.

        Their keys are left to expire, since their work may still be running, unless `release`.
        """
        return run_awaited(Close(self, release))

    async def __aenter__(self) -> Self:
        refuse_trio()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class RedLock(Lock):
    """A lock on a strict majority of independent servers."""

    __slots__ = ()

    def __init__(self, name: str, clients: Iterable[Client]) -> None:
        super().__init__(MajorityTarget(name, clients, Client))
