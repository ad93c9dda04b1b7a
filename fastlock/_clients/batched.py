"""The two drivers of batching.py, and the functions that `@client.batched` returns."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextvars import Context
from functools import partial, update_wrapper
from typing import Any

from fastlock._base.pool import ThreadPool
from fastlock._base.types import Duration
from fastlock._clients.batching import MAX_SIZE, Entry, Line, Lines, Terms
from fastlock._core import ClientCore, Job, make_options, refuse_trio, run_awaited, run_blocking

MAX_THREADS = 32  # For each function. One serves a name, for as long as that has callers.


class _OnThreads:
    """Its coroutines never suspend, so one step runs a line's server to its end."""

    is_awaited = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._pool = ThreadPool(MAX_THREADS, "fastlock-batched")

    def start(self, line: Line) -> None:
        self._pool.submit(line, partial(Context().run, self._serve, line))

    def withdraw(self, line: Line) -> None:
        self._pool.withdraw(line)

    @staticmethod
    def _serve(line: Line) -> None:
        next(line.serve().__await__(), None)

    def is_overloaded(self) -> bool:
        return self._pool.has_backlog

    def is_stopped_by(self, error: BaseException) -> bool:
        return False

    async def run(self, job: Job[Any]) -> Any:
        return run_blocking(job)

    async def within(self, hold: Any, body: Callable[[], Awaitable[None]]) -> None:
        with hold:
            await body()

    async def call(self, hold: Any, items: list[Any]) -> Any:
        return self._function(hold, items)


class _OnLoop:
    is_awaited = True

    def __init__(self, function: Callable[..., Awaitable[Iterable[Any]]]) -> None:
        self._function = function

    def start(self, line: Line) -> None:
        serving = asyncio.Task(line.serve(), name="fastlock-batched", context=Context())
        line.task = serving  # Made directly, since an eager factory would run it under the mutex.
        serving.add_done_callback(partial(self._fail_if_cancelled, line))

    def withdraw(self, line: Line) -> None:
        """A task never waits for others, so it soon ends by itself."""

    @staticmethod
    def _fail_if_cancelled(line: Line, serving: "asyncio.Task[None]") -> None:
        """If that came before its first step, none of its code has run."""
        if serving.cancelled():
            line.fail(asyncio.CancelledError())

    def is_overloaded(self) -> bool:
        return False

    def is_stopped_by(self, error: BaseException) -> bool:
        if isinstance(error, asyncio.CancelledError):  # It may be that of a task that it awaited.
            return (task := asyncio.current_task()) is None or task.cancelling() > 0
        return isinstance(error, GeneratorExit | KeyboardInterrupt | SystemExit)

    def run(self, job: Job[Any]) -> Awaitable[Any]:
        return run_awaited(job)

    async def within(self, hold: Any, body: Callable[[], Awaitable[None]]) -> None:
        async with hold:
            await body()

    def call(self, hold: Any, items: list[Any]) -> Awaitable[Iterable[Any]]:
        return self._function(hold, items)


class _PresentLines:
    """Call it for one function's lines. A forked child has a session, and so lines, anew."""

    def __init__(
        self, client: ClientCore, terms: Terms, function: Callable[..., Any], is_awaited: bool
    ) -> None:
        self._client = client
        self._terms = terms
        self._function = function
        self._is_awaited = is_awaited
        self._by_session: dict[object, Lines] = {}

    def __getstate__(self) -> dict[str, Any]:
        """For a function that is pickled by value. Its callers and threads stay behind."""
        return vars(self) | {"_by_session": {}}

    def __call__(self) -> Lines:
        session, by_session = self._client._session(), self._by_session
        if session not in by_session:
            driver = _OnLoop(self._function) if self._is_awaited else _OnThreads(self._function)
            by_session.setdefault(session, Lines(self._client, self._terms, driver))
            for earlier in [one for one in list(by_session) if one is not session]:
                by_session.pop(earlier, None)
        return by_session[session]


def batched(client: ClientCore, terms: Terms, is_awaited: bool) -> Callable[[Any], Any]:
    if type(terms.max_size) is not int or not 1 <= terms.max_size <= MAX_SIZE:
        raise ValueError(f"max_size must be a whole number from 1 to {MAX_SIZE:,}")
    make_options(False, lease=terms.lease, label=terms.label)  # Bad arguments fail now.

    def decorate(function: Callable[..., Any]) -> Any:
        if not callable(function) or inspect.iscoroutinefunction(function) != is_awaited:
            raise TypeError(
                "fastlock.Client batches a plain function, and fastlock.asyncio.Client an "
                f"`async def` one: {function!r} is not of that kind"
            )
        present_lines = _PresentLines(client, terms, function, is_awaited)

        def call(
            name: str, item: Any, *, wait: Duration | None = None, max_waiters: int | None = None
        ) -> Any:
            options = make_options(False, wait, max_waiters=max_waiters)
            lines, entry = present_lines(), Entry(item)
            try:
                run_blocking(lines.join(name, None, entry, options).waiting_job(entry, options))
            except BaseException:
                lines.leave(name, None, entry)
                raise
            return entry.result()

        async def await_call(
            name: str, item: Any, *, wait: Duration | None = None, max_waiters: int | None = None
        ) -> Any:
            refuse_trio()
            options = make_options(True, wait, max_waiters=max_waiters)
            lines, entry, loop = present_lines(), Entry(item), asyncio.get_running_loop()
            try:
                await run_awaited(
                    lines.join(name, loop, entry, options).waiting_job(entry, options)
                )
            except BaseException:
                lines.leave(name, loop, entry)
                raise
            return entry.result()

        names = ("__module__", "__name__", "__qualname__", "__doc__")
        wrapper = update_wrapper(await_call if is_awaited else call, function, names, ())
        del wrapper.__wrapped__  # Its arguments are not the function's.
        return wrapper

    return decorate
