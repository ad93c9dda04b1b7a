"""The Python contenders. Each keeps its defaults, and gets a 30 s lease and a big enough pool.

Only fastlock renews its lease. python-redis-lock could, but would start a thread for each pair.
"""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from dataclasses import dataclass
from functools import partial
from typing import Any

import pottery
import redis
import redis.asyncio
import redis_lock

import fastlock
import fastlock.asyncio
from bench.settings import Setting

LEASE_S = 30
POOL: dict[str, Any] = {"max_connections": 1024, "socket_timeout": 2 * LEASE_S}

# These log each refusal or wait, and would be charged for pytest's capturing of it.
for logger in ("redis_lock", "pottery"):
    logging.getLogger(logger).setLevel(logging.ERROR)

# Makes a lock for `with` or `async with` from its name.
GetLock = Callable[[str], Any]


@dataclass(frozen=True)
class Library:
    connect: Callable[[Setting, int], AbstractContextManager[GetLock]]
    connect_async: Callable[[Setting], AbstractAsyncContextManager[GetLock]] | None
    attempt: Callable[[Any], Callable[[], Any]]  # A lock's call that does not wait.
    key_prefix: str = ""


def _redis(setting: Setting) -> Any:
    return (redis.RedisCluster if setting.is_cluster else redis.Redis).from_url(setting.url, **POOL)


def _async_redis(setting: Setting) -> Any:
    kind = redis.asyncio.RedisCluster if setting.is_cluster else redis.asyncio.Redis
    return kind.from_url(setting.url, **POOL)


def fastlock_library(get_lock: Callable[[Any, str], Any]) -> Library:
    """`get_lock` makes one kind of lock from a client and a name."""

    @contextmanager
    def connect(setting: Setting, lease_s: int) -> Iterator[GetLock]:
        with fastlock.Client(setting.url, watchdog_lease=lease_s) as client:
            yield partial(get_lock, client)

    @asynccontextmanager
    async def connect_async(setting: Setting) -> AsyncIterator[GetLock]:
        async with fastlock.asyncio.Client(setting.url) as client:
            yield partial(get_lock, client)

    return Library(connect, connect_async, lambda lock: lock.try_lock)


@contextmanager
def _redis_py(setting: Setting, lease_s: int) -> Iterator[GetLock]:
    with _redis(setting) as client:
        yield partial(client.lock, timeout=lease_s)


@asynccontextmanager
async def _async_redis_py(setting: Setting) -> AsyncIterator[GetLock]:
    async with _async_redis(setting) as client:
        yield partial(client.lock, timeout=LEASE_S)


@contextmanager
def _python_redis_lock(setting: Setting, lease_s: int) -> Iterator[GetLock]:
    with _redis(setting) as client:
        yield partial(redis_lock.Lock, client, expire=lease_s)


@contextmanager
def _pottery(setting: Setting, lease_s: int) -> Iterator[GetLock]:
    with _redis(setting) as client:
        yield lambda name: pottery.Redlock(key=name, masters={client}, auto_release_time=lease_s)


@asynccontextmanager
async def _async_pottery(setting: Setting) -> AsyncIterator[GetLock]:
    async with _async_redis(setting) as client:
        yield lambda name: pottery.AIORedlock(key=name, masters={client}, auto_release_time=LEASE_S)


def _acquire_at_once(lock: Any) -> Callable[[], Any]:
    return partial(lock.acquire, blocking=False)


LIBRARIES = {
    "fastlock": fastlock_library(lambda client, name: client.get_lock(name)),
    "redis-py": Library(_redis_py, _async_redis_py, _acquire_at_once),
    "python-redis-lock": Library(_python_redis_lock, None, _acquire_at_once, "lock:"),
    "pottery": Library(_pottery, _async_pottery, _acquire_at_once, "redlock:"),
}
SEMAPHORE = fastlock_library(lambda client, name: client.get_semaphore(f"permits:{name}", 1))


@contextmanager
def _compatible(setting: Setting, lease_s: int) -> Iterator[GetLock]:
    with _redis(setting) as client:
        yield partial(client.lock, timeout=lease_s, lock_class=fastlock.compat.Lock)


@asynccontextmanager
async def _async_compatible(setting: Setting) -> AsyncIterator[GetLock]:
    async with _async_redis(setting) as client:
        yield partial(client.lock, timeout=LEASE_S, lock_class=fastlock.compat.AsyncLock)


COMPATIBLE = Library(_compatible, _async_compatible, _acquire_at_once)


def multi_lock(members: int) -> Library:
    return fastlock_library(
        lambda client, name: client.get_multi_lock(*(f"{name}:{one}" for one in range(members)))
    )


@contextmanager
def _redlock(setting: Setting, lease_s: int) -> Iterator[GetLock]:
    with ExitStack() as stack:
        clients = [stack.enter_context(fastlock.Client(url)) for url in setting.masters]
        yield partial(fastlock.RedLock, clients=clients)


@asynccontextmanager
async def _async_redlock(setting: Setting) -> AsyncIterator[GetLock]:
    async with AsyncExitStack() as stack:
        made = map(fastlock.asyncio.Client, setting.masters)
        clients = [await stack.enter_async_context(client) for client in made]
        yield partial(fastlock.asyncio.RedLock, clients=clients)


REDLOCK = Library(_redlock, _async_redlock, lambda lock: lock.try_lock)
