"""A flash sale of one item on four processes: batched, beside the other ways to sell it.

Usage: python -m bench.sale [--rounds N] [--seconds S] [CASE ...]

A cell has the sales a second, the p99 wait, and the batched rate as a multiple of that rate. A star
marks the placement in which that multiple is least.
"""

import argparse
import asyncio
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing.connection import Connection
from statistics import median, quantiles
from typing import NamedTuple

import psycopg

from bench.placements import PLACEMENTS, USUAL, pinned, worst_placement
from bench.results import ratio
from bench.sellers import SOLD, AsyncSell, Sell, for_tasks, for_threads
from bench.settings import Setting, admin, delayed, loopback, managed
from tests.support.postgres import postgres

PROCESSES = 4
WARM_UP_S = 0.1
START_S = 0.05  # Longer than a first sale takes, which would count against the slower sellers.

Sale = tuple[int, float, float]  # Its serial number, and when it began and ended.

_spawn = multiprocessing.get_context("spawn")


class Case(NamedTuple):
    setting: Callable[[], AbstractContextManager[Setting]]
    callers: int  # In each process.
    has_threads: bool = False
    has_database: bool = False


CASES = {
    "tasks": Case(loopback, 64),
    "tasks-1ms": Case(delayed, 64),
    "threads-1ms": Case(delayed, 16, has_threads=True),
    "managed": Case(managed, 64),
    "postgresql": Case(loopback, 64, has_database=True),
    "one-task": Case(loopback, 1),
    "one-thread": Case(loopback, 1, has_threads=True),
}


def keep_selling(sell: Sell, until_s: float) -> list[Sale]:
    sales = []
    while (began_s := time.monotonic()) < until_s:
        sales.append((sell(), began_s, time.monotonic()))
    return sales


async def keep_awaiting(sell: AsyncSell, until_s: float) -> list[Sale]:
    sales = []
    while (began_s := time.monotonic()) < until_s:
        sales.append((await sell(), began_s, time.monotonic()))
    return sales


def work(case: Case, url: str, database_url: str | None, pipe: Connection) -> None:
    """Names its sellers, and then runs each round that it is sent, until it is ended."""

    async def on_tasks() -> None:
        pipe.send(list(sellers := for_tasks(url, database_url)))
        while True:
            name, until_s = await asyncio.to_thread(pipe.recv)
            callers = [keep_awaiting(sellers[name], until_s) for _ in range(case.callers)]
            pipe.send(await asyncio.gather(*callers))

    if not case.has_threads:
        return asyncio.run(on_tasks())
    pipe.send(list(sellers := for_threads(url)))
    with ThreadPoolExecutor(case.callers) as pool:
        while True:
            name, until_s = pipe.recv()
            threads = [
                pool.submit(keep_selling, sellers[name], until_s) for _ in range(case.callers)
            ]
            pipe.send([thread.result() for thread in threads])


@contextmanager
def spawned(target: Callable[..., None], *arguments: object) -> Iterator[list[Connection]]:
    """A pipe to each process, which is given its own end as a last argument."""
    with ExitStack() as stack:
        pipes = []
        for _ in range(PROCESSES):
            ours, theirs = multiprocessing.Pipe()
            process = _spawn.Process(target=target, args=(*arguments, theirs))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            pipes.append(ours)
        yield pipes


@contextmanager
def workers(case: Case) -> Iterator[list[Connection]]:
    with ExitStack() as stack:
        setting = stack.enter_context(case.setting())
        admin(setting.masters[0]).set(SOLD, 0)
        database_url = stack.enter_context(postgres()) if case.has_database else None
        if database_url:
            with psycopg.connect(database_url) as connection:
                connection.execute("CREATE TABLE item AS SELECT 0 AS sold, 0::bigint AS token")
        yield stack.enter_context(spawned(work, case, setting.url, database_url))


def run_round(pipes: list[Connection], name: str, seconds: float) -> tuple[float, float]:
    """Sales a second, and the p99 wait in seconds. The rate omits the start and the drain."""
    from_s = time.monotonic() + START_S
    until_s = from_s + seconds
    for pipe in pipes:
        pipe.send((name, until_s))
    sales = sorted(sale for pipe in pipes for caller in pipe.recv() for sale in caller)
    serials = [serial for serial, _, _ in sales]
    if serials != list(range(serials[0], serials[0] + len(sales))):
        raise AssertionError(f"{name} sold an item twice, or skipped one")
    waits_s = [ended_s - began_s for _, began_s, ended_s in sales]
    rate = sum(from_s < ended_s <= until_s for _, _, ended_s in sales) / seconds
    return rate, quantiles(waits_s, n=100, method="inclusive")[-1]


def measure(case: Case, rounds: int, seconds: float) -> dict[str, dict[str, list[float]]]:
    """The medians of `run_round`, by placement and seller."""
    figures = {placement: defaultdict(list) for placement in PLACEMENTS}
    with workers(case) as pipes:
        names, *_ = [pipe.recv() for pipe in pipes]
        # A crowd that polls takes seconds to drain, so it has all its time in one round.
        crowds = [name for name in names if name == "redis-py" and case.callers > 1]
        others = [name for name in names if name not in crowds]
        for name in others:
            run_round(pipes, name, WARM_UP_S)
        for sellers, round_s in [(others, seconds)] * rounds + [(crowds, rounds * seconds)]:
            for placement in PLACEMENTS:
                with pinned(placement):
                    for name in sellers:
                        figures[placement][name].append(run_round(pipes, name, round_s))
    return {
        placement: {name: [*map(median, zip(*its, strict=True))] for name, its in race.items()}
        for placement, race in figures.items()
    }


def report(case_name: str, rounds: int, seconds: float) -> None:
    figures = measure(CASES[case_name], rounds, seconds)
    rates = {at: {name: rate for name, (rate, _) in race.items()} for at, race in figures.items()}
    print(f"{case_name:20}", *(f"{placement:>29} " for placement in figures))
    for name in figures[USUAL]:
        worst = name != "batched" and worst_placement(rates, "batched", name)
        cells = []
        for placement, race in figures.items():
            rate, p99_s = race[name]
            times = f"{ratio(rates[placement]['batched'], rate):.2f}x"
            cell = f"{rate:,.0f}/s ({p99_s * 1e3:,.0f} ms) {times:>7}"
            cells.append(f"{cell:>29}{'*' if placement == worst else ' '}")
        print(f"  {name:18}", *cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    options = parser.parse_args()
    for case_name in options.cases:
        report(case_name, options.rounds, options.seconds)
