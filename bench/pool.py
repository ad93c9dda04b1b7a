"""One hot name across a pool of single-threaded processes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from statistics import median
from time import monotonic_ns
from typing import NamedTuple, Self

from bench import pool_worker
from bench.java import REDISSON_VERSION
from bench.pool_worker import COUNTER_BYTES, Shift, Turns
from bench.rounds import Latency, NotALock
from bench.settings import Setting, admin
from bench.workloads import REDISSON
from tests.support import release
from tests.support.redisson import build

OLD_VERSION = "0.2.0"
OLD_RELEASE = f"fastlock {OLD_VERSION}"
START_MARGIN_NS = 40_000_000

Pool = Callable[[Shift], list[Turns]]


class Load(NamedTuple):
    processes: int
    work_ms: float = 0
    pause_ms: float = 0
    sells: bool = False

    def __str__(self) -> str:
        if self.sells:
            return f"A flash sale on {self._replace(sells=False)}"
        work = f", {self.work_ms:g} ms of work" * bool(self.work_ms)
        return f"{self.processes} processes{work}" + f", {self.pause_ms:g} ms between" * bool(
            self.pause_ms
        )


class PoolFigures(NamedTuple):
    per_second: float
    held_share: float  # Of the time.
    least_share: float  # The least served worker's turns, as a part of an equal share.
    p99_s: float
    script_calls: float  # This and the rest are per turn.
    client_cpu_s: float
    server_cpu_s: float

    @classmethod
    def median_of(cls, rounds: Sequence[Self]) -> Self:
        return cls(*map(median, zip(*rounds, strict=True)))


def _command(contender: str) -> list[str]:
    if contender == REDISSON:
        source = Path(__file__).with_name("RedissonPool.java")
        return ["java", "-cp", build(REDISSON_VERSION), str(source)]
    return [sys.executable, "-P", pool_worker.__file__, contender]


@contextmanager
def start_pool(contender: str, setting: Setting, processes: int) -> Iterator[Pool]:
    def work(shift: Shift) -> list[Turns]:
        print(json.dumps(shift), file=pool.stdin, flush=True)
        # The JVM prints its own warnings here too.
        reply = next(line for line in pool.stdout or () if line.startswith("[["))
        return [Turns(*one) for one in json.loads(reply)]

    command = [*_command(contender), setting.url, str(processes)]
    environment = None
    if contender == OLD_RELEASE:
        environment = release.environment(release.build(version=OLD_VERSION))
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as pool:
        yield work


def measure(pool: Pool, load: Load, seconds: float, setting: Setting) -> PoolFigures:
    """The rate leaves out the turns after the end, when pollers are slow to drain."""
    calls_before, cpu_before_s = setting.command_totals("calls"), setting.server_cpu_s()
    with tempfile.NamedTemporaryFile(buffering=0) as counter:
        start_ns = monotonic_ns() + START_MARGIN_NS
        end_ns = start_ns + int(seconds * 1e9)
        workers = pool(
            Shift(
                counter.name, start_ns, end_ns, load.work_ms / 1e3, load.pause_ms / 1e3, load.sells
            )
        )
        counted = int.from_bytes(counter.read(COUNTER_BYTES))
    server_cpu_s = setting.server_cpu_s() - cpu_before_s
    calls = setting.command_totals("calls") - calls_before
    if load.sells:
        with admin(setting.url) as store:
            counted = int(store.getdel(pool_worker.SOLD))
    turns = sum(len(worker.waits_ns) for worker in workers)
    if counted != turns:
        raise NotALock(f"{turns} increments left the counter at {counted}")
    in_time = [worker.in_time for worker in workers]
    return PoolFigures(
        per_second=sum(in_time) / seconds,
        held_share=sum(worker.held_ns for worker in workers) / 1e9 / seconds,
        least_share=min(in_time) * len(workers) / max(1, sum(in_time)),
        p99_s=Latency.of(chain(*(worker.waits_ns for worker in workers))).p99_s,
        script_calls=(calls["evalsha"] + calls["eval"]) / turns,
        client_cpu_s=sum(worker.cpu_s for worker in workers) / turns,
        server_cpu_s=server_cpu_s / turns,
    )
