"""Owners that a test can direct: a thread or a task that runs one call at a time."""

import asyncio
import inspect
import queue
import threading
from concurrent.futures import Future

import fastlock

PATIENCE_S = 30


class Actor:
    def do(self, call, *args, **kwargs):
        return self.start(call, *args, **kwargs).result(PATIENCE_S)


class ThreadActor(Actor):
    interface = fastlock

    def __init__(self):
        self._calls = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        while self._serve_one(*self._calls.get()):
            pass

    @staticmethod
    def _serve_one(future, call):
        if call:
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)
        return bool(call)

    def start(self, call, *args, **kwargs):
        future = Future()
        self._calls.put((future, lambda: call(*args, **kwargs)))
        return future

    def within(self, manager_of, body):
        """Start `with manager_of() as hold: return body(hold)`."""

        def block():
            with manager_of() as hold:
                return body(hold)

        return self.start(block)

    def end(self):
        self._calls.put((None, None))
        self._thread.join(PATIENCE_S)


class TaskActor(Actor):
    interface = fastlock.asyncio

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._calls = asyncio.Queue()
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[self._serve()], daemon=True
        )
        self._thread.start()

    async def _serve(self):
        while await self._serve_one(*await self._calls.get()):
            pass

    @staticmethod
    async def _serve_one(future, call):
        if call:
            try:
                future.set_result(await _settled(call()))
            except Exception as error:
                future.set_exception(error)
        return bool(call)

    def start(self, call, *args, **kwargs):
        future = Future()
        item = (future, lambda: call(*args, **kwargs))
        self._loop.call_soon_threadsafe(self._calls.put_nowait, item)
        return future

    def within(self, manager_of, body):
        async def block():
            async with manager_of() as hold:
                return await _settled(body(hold))

        return self.start(block)

    def end(self):
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._calls.put_nowait, (None, None))
            self._thread.join(PATIENCE_S)
            self._loop.close()


async def _settled(result):
    return await result if inspect.isawaitable(result) else result
