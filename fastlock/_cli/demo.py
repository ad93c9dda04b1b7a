"""Run a flash sale twice: without a lock, which oversells, and with one."""

import argparse
import math
import multiprocessing
import os
import signal
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection as Pipe
from typing import Any

from fastlock._blocking import Client
from fastlock._cli.common import Failure, add_eviction_option, print_table
from fastlock._cli.servers import Connection, Masters
from fastlock._errors import FastlockError
from fastlock._topology.address import Endpoint
from fastlock._topology.address_parser import address_of
from fastlock._topology.errors import ServerError
from fastlock.testing import RedisServer

KEY_TTL_S = 3600  # So that a demo that is killed leaves nothing for good.


@dataclass(frozen=True)
class Sale:
    url: str = field(repr=False)
    allow_eviction: bool
    master: Endpoint
    lock_name: str
    stock_key: str
    threads: int

    def client(self) -> Client:
        return Client(self.url, allow_eviction=self.allow_eviction)


@dataclass(frozen=True)
class Attempt:
    bought: bool
    seconds: float


def _at_least_one(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def describe(parser: argparse.ArgumentParser) -> None:
    for option, default, meaning in (
        ("--processes", 4, "worker processes"),
        ("--threads", 16, "buyers in each process"),
        ("--stock", 1000, "items for sale"),
        ("--attempts", 10_000, "attempts to buy, in all"),
    ):
        text = f"{meaning} (default: {default})"
        parser.add_argument(option, type=_at_least_one, default=default, metavar="N", help=text)
    add_eviction_option(parser)


def _buy(store: Connection, stock_key: str) -> bool:
    """A read and then a write, which is right only if nobody comes between the two."""
    left = int(store.ask("GET", stock_key) or 0)
    if left > 0:
        store.ask("SET", stock_key, left - 1, "EX", KEY_TTL_S)
    return left > 0


def _work(sale: Sale, attempts: int, parent: Pipe) -> None:
    """One worker process. It answers each order from the parent with a round of buying."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends the workers.

    def shop(store: Connection, count: int, guard: AbstractContextManager[Any]) -> list[Attempt]:
        made = []
        for _ in range(count):
            started = time.perf_counter()
            with guard:
                bought = _buy(store, sale.stock_key)
            made.append(Attempt(bought, time.perf_counter() - started))
        return made

    with suppress(EOFError, ConnectionError), ExitStack() as stack:
        try:
            lock = stack.enter_context(sale.client()).get_lock(sale.lock_name)
            lock.is_locked()  # Connects before the clock starts.
            stores = [stack.enter_context(Connection(sale.master)) for _ in range(sale.threads)]
            buyers = stack.enter_context(ThreadPoolExecutor(sale.threads))
            parent.send([])
            while True:
                guards = [lock if parent.recv() else nullcontext()] * sale.threads
                trips = buyers.map(shop, stores, _shares(attempts, sale.threads), guards)
                parent.send([attempt for trip in trips for attempt in trip])
        except (FastlockError, ServerError) as error:
            parent.send(str(error))


def _shares(total: int, parts: int) -> list[int]:
    return [(total + part) // parts for part in range(parts)]


def _start_workers(sale: Sale, options: argparse.Namespace, stack: ExitStack) -> list[Pipe]:
    context = multiprocessing.get_context("spawn")
    pipes: list[Pipe] = []
    for attempts in _shares(options.attempts, options.processes):
        ours, theirs = context.Pipe()
        worker = context.Process(target=_work, args=(sale, attempts, theirs))
        worker.start()
        stack.callback(worker.join)
        stack.callback(worker.kill)
        theirs.close()
        pipes.append(ours)
    _gather(pipes)
    return pipes


def _gather(workers: list[Pipe]) -> list[Attempt]:
    attempts = []
    for worker in workers:
        try:
            report = worker.recv()
        except EOFError:
            raise Failure("a worker process ended early", os.EX_OSERR) from None
        if isinstance(report, str):
            raise Failure(report, os.EX_UNAVAILABLE)
        attempts += report
    return attempts


def _run_round(workers: list[Pipe], locked: bool, stock: int) -> tuple[int, list[str]]:
    """How many items were oversold, and the row to print."""
    started = time.perf_counter()
    for worker in workers:
        worker.send(locked)
    attempts = _gather(workers)
    rate = len(attempts) / (time.perf_counter() - started)
    sold = sum(attempt.bought for attempt in attempts)
    oversold = max(0, sold - stock)
    times = sorted(attempt.seconds for attempt in attempts)
    percentiles = (times[math.ceil(share * len(times)) - 1] for share in (0.5, 0.99, 0.999))
    return oversold, [
        "fastlock" if locked else "no lock",
        *(f"{number:.0f}" for number in (stock, sold, oversold, rate)),
        *(f"{seconds * 1000:.2f}" for seconds in percentiles),
    ]


def _private_url(start: Callable[[RedisServer], RedisServer]) -> str:
    try:
        return start(RedisServer()).url
    except (FileNotFoundError, RuntimeError) as error:
        raise Failure(f"{error}; or pass --url", os.EX_UNAVAILABLE) from None


def main(options: argparse.Namespace) -> int:
    with ExitStack() as stack:
        # FASTLOCK_URL is passed over: it may well name a server that nobody wants loaded.
        url = _private_url(stack.enter_context) if options.url is None else options.url
        address = address_of(url)
        stem = f"{options.prefix}fastlock-demo:{uuid.uuid4().hex}"
        stock_key = f"{stem}:stock"
        master = Masters(address).of(stock_key.encode())
        sale = Sale(url, options.allow_eviction, master, f"{stem}:lock", stock_key, options.threads)
        lock = stack.enter_context(sale.client()).get_lock(sale.lock_name)
        lock.is_locked()  # An unfit server is refused before anything is written.
        stack.callback(lock.force_unlock)
        store = stack.enter_context(Connection(master))
        stack.callback(store.ask, "DEL", stock_key)

        print(
            f"Flash sale on {'a private server' if options.url is None else address}: "
            f"{options.processes} processes x {options.threads} threads make "
            f"{options.attempts} attempts to buy {options.stock} items.\n",
            flush=True,
        )
        workers = _start_workers(sale, options, stack)
        rows = [["", "stock", "sold", "oversold", "attempts/s", "p50 ms", "p99 ms", "p99.9 ms"]]
        for locked in (False, True):
            store.ask("SET", stock_key, options.stock, "EX", KEY_TTL_S)
            oversold, row = _run_round(workers, locked, options.stock)
            rows.append(row)
    print_table(rows)
    if oversold:
        raise Failure(f"the locked sale oversold by {oversold}")
    return 0
