"""redis-py's Lock on fastlock's engine: `r.lock(name, lock_class=fastlock.compat.Lock)`."""

import asyncio
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import redis.asyncio.lock
import redis.lock

from fastlock._compatible import BaseCompatibleLock, refuse_token
from fastlock._core import (
    AcquireAndNote,
    Acquired,
    Job,
    Owner,
    ReleaseAndNote,
    current_owner,
    run_awaited,
    run_blocking,
)
from fastlock._kinds.plans import Plan
from fastlock._shared import close

__all__ = ["AsyncLock", "Lock", "close"]

_UNSHARED = nullcontext()


class Lock(BaseCompatibleLock, redis.lock.Lock):
    """Without `timeout` it is renewed for as long as it is held."""

    _awaited = False

    def _turn(self, acquired: Acquired) -> AbstractContextManager[Any]:
        """Threads that share a hold take turns with it, since an extension is several steps."""
        return _UNSHARED if self.thread_local or not self.timeout else acquired.mutex()

    def _run_in_turn(self, acquired: Acquired, plan: Plan[bool]) -> Any:
        with self._turn(acquired):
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
        return run_blocking(AcquireAndNote(self, options, sleep))

    def release(self) -> None:
        if self.thread_local:
            return run_blocking(ReleaseAndNote(self))
        acquired = self._to_release(current_owner())
        with self._turn(acquired):
            run_blocking(ReleaseAndNote(self, acquired))

    def locked(self) -> bool:
        return bool(run_blocking(self._translated(self._locked())))

    def owned(self) -> bool:
        acquired = self._held_by(current_owner())
        return bool(acquired and self._run_in_turn(acquired, self._owned(acquired)))

    def extend(self, additional_time: float, replace_ttl: bool = False) -> Any:
        return self._extend_in_turn("extend", additional_time, replace_ttl)

    def reacquire(self) -> Any:
        return self._extend_in_turn("reacquire", self.timeout, True)

    def _extend_in_turn(self, action: str, span_s: Any, replaces: bool) -> Any:
        acquired = self._to_extend(current_owner(), action)
        return self._run_in_turn(acquired, self._extend(acquired, action, span_s, replaces))

    def __enter__(self) -> Self:
        if not self.acquire():
            raise self._busy_error()
        return self

    def __exit__(self, *_: object) -> None:
        if self.raise_on_release_error:
            return self.release()
        with self._forgiving_a_loss():
            self.release()


class AsyncLock(BaseCompatibleLock, redis.asyncio.lock.Lock):
    """Without `timeout` it is renewed for as long as it is held.

    Its methods note who calls them, since `shield` or `wait_for` may await them in another task.
    """

    _awaited = True
    _takes_turns = False  # Until a call is made that needs one.

    def _take_turn(self, acquired: Acquired, job: Job[Any]) -> asyncio.Future[Any]:
        """An extension is several steps, which no other task and no cancellation may part."""

        async def run(earlier: asyncio.Future[Any] | None) -> Any:
            # Another loop's task may never run again, and could not wake this one.
            if earlier and not earlier.done() and earlier.get_loop() is asyncio.get_running_loop():
                await asyncio.wait([earlier])
            return await run_awaited(job)

        turn = acquired.turn = asyncio.ensure_future(run(acquired.turn))
        turn.add_done_callback(lambda _: turn.cancelled() or turn.exception())  # Never logged.
        return turn

    async def _run_in_turn(self, acquired: Acquired, plan: Plan[bool]) -> Any:
        return await asyncio.shield(self._take_turn(acquired, self._translated(plan)))

    def acquire(
        self,
        blocking: bool | None = None,
        blocking_timeout: float | None = None,
        token: object = None,
        *,
        sleep: float | None = None,
    ) -> Coroutine[Any, Any, bool]:
        if token is not None:
            refuse_token()
        options = self._acquire_options(blocking, blocking_timeout)
        return run_awaited(AcquireAndNote(self, options, sleep))

    def release(self) -> Coroutine[Any, Any, None]:
        if self._takes_turns:
            return self._release_in_turn(current_owner())
        return run_awaited(ReleaseAndNote(self))

    async def _release_in_turn(self, caller: Owner) -> None:
        acquired = self._to_release(caller)
        release = ReleaseAndNote(self, acquired)
        turn = self._take_turn(acquired, release)
        turn.add_done_callback(lambda _: release.abandon())  # A loop that ends cancels every task.
        await asyncio.shield(turn)

    async def locked(self) -> bool:
        return bool(await run_awaited(self._translated(self._locked())))

    def owned(self) -> Coroutine[Any, Any, bool]:
        self._takes_turns = True
        return self._is_owned_by(current_owner())

    async def _is_owned_by(self, caller: Owner) -> bool:
        if (acquired := self._held_by(caller)) is None:
            return await asyncio.sleep(0, False)  # A loop of these must let others run.
        return bool(await self._run_in_turn(acquired, self._owned(acquired)))

    def extend(self, additional_time: float, replace_ttl: bool = False) -> Coroutine[Any, Any, Any]:
        self._takes_turns = True
        return self._extend_for(current_owner(), "extend", additional_time, replace_ttl)

    def reacquire(self) -> Coroutine[Any, Any, Any]:
        self._takes_turns = True
        return self._extend_for(current_owner(), "reacquire", self.timeout, True)

    async def _extend_for(self, caller: Owner, action: str, span_s: Any, replaces: bool) -> Any:
        acquired = self._to_extend(caller, action)
        return await self._run_in_turn(acquired, self._extend(acquired, action, span_s, replaces))

    async def __aenter__(self) -> Self:
        if not await self.acquire():
            raise self._busy_error()
        return self

    def __aexit__(self, *_: object) -> Coroutine[Any, Any, None]:
        return self.release() if self.raise_on_release_error else self._release_if_held()

    async def _release_if_held(self) -> None:
        with self._forgiving_a_loss():
            await self.release()
