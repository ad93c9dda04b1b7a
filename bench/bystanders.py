"""What a hot item costs the requests for other items, in a service with a bounded database pool.

Usage: python -m bench.bystanders [--rounds N] [--seconds S]

Each request locks an item, reads its row in PostgreSQL and writes it. A waiter for an advisory lock
has a connection meanwhile, unless it first queues in its process on an asyncio.Lock.
"""

import argparse
import asyncio
import random
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import product
from multiprocessing.connection import Connection
from statistics import median
from typing import NamedTuple

import asyncpg
import psycopg

import fastlock
from bench.placements import PLACEMENTS, pinned
from bench.rounds import Latency, NotALock
from bench.sale import spawned
from bench.settings import loopback
from tests.support.postgres import postgres

TASKS, CONNECTIONS = 64, 10  # In each process.
HOT_ITEM, HOT_SHARE, OTHER_ITEMS = 0, 0.9, 1000
WARM_UP_S = 0.3
WAYS = ("fastlock", "advisory", "advisory behind asyncio.Lock")


class Request(NamedTuple):
    item: int
    began_ns: int
    ended_ns: int


class Outcome(NamedTuple):
    hot_per_second: float
    other_p50_s: float
    other_p99_s: float


class Service:
    def __init__(self, url: str, connections: list[asyncpg.Connection]) -> None:
        self._locks = fastlock.asyncio.Client(url)
        self._idle, self._free = deque(connections), asyncio.Semaphore(len(connections))
        self._local_locks: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        ways = (self._under_fastlock, self._under_advisory_lock, self._under_both)
        self._ways = dict(zip(WAYS, ways, strict=True))

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[asyncpg.Connection]:
        """First come, first served. asyncpg's own pool lets a newcomer pass those who wait."""
        async with self._free:
            yield (connection := self._idle.pop())
            self._idle.append(connection)

    async def _sell(self, connection: asyncpg.Connection, item: int) -> None:
        sold = await connection.fetchval("SELECT sold FROM item WHERE id = $1", item)
        await connection.execute("UPDATE item SET sold = $1 WHERE id = $2", sold + 1, item)

    async def _under_fastlock(self, item: int) -> None:
        async with self._locks.get_lock(f"item:{item}"), self._connection() as connection:
            await self._sell(connection, item)

    async def _under_advisory_lock(self, item: int) -> None:
        async with self._connection() as connection:
            await connection.execute("SELECT pg_advisory_lock($1)", item)
            await self._sell(connection, item)
            await connection.execute("SELECT pg_advisory_unlock($1)", item)

    async def _under_both(self, item: int) -> None:
        async with self._local_locks[item]:
            await self._under_advisory_lock(item)

    async def keep_serving(self, way: str, until_ns: int) -> list[Request]:
        requests = []
        while (began_ns := time.monotonic_ns()) < until_ns:
            item = HOT_ITEM if random.random() < HOT_SHARE else random.randint(1, OTHER_ITEMS)
            await self._ways[way](item)
            requests.append(Request(item, began_ns, time.monotonic_ns()))
        return requests


def work(url: str, database_url: str, pipe: Connection) -> None:
    """Says that it is ready, and then runs each round that it is sent, until it is ended."""

    async def serve() -> None:
        service = Service(url, [await asyncpg.connect(database_url) for _ in range(CONNECTIONS)])
        pipe.send(None)
        while True:
            way, until_ns = await asyncio.to_thread(pipe.recv)
            tasks = [service.keep_serving(way, until_ns) for _ in range(TASKS)]
            pipe.send(await asyncio.gather(*tasks))

    asyncio.run(serve())


def run_round(
    pipes: list[Connection], database: psycopg.Connection, way: str, seconds: float
) -> Outcome:
    """The first quarter is left out, since all the tasks start at once. So is the drain's rate."""
    database.execute("UPDATE item SET sold = 0 WHERE sold > 0")
    from_ns = time.monotonic_ns() + int(seconds * 0.25e9)
    until_ns = from_ns + int(seconds * 0.75e9)
    for pipe in pipes:
        pipe.send((way, until_ns))
    requests = [one for pipe in pipes for task in pipe.recv() for one in task]
    [(sold,)] = database.execute("SELECT sum(sold) FROM item")
    if sold != len(requests):
        raise NotALock(f"{len(requests)} requests under {way} sold {sold}")
    hot = sum(one.item == HOT_ITEM and from_ns <= one.ended_ns < until_ns for one in requests)
    others = Latency.of(
        one.ended_ns - one.began_ns
        for one in requests
        if one.item != HOT_ITEM and one.began_ns >= from_ns
    )
    return Outcome(hot / (until_ns - from_ns) * 1e9, others.p50_s, others.p99_s)


def report(rounds: int, seconds: float) -> None:
    outcomes = defaultdict(list)
    with (
        loopback() as setting,
        postgres() as database_url,
        psycopg.connect(database_url, autocommit=True) as database,
        spawned(work, setting.url, database_url) as pipes,
    ):
        database.execute("CREATE TABLE item (id int PRIMARY KEY, sold int DEFAULT 0)")
        database.execute("INSERT INTO item SELECT generate_series(0, %s::int)", [OTHER_ITEMS])
        for pipe in pipes:
            pipe.recv()
        for way in WAYS:
            run_round(pipes, database, way, WARM_UP_S)
        for _, placement, way in product(range(rounds), PLACEMENTS, WAYS):
            with pinned(placement):
                outcomes[placement, way].append(run_round(pipes, database, way, seconds))
    for (placement, way), its in outcomes.items():
        rate, p50_s, p99_s = map(median, zip(*its, strict=True))
        others = f"p50 {p50_s * 1e3:6.1f} ms, p99 {p99_s * 1e3:6.1f} ms"
        print(f"{placement:22} {way:29} hot item {rate:6,.0f}/s  other items {others}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    report(options.rounds, options.seconds)
