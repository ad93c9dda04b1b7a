"""PostgreSQL's advisory locks as a contender: session locks, autocommit and prepared statements."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import Any
from zlib import crc32

import asyncpg
import psutil

from bench.libraries import GetLock, Library
from bench.pool_worker import AdvisoryLock
from bench.rounds import NotALock
from bench.settings import Setting
from tests.support.postgres import postgres

POSTGRESQL = "postgresql"
TASK_CONNECTIONS = 64  # The server allows 100 by default, so 256 tasks cannot have one each.

Session = dict[str, Callable[[int], Awaitable[Any]]]  # One connection's statements, by call.


class Database(Setting):
    """It counts no commands. Instead, each unlock checks that the server had the lock."""

    def server_cpu_s(self) -> float:
        total_ns = 0
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
                if process.name() == "postgres":
                    # psutil's own figure is in ticks of 10 ms, too coarse for one backend's share.
                    total_ns += int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0])
        return total_ns / 1e9


def is_installed() -> bool:
    return bool(shutil.which("initdb") or any(Path("/usr/lib/postgresql").glob("*/bin/initdb")))


@contextmanager
def database() -> Iterator[Setting]:
    with postgres() as url:
        yield Database(url, masters=())


class Sessions:
    """asyncpg's connections, opened on demand. Its own pool would reset each on its return.

    A task that gives one back takes it again, past those who wait. That is best for the rate, but
    the tail of the waits then says nothing of PostgreSQL.
    """

    def __init__(self, url: str, stack: AsyncExitStack) -> None:
        self._url, self._stack = url, stack
        self._unopened = TASK_CONNECTIONS
        self.idle: asyncio.Queue[Session] = asyncio.Queue()

    async def take(self) -> Session:
        if not (self._unopened and self.idle.empty()):
            return await self.idle.get()
        self._unopened -= 1
        connection = await asyncpg.connect(self._url)
        self._stack.push_async_callback(connection.close)
        return {
            call: (await connection.prepare(f"SELECT pg_{call}($1::bigint)")).fetchval
            for call in AdvisoryLock.CALLS
        }


class AwaitedLock:
    def __init__(self, sessions: Sessions, name: str) -> None:
        self._sessions, self._key = sessions, crc32(name.encode())

    async def __aenter__(self) -> None:
        self._session = await self._sessions.take()
        await self._session["advisory_lock"](self._key)

    async def __aexit__(self, *_: object) -> None:
        if not await self._session["advisory_unlock"](self._key):
            raise NotALock("the server did not have the lock")
        self._sessions.idle.put_nowait(self._session)

    async def try_lock(self) -> bool:
        session = await self._sessions.take()
        return bool(await session["try_advisory_lock"](self._key))


@contextmanager
def _connect(setting: Setting, lease_s: int) -> Iterator[GetLock]:
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(closing(AdvisoryLock(setting.url, name)))


@asynccontextmanager
async def _connect_async(setting: Setting) -> AsyncIterator[GetLock]:
    async with AsyncExitStack() as stack:
        yield partial(AwaitedLock, Sessions(setting.url, stack))


ADVISORY = Library(_connect, _connect_async, lambda lock: lock.try_lock)
