"""redis-py's Lock on fastlock's engine: `r.lock(name, lock_class=fastlock.compat.Lock)`."""

from typing import Any, Self

import redis.asyncio.lock
import redis.lock

from fastlock._compatible import BaseCompatibleLock, refuse_token
from fastlock._core import acquire_job, run_awaited, run_blocking
from fastlock._errors import FastlockError
from fastlock._shared import close

__all__ = ["AsyncLock", "Lock", "close"]


class Lock(BaseCompatibleLock, redis.lock.Lock):
    """Without `timeout` it is renewed for as long as it is held."""

    _awaited = False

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
            self.local.hold = hold
        return hold is not None

    def release(self, *, _in_exit: bool = False) -> None:
        if (hold := self.local.hold) is None:
            if not self._forgives(_in_exit):
                raise self._unheld_error("release")
            return
        try:
            hold.unlock()
        except FastlockError as error:
            self._after_failed_release(hold, error, _in_exit)
        if self.local.hold is hold:
            self.local.hold = None

    def locked(self) -> bool:
        return bool(run_blocking(self._translated(self._locked())))

    def owned(self) -> bool:
        return bool(run_blocking(self._translated(self._owned())))

    def extend(self, additional_time: float, replace_ttl: bool = False) -> Any:
        return run_blocking(self._translated(self._extend("extend", additional_time, replace_ttl)))

    def reacquire(self) -> Any:
        return run_blocking(self._translated(self._extend("reacquire", self.timeout, True)))

    def __enter__(self) -> Self:
        if not self.acquire():
            raise self._busy_error()
        return self

    def __exit__(self, *_: object) -> None:
        self.release(_in_exit=True)


class AsyncLock(BaseCompatibleLock, redis.asyncio.lock.Lock):
    """Without `timeout` it is renewed for as long as it is held."""

    _awaited = True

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
            hold = await run_awaited(acquire_job(self._target, options))
        except FastlockError as error:
            hold = await run_awaited(self._after_error(error, options, sleep))
        if hold is not None:
            self.local.hold = hold
        return hold is not None

    async def release(self, *, _in_exit: bool = False) -> None:
        if (hold := self.local.hold) is None:
            if not self._forgives(_in_exit):
                raise self._unheld_error("release")
            return
        try:
            await hold.unlock()
        except FastlockError as error:
            self._after_failed_release(hold, error, _in_exit)
        if self.local.hold is hold:
            self.local.hold = None

    async def locked(self) -> bool:
        return bool(await run_awaited(self._translated(self._locked())))

    async def owned(self) -> bool:
        return bool(await run_awaited(self._translated(self._owned())))

    async def extend(self, additional_time: float, replace_ttl: bool = False) -> Any:
        plan = self._extend("extend", additional_time, replace_ttl)
        return await run_awaited(self._translated(plan))

    async def reacquire(self) -> Any:
        return await run_awaited(self._translated(self._extend("reacquire", self.timeout, True)))

    async def __aenter__(self) -> Self:
        if not await self.acquire():
            raise self._busy_error()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release(_in_exit=True)
