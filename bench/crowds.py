"""What a turn costs when very many tasks of one client wait for a name, or read it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from bench.rounds import NotALock
from bench.settings import Setting
from fastlock.asyncio import Client

FEW, MANY = 100, 10_000
SHORT_READS = 200


class Cost(NamedTuple):
    """Of one turn."""

    elapsed_s: float
    server_cpu_s: float


def _lock(client: Client, kind: str) -> Any:
    if kind in ("read", "write"):
        return getattr(client.get_read_write_lock("hot", reentrant=False), kind)
    return client.get_fair_lock("hot") if kind == "fair" else client.get_lock("hot")


async def _cost(setting: Setting, turns: int, work: Awaitable[object]) -> Cost:
    cpu_s, started_s = setting.server_cpu_s(), time.perf_counter()
    await work
    elapsed_s = time.perf_counter() - started_s
    return Cost(elapsed_s / turns, (setting.server_cpu_s() - cpu_s) / turns)


async def _waiters(kind: str, setting: Setting, ours: Client, theirs: Client, count: int) -> Cost:
    """From another client's release until every waiter has had its turn."""
    inside = 0

    async def take_turn() -> None:
        nonlocal inside
        async with lock:
            inside += 1
            await asyncio.sleep(0)
            if inside > 1 and kind != "read":
                raise NotALock("two tasks held the lock")
            inside -= 1

    async def drain() -> None:
        await hold.unlock()
        await asyncio.gather(*tasks)

    lock = _lock(ours, kind)
    hold = await _lock(theirs, "write" if kind == "read" else kind).lock()
    tasks = [asyncio.create_task(take_turn()) for _ in range(count)]
    while ours.metrics().as_dict()["lock_wait_queue_size"] != count:
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.2 + count / 20_000)  # Until their subscriptions have settled.
    return await _cost(setting, count, drain())


async def _short_reads(setting: Setting, ours: Client, theirs: Client, count: int) -> Cost:
    async def read() -> None:
        for _ in range(SHORT_READS):
            async with lock:
                pass

    lock = _lock(ours, "read")
    await read()
    holds = await asyncio.gather(*(_lock(theirs, "read").lock() for _ in range(count)))
    cost = await _cost(setting, SHORT_READS, read())
    await theirs.unlock_many(holds)
    return cost


async def _leaving(setting: Setting, ours: Client, _: Client, count: int) -> Cost:
    holds = await asyncio.gather(*(_lock(ours, "read").lock() for _ in range(count)))
    return await _cost(setting, count, ours.unlock_many(holds))


CROWDS: dict[str, Callable[[Setting, Client, Client, int], Awaitable[Cost]]] = {
    **{f"{kind} waiters": partial(_waiters, kind) for kind in ("plain", "fair", "write", "read")},
    "a short read beside readers": _short_reads,
    "readers leaving together": _leaving,
}


async def measure(crowd: str, setting: Setting, count: int) -> Cost:
    async with Client(setting.url) as ours, Client(setting.url) as theirs:
        await CROWDS[crowd](setting, ours, theirs, 2)  # Connects, and loads the scripts.
        return await CROWDS[crowd](setting, ours, theirs, count)
