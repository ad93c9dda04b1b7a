"""Which acquisition a call on a compatible lock is about, where callers share the lock object."""

import os
import threading
from contextlib import AbstractContextManager
from typing import Any, NoReturn
from weakref import ref

from fastlock._core import Owner


def refuse_token() -> NoReturn:
    raise ValueError(
        "fastlock cannot lock or release under a token of your own: to release in another "
        "process, pass it the ticket from hold.detach(lease=...), and call client.adopt(ticket)"
    )


class Acquired:
    """What one `acquire` won. A call that waits for its turn keeps the one that it began with,
    since the lock object may be acquired again meanwhile."""

    is_releasing = False  # No further call then takes a turn, so the release cannot starve.
    turn: Any = None  # With asyncio, the task of the latest call that had to take turns.

    def __init__(self, hold: Any = None, owner: "ref[Owner] | None" = None) -> None:
        self.hold = hold  # Shortening replaces it. None once it has ended.
        self.owner = owner
        self.identity = object()  # Unlike this object, it does not keep the owner alive.

    def mutex(self) -> AbstractContextManager[Any]:
        """One for each process, since a thread may have it during a fork."""
        mutex: AbstractContextManager[Any] = vars(self).setdefault(
            f"mutex of {os.getpid()}", threading.RLock()
        )
        return mutex


class Local:
    """The present state of a lock object."""

    acquired = Acquired()

    def __init__(self) -> None:
        # The identity of each owner's acquisition, until a release of that has succeeded.
        self._unreleased: dict[ref[Owner] | None, object] = {}

    def begin(self, hold: object, owner: Owner) -> None:
        if len(self._unreleased) > 1:
            for other in list(self._unreleased):
                if other is not None and other() is None:
                    self._unreleased.pop(other, None)
        self.acquired = acquired = Acquired(hold, ref(owner))
        self._unreleased[acquired.owner] = acquired.identity

    def end(self, acquired: Acquired) -> None:
        acquired.hold = None
        if self._unreleased.get(acquired.owner) is acquired.identity:
            self._unreleased.pop(acquired.owner, None)

    def of_caller(self, caller: Owner) -> Acquired | None:
        """The latest; or None if the caller has lost an earlier one, and must not use another's."""
        acquired = self.acquired
        own = self._unreleased.get(ref(caller))
        return acquired if own is None or own is acquired.identity else None

    @property
    def token(self) -> bytes | None:
        """Only for telling holds apart, and whether there is one."""
        acquired = self.acquired
        return None if acquired.hold is None else b"fastlock:%x" % id(acquired)

    @token.setter
    def token(self, token: object) -> None:
        if token is not None:
            refuse_token()
        self.acquired = Acquired()
        self._unreleased.clear()


class ThreadLocal(Local, threading.local):
    pass
