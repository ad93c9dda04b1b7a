"""Losing a lock on purpose."""

from contextlib import suppress

from fastlock._core import BaseHold, BaseLock, Extend, Steps, run_blocking, target_of
from fastlock._errors import NotOwner
from fastlock._kinds import plans


def lose(hold_or_lock: BaseHold | BaseLock) -> None:
    """Break a lock on the server, and have its holder find out now instead of at its next check.

    Given a lock, it is the holds that its client has of it, in any thread or task, that are lost.
    Losing a read lock breaks it for all of its readers.
    It is a plain function for the asyncio interface too.
    """
    if isinstance(hold_or_lock, BaseLock):
        holds = hold_or_lock._target.open_holds()
    elif isinstance(hold_or_lock, BaseHold):
        holds = [hold_or_lock]
    else:
        raise TypeError(f"lose takes a hold or a lock, not {type(hold_or_lock).__name__}")
    if not (holds := [hold for hold in holds if hold.held]):
        raise NotOwner(f"lock {hold_or_lock.name!r} is not held by this client")
    for hold in holds:
        _break(hold)
    if any(hold.held for hold in holds):
        raise RuntimeError(f"lock {hold_or_lock.name!r} is also held for writing: lose that first")


def _break(hold: BaseHold) -> None:
    for member in hold.members:
        _break(member)
    if target := target_of(hold):
        run_blocking(Steps(plans.force(target)))
        with suppress(NotOwner):
            run_blocking(Extend(hold, 0))
