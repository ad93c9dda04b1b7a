"""The ways to sell one item that bench.sale compares. Each call returns a new serial number."""

import asyncio
import queue
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial

import psycopg
import redis.asyncio
from psycopg_pool import AsyncConnectionPool

import fastlock

NAME, SOLD = "sale:{phone}", "sale:{phone}:sold"
LEASE_S = 2
SCRIPT = "local n = redis.call('get', KEYS[1]) + 1 redis.call('set', KEYS[1], n) return n"
DATABASE_CONNECTIONS = 4  # For each process. More only queue for the row.
DEFAULT_POLL_S = 0.1  # redis-py's.
BY_HAND = {"by hand": DEFAULT_POLL_S, "by hand, 1 ms poll": 0.001}

Count = Callable[[], int]  # How many buyers wait now.
Sell = Callable[[], int]
AsyncSell = Callable[[], Awaitable[int]]


def _batched_on_a_thread(sell_batch: Callable[[Count], range]) -> Sell:
    waiting: queue.SimpleQueue[Future[int]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            first = waiting.get()
            serials = sell_batch(lambda: 1 + waiting.qsize())
            first.set_result(serials[0])
            for serial in serials[1:]:
                waiting.get().set_result(serial)

    def sell() -> int:
        waiting.put(buyer := Future())
        return buyer.result()

    threading.Thread(target=serve, daemon=True).start()
    return sell


def _batched_on_a_task(sell_batch: Callable[[Count], Awaitable[range]]) -> AsyncSell:
    waiting: list[asyncio.Future[int]] = []
    servers: list[asyncio.Task[None]] = []

    async def serve() -> None:
        while waiting:
            serials = await sell_batch(waiting.__len__)
            for serial, buyer in zip(serials, waiting, strict=False):
                buyer.set_result(serial)
            del waiting[: len(serials)]

    async def sell() -> int:
        if not waiting:
            servers[:] = [asyncio.create_task(serve())]
        waiting.append(buyer := asyncio.get_running_loop().create_future())
        return await buyer

    return sell


def for_threads(url: str) -> dict[str, Sell]:
    data, locks = redis.Redis.from_url(url), fastlock.Client(url)
    script, lock = data.register_script(SCRIPT), locks.get_lock(NAME)

    def under_redis_py(poll_s: float, count: Count) -> range:
        with data.lock(NAME, timeout=LEASE_S, sleep=poll_s):
            sold, added = int(data.get(SOLD)), count()
            data.set(SOLD, sold + added)
        return range(sold + 1, sold + added + 1)

    def sell(hold: fastlock.Hold, buyers: list[None]) -> range:
        sold = int(hold.execute("GET", SOLD))
        hold.commit(("SET", SOLD, sold + len(buyers)))
        return range(sold + 1, sold + len(buyers) + 1)

    def guarded() -> int:
        with lock.lock(lease=LEASE_S) as hold:
            return sell(hold, [None])[0]

    batched = locks.batched(lease=LEASE_S)(sell)
    return {
        "batched": lambda: batched(NAME, None),
        **{way: _batched_on_a_thread(partial(under_redis_py, s)) for way, s in BY_HAND.items()},
        "script": lambda: script([SOLD]),
        "guarded": guarded,
        "redis-py": lambda: under_redis_py(DEFAULT_POLL_S, lambda: 1)[0],
    }


def for_tasks(url: str, database_url: str | None) -> dict[str, AsyncSell]:
    data, locks = redis.asyncio.Redis.from_url(url), fastlock.asyncio.Client(url)
    script, lock = data.register_script(SCRIPT), locks.get_lock(NAME)

    async def under_redis_py(poll_s: float, count: Count) -> range:
        async with data.lock(NAME, timeout=LEASE_S, sleep=poll_s):
            sold, added = int(await data.get(SOLD)), count()
            await data.set(SOLD, sold + added)
        return range(sold + 1, sold + added + 1)

    async def one_by_one() -> int:
        return (await under_redis_py(DEFAULT_POLL_S, lambda: 1))[0]

    async def sell(hold: fastlock.asyncio.Hold, buyers: list[None]) -> range:
        sold = int(await hold.execute("GET", SOLD))
        await hold.commit(("SET", SOLD, sold + len(buyers)))
        return range(sold + 1, sold + len(buyers) + 1)

    async def guarded() -> int:
        async with lock.lock(lease=LEASE_S) as hold:
            return (await sell(hold, [None]))[0]

    if database_url:
        return _in_postgresql(locks, data, database_url)
    batched = locks.batched(lease=LEASE_S)(sell)
    return {
        "batched": lambda: batched(NAME, None),
        **{way: _batched_on_a_task(partial(under_redis_py, s)) for way, s in BY_HAND.items()},
        "script": lambda: script([SOLD]),
        "guarded": guarded,
        "redis-py": one_by_one,
    }


def _in_postgresql(
    locks: fastlock.asyncio.Client, data: redis.asyncio.Redis, url: str
) -> dict[str, AsyncSell]:
    pool: AsyncConnectionPool[psycopg.AsyncConnection] = AsyncConnectionPool(
        url, min_size=DATABASE_CONNECTIONS, kwargs={"autocommit": True}, open=False
    )

    async def update(statement: bytes, *values: object) -> int:
        if pool.closed:
            await pool.open()
        async with pool.connection() as connection:
            (sold,) = await (await connection.execute(statement, values)).fetchone()
        return sold

    @locks.batched(lease=LEASE_S, fenced=True)
    async def sell(hold: fastlock.asyncio.Hold, buyers: list[None]) -> range:
        stamp = b"UPDATE item SET token = %s WHERE token <= %s RETURNING sold"
        sold = await update(stamp, hold.token, hold.token)
        write = b"UPDATE item SET sold = %s WHERE token = %s RETURNING sold"
        return range(sold + 1, await update(write, sold + len(buyers), hold.token) + 1)

    async def under_redis_py(poll_s: float, count: Count) -> range:
        """Not fenced, since redis-py's lock has no token that grows."""
        async with data.lock(NAME, timeout=LEASE_S, sleep=poll_s):
            sold = await update(b"SELECT sold FROM item")
            write = b"UPDATE item SET sold = %s RETURNING sold"
            return range(sold + 1, await update(write, sold + count()) + 1)

    return {
        "batched": lambda: sell(NAME, None),
        **{way: _batched_on_a_task(partial(under_redis_py, s)) for way, s in BY_HAND.items()},
        "one UPDATE": lambda: update(b"UPDATE item SET sold = sold + 1 RETURNING sold"),
    }
