"""The timed loops of the Python contenders. Each context manager yields a `Runner`.

A pair costs the harness two clock readings and an append to the worker's own list. Every
worker does at least one, however short the round.
"""

import asyncio
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from itertools import chain
from time import monotonic_ns
from typing import Any, NamedTuple

import fastlock
from bench.libraries import LEASE_S, GetLock, Library
from bench.rounds import Latency, NotALock, Round, Runner
from bench.settings import Setting

REFUSALS_PER_TIMED_ONE = 32
COUNTER_BYTES = 8

# Works until that time, and returns how long each acquire took, in ns.
Worker = Callable[[int], list[int]]


class Work(NamedTuple):
    waits_ns: list[list[int]]  # By worker.
    elapsed_s: float
    cpu_s: float

    @property
    def pairs(self) -> int:
        return sum(map(len, self.waits_ns))

    def as_round(self, pairs_per_wait: int = 1) -> Round:
        pairs = self.pairs * pairs_per_wait
        return Round(pairs, pairs / self.elapsed_s, Latency.of(chain(*self.waits_ns)), self.cpu_s)

    def as_contended_round(self, seconds: float) -> Round:
        """Each worker's last pair ends late, when pollers are slow to drain: the rate omits it."""
        per_second = (self.pairs - len(self.waits_ns)) / seconds
        return Round(self.pairs, per_second, Latency.of(chain(*self.waits_ns)), self.cpu_s)


class Stopwatch:
    def start(self, seconds: float) -> None:
        self._cpu_s = time.process_time()
        self._start_ns = monotonic_ns()
        self.deadline_ns = self._start_ns + int(seconds * 1e9)

    def stop(self, waits_ns: list[list[int]]) -> Work:
        elapsed_s = (monotonic_ns() - self._start_ns) / 1e9
        return Work(waits_ns, elapsed_s, time.process_time() - self._cpu_s)


def run_threads(workers: Sequence[Worker], seconds: float, start_ns: int = 0) -> Work:
    """The clock starts once all the threads have, and not before `start_ns`."""
    stopwatch = Stopwatch()

    def start() -> None:
        time.sleep(max(0, start_ns - monotonic_ns()) / 1e9)
        stopwatch.start(seconds)

    ready = threading.Barrier(len(workers), start)

    def work(worker: Worker) -> list[int]:
        ready.wait()
        return worker(stopwatch.deadline_ns)

    with ThreadPoolExecutor(len(workers)) as pool:
        return stopwatch.stop(list(pool.map(work, workers)))


def names(count: int) -> list[str]:
    return [f"order:{number}" for number in range(count)]


def _lock_and_unlock(lock: Any, deadline_ns: int) -> list[int]:
    waits_ns: list[int] = []
    while (began_ns := monotonic_ns()) < deadline_ns or not waits_ns:
        with lock:
            waits_ns.append(monotonic_ns() - began_ns)
    return waits_ns


async def _lock_and_unlock_async(lock: Any, deadline_ns: int) -> list[int]:
    waits_ns: list[int] = []
    while (began_ns := monotonic_ns()) < deadline_ns or not waits_ns:
        async with lock:
            waits_ns.append(monotonic_ns() - began_ns)
    return waits_ns


def increment(lock: Any, counter_fd: int, deadline_ns: int) -> list[int]:
    """The read and the write each let go of the GIL, so only `lock` keeps others from between."""
    waits_ns: list[int] = []
    while (began_ns := monotonic_ns()) < deadline_ns or not waits_ns:
        with lock:
            waits_ns.append(monotonic_ns() - began_ns)
            value = int.from_bytes(os.pread(counter_fd, COUNTER_BYTES, 0))
            os.pwrite(counter_fd, (value + 1).to_bytes(COUNTER_BYTES), 0)
    return waits_ns


def counted(run: Callable[[str, float], Round], seconds: float) -> Round:
    """Run a round on a new counter file, which must come out exact."""
    with tempfile.NamedTemporaryFile(buffering=0) as counter:
        counter.write(bytes(COUNTER_BYTES))
        result = run(counter.name, seconds)
        value = int.from_bytes(os.pread(counter.fileno(), COUNTER_BYTES, 0))
    if value != result.pairs:
        raise NotALock(f"{result.pairs} increments left the counter at {value}")
    return result


def contend(locks: Sequence[Any], counter_path: str, seconds: float, start_ns: int = 0) -> Work:
    with open(counter_path, "r+b") as counter:
        workers = [partial(increment, lock, counter.fileno()) for lock in locks]
        return run_threads(workers, seconds, start_ns)


