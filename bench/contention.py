"""Three crowded locks: a semaphore, a read/write lock and transfers between accounts.

Usage: python -m bench.contention [--rounds N] [--seconds S] [CASE ...]
"""

import argparse
import asyncio
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import chain
from statistics import median, quantiles
from typing import Any

import psycopg

import fastlock
from bench.settings import delayed, loopback
from tests.support.postgres import postgres

START_MARGIN_S = 0.5
CLIENTS, LONG_HOLD_S = 200, 0.1
READERS, READ_SHARE, WORK_S = 16, 0.9, 0.001
TELLERS, TASKS, ACCOUNTS = 4, 64, 100

Waits = list[float]  # One caller's, in seconds.
Figures = dict[str, float]
Side = Callable[[], AbstractContextManager[Any]]


def in_processes(count: int, work: Callable[[int, float], list[Waits]]) -> list[Waits]:
    """`work` gets a seed and the time at which to start."""
    start_s = time.monotonic() + START_MARGIN_S
    with multiprocessing.get_context("fork").Pool(count) as pool:
        return [*chain(*pool.starmap(work, [(seed, start_s) for seed in range(count)], 1))]


def figures_of(callers: list[Waits], seconds: float) -> Figures:
    waits_s = [*chain(*callers)]
    return {
        "turns/s": len(waits_s) / seconds,
        "p50 ms": median(waits_s) * 1e3,
        "p99 ms": quantiles(waits_s, n=100, method="inclusive")[-1] * 1e3,
        "least share %": 100 * min(map(len, callers)) * len(callers) / len(waits_s),
    }


def count_calls(get_lock: Callable[[fastlock.Client], Any], seconds: float) -> Figures:
    turns, is_over = [], False

    def take_turns(client: fastlock.Client) -> None:
        while not is_over:
            with get_lock(client):
                turns.append(client)
                time.sleep(0 if is_over else LONG_HOLD_S)

    def totals() -> tuple[int, int]:
        return setting.command_totals("calls")["evalsha"], len(turns)

    with loopback() as setting, ExitStack() as stack:
        clients = [stack.enter_context(fastlock.Client(setting.url)) for _ in range(CLIENTS)]
        for client in clients:
            client.ping()
        with ThreadPoolExecutor(CLIENTS) as pool:
            ends = pool.map(take_turns, clients)
            time.sleep(2 * START_MARGIN_S)
            before = totals()
            time.sleep(seconds)
            after, is_over = totals(), True
            list(ends)
    calls, won = (now - then for now, then in zip(after, before, strict=True))
    return {"turns/s": won / seconds, "script calls/s": calls / seconds}


def semaphore(rounds: int, seconds: float) -> None:
    report(
        rounds,
        semaphore=lambda: count_calls(lambda client: client.get_semaphore("one", 1), seconds),
        plain=lambda: count_calls(lambda client: client.get_lock("one"), seconds),
    )


def _our_sides(url: str) -> tuple[Side, Side]:
    lock = fastlock.Client(url).get_read_write_lock("page")
    return lock.read.lock, lock.write.lock


def _advisory_sides(url: str) -> tuple[Side, Side]:
    cursor = psycopg.connect(url, autocommit=True, prepare_threshold=0).cursor()

    @contextmanager
    def side(suffix: bytes) -> Iterator[None]:
        cursor.execute(b"SELECT pg_advisory_lock%s(1)" % suffix)
        yield
        cursor.execute(b"SELECT pg_advisory_unlock%s(1)" % suffix)

    return partial(side, b"_shared"), partial(side, b"")


def _read_mostly(
    sides: Callable[[], tuple[Side, Side]], work_s: float, seconds: float, seed: int, start_s: float
) -> list[Waits]:
    (read, write), draw, waits_s = sides(), random.Random(seed).random, []
    for side in (read, write):
        with side():
            pass
    time.sleep(max(0, start_s - time.monotonic()))
    while (asked_s := time.monotonic()) < start_s + seconds:
        with read() if draw() < READ_SHARE else write():
            waits_s.append(time.monotonic() - asked_s)
            if work_s:
                time.sleep(work_s)
    return [waits_s]


def reads(rounds: int, seconds: float, work_s: float = WORK_S) -> None:
    def race(sides: Callable[[], tuple[Side, Side]]) -> Figures:
        work = partial(_read_mostly, sides, work_s, seconds)
        return figures_of(in_processes(READERS, work), seconds)

    with loopback() as setting, postgres() as database_url:
        report(
            rounds,
            fastlock=partial(race, partial(_our_sides, setting.url)),
            advisory=partial(race, partial(_advisory_sides, database_url)),
        )


def _transfer(url: str, seconds: float, seed: int, start_s: float) -> list[Waits]:
    names, draw = [f"account:{number}" for number in range(ACCOUNTS)], random.Random(seed)

    async def teller(client: fastlock.asyncio.Client) -> Waits:
        waits_s = []
        while (asked_s := time.monotonic()) < start_s + seconds:
            async with client.get_multi_lock(*draw.sample(names, 2)):
                waits_s.append(time.monotonic() - asked_s)
                await asyncio.sleep(WORK_S)
        return waits_s

    async def tellers() -> list[Waits]:
        async with fastlock.asyncio.Client(url) as client:
            await client.ping()
            await asyncio.sleep(start_s - time.monotonic())
            return await asyncio.gather(*(teller(client) for _ in range(TASKS)))

    return asyncio.run(tellers())


def transfers(rounds: int, seconds: float) -> None:
    with delayed() as setting:
        work = partial(_transfer, setting.url, seconds)
        report(rounds, fastlock=lambda: figures_of(in_processes(TELLERS, work), seconds))


def report(rounds: int, **contenders: Callable[[], Figures]) -> None:
    """They take turns, and each figure is the median of its rounds."""
    results = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    for name, first in results[0].items():
        medians = (f"{median(one[name][unit] for one in results):9,.1f} {unit}" for unit in first)
        print(f"  {name:10}", *medians)


CASES: dict[str, Callable[[int, float], None]] = {
    "semaphore": semaphore,
    "reads": reads,
    "empty-reads": partial(reads, work_s=0),
    "transfers": transfers,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    options = parser.parse_args()
    for case in options.cases:
        print(case)
        CASES[case](options.rounds, options.seconds)
