"""Which acquisition a call on a compatible lock is about, where callers share the lock object."""

import os
import threading
from contextlib import AbstractContextManager
from typing import Any, NoReturn
from weakref import WeakSet

from fastlock._core import Owner, current_owner


def refuse_token() -> NoReturn:
    raise ValueError(
        "fastlock cannot lock or release under a token of your own: to release in another "
        "process, pass it the ticket from hold.detach(lease=...), and call client.adopt(ticket)"
    )


class Acquired:
    """What one `acquire` won. A call that waits for its turn keeps the one that it began with,
    since the lock object may be acquired again meanwhile."""

    hold: Any = None  # Shortening replaces it. None once it has ended.
    owner: Owner | None = None  # None once a release has been called.
    turn: Any = None  # With asyncio, the task of the latest call that had to take turns.

    def mutex(self) -> AbstractContextManager[Any]:
        """One for each process, since a thread may have it during a fork."""
        mutex: AbstractContextManager[Any] = vars(self).setdefault(
            f"mutex of {os.getpid()}", threading.RLock()
        )
        return mutex


class Local:
    """The present state of a lock object."""

    acquired = Acquired()
    # Owners that had not released when another acquired. They have lost the lock, and the latest
    # hold is not theirs to use.
    _displaced: "WeakSet[Owner] | None" = None

    def begin(self, hold: object) -> None:
        acquired = Acquired()
        acquired.hold, acquired.owner = hold, current_owner()
        if (previous := self.acquired.owner) is not None:
            vars(self).setdefault("_displaced", WeakSet()).add(previous)
        if self._displaced:
            self._displaced.discard(acquired.owner)
        self.acquired = acquired

    def of_caller(self, releases: bool) -> Acquired | None:
        """None if the caller has been displaced."""
        acquired = self.acquired  # Read first, since `begin` writes it last.
        if self._displaced and (owner := current_owner()) in self._displaced:
            if releases:
                self._displaced.discard(owner)
            return None
        return acquired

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


class ThreadLocal(Local, threading.local):
    pass