def _probe(library: Library, setting: Setting, get_lock: GetLock) -> None:
    with library.connect(setting, LEASE_S) as get_rival, get_lock("probe"):
        if library.attempt(get_rival("probe"))():
            raise NotALock("a second client took a held lock")


@contextmanager
def threads(library: Library, setting: Setting, count: int) -> Iterator[Runner]:
    with library.connect(setting, LEASE_S) as get_lock:
        _probe(library, setting, get_lock)
        workers = [partial(_lock_and_unlock, get_lock(name)) for name in names(count)]
        yield lambda seconds: run_threads(workers, seconds).as_round()


@contextmanager
def computing_threads(count: int) -> Iterator[None]:
    """They run Python without a pause, so each other thread waits its turn for the GIL."""

    def compute() -> None:
        while not is_over:
            pass

    is_over = False
    with ThreadPoolExecutor(count) as pool:
        try:
            for _ in range(count):
                pool.submit(compute)
            yield
        finally:
            is_over = True


@contextmanager
def threads_beside_work(library: Library, setting: Setting, count: int) -> Iterator[Runner]:
    def run_beside_work(seconds: float) -> Round:
        with computing_threads(1):
            return run(seconds)

    with threads(library, setting, count) as run:
        yield run_beside_work


@contextmanager
def one_name(library: Library, setting: Setting, count: int) -> Iterator[Runner]:
    with library.connect(setting, LEASE_S) as get_lock:
        locks = [get_lock("hot") for _ in range(count)]

        def run(counter_path: str, seconds: float) -> Round:
            return contend(locks, counter_path, seconds).as_contended_round(seconds)

        yield partial(counted, run)


@contextmanager
def tasks(
    library: Library,
    setting: Setting,
    count: int,
    new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
) -> Iterator[Runner]:
    clients = AsyncExitStack()

    async def connect() -> list[Any]:
        assert library.connect_async
        get_lock = await clients.enter_async_context(library.connect_async(setting))
        async with library.connect_async(setting) as get_rival, get_lock("probe"):
            if await library.attempt(get_rival("probe"))():
                raise NotALock("a second client took a held lock")
        return [get_lock(name) for name in names(count)]

    async def run(seconds: float) -> Round:
        stopwatch = Stopwatch()
        stopwatch.start(seconds)
        workers = (_lock_and_unlock_async(lock, stopwatch.deadline_ns) for lock in locks)
        return stopwatch.stop(await asyncio.gather(*workers)).as_round()

    with asyncio.Runner(loop_factory=new_loop) as loop:
        try:
            locks = loop.run(connect())
            yield lambda seconds: loop.run(run(seconds))
        finally:
            loop.run(clients.aclose())


def _be_refused(attempt: Callable[[], object], deadline_ns: int) -> list[int]:
    """A refusal may cost little more than a clock reading, so most go untimed."""
    waits_ns: list[int] = []
    untimed = range(REFUSALS_PER_TIMED_ONE - 1)
    while (began_ns := monotonic_ns()) < deadline_ns or not waits_ns:
        won = attempt()
        waits_ns.append(monotonic_ns() - began_ns)
        for _ in untimed:
            won = won or attempt()
        if won:
            raise NotALock("a second thread took a held lock")
    return waits_ns


@contextmanager
def refusals(library: Library, setting: Setting, count: int) -> Iterator[Runner]:
    with library.connect(setting, LEASE_S) as get_lock:
        workers = [partial(_be_refused, library.attempt(get_lock("taken"))) for _ in range(count)]

        def run(seconds: float) -> Round:
            with get_lock("taken"):
                return run_threads(workers, seconds).as_round(REFUSALS_PER_TIMED_ONE)

        yield run


@contextmanager
def many(setting: Setting, count: int) -> Iterator[Runner]:
    """fastlock's bulk calls. A wait is that for all the names."""
    wanted = names(count)

    def work(deadline_ns: int) -> list[int]:
        waits_ns: list[int] = []
        while (began_ns := monotonic_ns()) < deadline_ns or not waits_ns:
            holds = client.try_lock_many(wanted)
            waits_ns.append(monotonic_ns() - began_ns)
            client.unlock_many(holds)
        return waits_ns

    with fastlock.Client(setting.url) as client:
        holds = client.try_lock_many(wanted)
        with fastlock.Client(setting.url) as rival:
            if any(rival.try_lock_many(wanted)):
                raise NotALock("a second client took a held lock")
        client.unlock_many(holds)
        yield lambda seconds: run_threads([work], seconds).as_round(count)
