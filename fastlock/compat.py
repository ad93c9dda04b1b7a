"""redis-py's Lock on fastlock's engine: `r.lock(name, lock_class=fastlock.compat.Lock)`."""

import asyncio
import threading
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import redis.asyncio.lock
import redis.lock

from fastlock._compatible import Acquired, BaseCompatibleLock, refuse_token
from fastlock._core import acquire_job, await_acquisition, quiet_release, run_awaited, run_blocking
from fastlock._errors import FastlockError
from fastlock._kinds.plans import Plan
from fastlock._shared import close

__all__ = ["AsyncLock", "Lock", "close"]

_UNSHARED = nullcontext()


class Lock(BaseCompatibleLock, redis.lock.Lock):
    """Without `timeout` it is renewed for as long as it is held."""

    _awaited = False

    def _turn(self) -> AbstractContextManager[Any]:
        """Threads that share a hold take turns with it, since an extension is several steps."""
        if self.thread_local:
            return _UNSHARED
        mutex: AbstractContextManager[Any] = vars(self).setdefault("_mutex", threading.RLock())
        return mutex

    def _run_in_turn(self, plan: Plan[bool]) -> Any:
        with self._turn():
            return run_blocking(self._translated(plan))

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: object = None,
    ) -> bool:
        if token is not None:
            refuse_token()
        if type(sleep) is bool:  # From a library that calls it as it would a threading.Lock.
            sleep, blocking = None, sleep
        options = self._acquire_options(blocking, blocking_timeout)
        try:
            hold = run_blocking(acquire_job(self._target, options))
        except FastlockError as error:
            hold = run_blocking(self._after_error(error, options, sleep))
        if hold is not None:
            self.local.acquired = Acquired(hold)
        return hold is not None

    def release(self) -> None:
        acquired = self.local.acquired
        with self._turn():
            if (hold := acquired.hold) is None:
                raise self._unheld_error("release")
            try:
                hold.unlock()
            except FastlockError as error:
                self._fail_release(acquired, error)
            acquired.hold = None

    def locked(self) -> bool:
        return bool(run_blocking(self._translated(self._locked())))

    def owned(self) -> bool:
        return bool(self._run_in_turn(self._owned(self.local.acquired)))

    def extend(self, additional_time: float, replace_ttl: bool = False) -> Any:
        return self._run_in_turn(
            self._extend(self.local.acquired, "extend", additional_time, replace_ttl)
        )

    def reacquire(self) -> Any:
        return self._run_in_turn(self._extend(self.local.acquired, "reacquire", self.timeout, True))

    def __enter__(self) -> Self:
        if not self.acquire():
            raise self._busy_error()
        return self

    def __exit__(self, *_: object) -> None:
        if self.raise_on_release_error:
            return self.release()
        with self._forgiving_a_loss():
            self.release()


def _release_unawaited(acquired: Acquired) -> None:
    hold, acquired.hold = acquired.hold, None
    if hold is not None:
        quiet_release(hold).abandon()


class AsyncLock(BaseCompatibleLock, redis.asyncio.lock.Lock):
    """Without `timeout` it is renewed for as long as it is held."""

    _awaited = True

    async def _await_turn(self) -> None:
        while (extension := self.local.extension) is not None and not extension.done():
            await asyncio.wait([extension])

    async def _run_in_turn(self, plan: Plan[bool]) -> Any:
        """An extension is several steps, which no other task and no cancellation may part."""
        await self._await_turn()
        self.local.extension = asyncio.ensure_future(run_awaited(self._translated(plan)))
        return await asyncio.shield(self.local.extension)

    async def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: object = None,
        *,
        sleep: float | None = None,
    ) -> bool:
        if token is not None:
            refuse_token()
        options = self._acquire_options(blocking, blocking_timeout)
        try:
            hold = await await_acquisition(self._target, options)
        except FastlockError as error:
            hold = await run_awaited(self._after_error(error, options, sleep))
        if hold is not None:
            self.local.acquired = Acquired(hold)
        return hold is not None

    async def release(self) -> None:
        local = self.local
        acquired = local.acquired
        if local.extension is not None:
            try:
                await self._await_turn()
            except asyncio.CancelledError:  # A release goes on without its caller.
                local.extension.add_done_callback(lambda _: _release_unawaited(acquired))
                raise
        if (hold := acquired.hold) is None:
            raise self._unheld_error("release")
        try:
            await hold.unlock()
        except FastlockError as error:
            self._fail_release(acquired, error)
        acquired.hold = None

    async def locked(self) -> bool:
        return bool(await run_awaited(self._translated(self._locked())))

    async def owned(self) -> bool:
        return bool(await self._run_in_turn(self._owned(self.local.acquired)))

    async def extend(self, additional_time: float, replace_ttl: bool = False) -> Any:
        return await self._run_in_turn(
            self._extend(self.local.acquired, "extend", additional_time, replace_ttl)
        )

    async def reacquire(self) -> Any:
        return await self._run_in_turn(
            self._extend(self.local.acquired, "reacquire", self.timeout, True)
        )

    async def __aenter__(self) -> Self:
        if not await self.acquire():
            raise self._busy_error()
        return self

    def __aexit__(self, *_: object) -> Coroutine[Any, Any, None]:
        return self.release() if self.raise_on_release_error else self._release_if_held()

    async def _release_if_held(self) -> None:
        with self._forgiving_a_loss():
            await self.release()
