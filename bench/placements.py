"""Which cores the clients and the servers run on. A ratio is always taken within one placement."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

CORES = sorted(os.sched_getaffinity(0))
SERVER_PROGRAMS = ("redis-server", "valkey-server", "postgres", "delay")


class Cores(NamedTuple):
    clients: list[int]
    servers: list[int]


# For what compares fastlock only with itself.
USUAL = "clients on both cores"
PLACEMENTS = {
    USUAL: Cores(clients=CORES[:2], servers=CORES[:1]),
    "separate cores": Cores(clients=CORES[1:2], servers=CORES[:1]),
    "one core": Cores(clients=CORES[:1], servers=CORES[:1]),
}


def _move(cores: Cores) -> None:
    us = psutil.Process()
    for process in (us, *us.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, FileNotFoundError):
            allowed = cores.servers if process.name() in SERVER_PROGRAMS else cores.clients
            for thread_id in os.listdir(f"/proc/{process.pid}/task"):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread_id), allowed)


@contextmanager
def pinned(placement: str) -> Iterator[None]:
    """Moves every thread of this process and its descendants, so start the servers first."""
    if len(CORES) < 2:
        raise RuntimeError("the benchmarks need two cores")
    _move(PLACEMENTS[placement])
    try:
        yield
    finally:
        _move(Cores(CORES, CORES))


def worst_placement(rates: Mapping[str, Mapping[str, float]], ours: str, theirs: str) -> str:
    """Where ours / theirs is least. `rates` is by placement and contender."""
    shared = [placement for placement, race in rates.items() if ours in race and theirs in race]
    return max(shared, key=lambda at: rates[at][theirs] / (rates[at][ours] or math.ulp(1)))
