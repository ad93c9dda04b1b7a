"""One timed round, and the figures that a contender's rounds add up to."""

import gc
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple, Self

from bench.settings import Setting

MAX_WARM_UPS = 4
CREATING_COMMANDS = ("set", "msetnx", "hset", "hsetnx", "hincrby", "zadd")
DELETING_COMMANDS = ("del", "hdel", "unlink", "zrem")


class NotALock(AssertionError):
    """A contender failed a workload's check."""


class Latency(NamedTuple):
    p50_s: float
    p99_s: float
    worst_s: float

    @classmethod
    def of(cls, waits_ns: Iterable[int]) -> Self:
        ordered = sorted(waits_ns)
        return cls(*(ordered[math.ceil(rank * len(ordered)) - 1] / 1e9 for rank in (0.5, 0.99, 1)))


@dataclass(frozen=True)
class Round:
    pairs: int  # Or refusals.
    per_second: float
    latency: Latency
    client_cpu_s: float
    server_cpu_s: float = 0
    least_share: float | None = None  # The slowest process's pairs, as a part of an equal share.


# Runs a workload for about that many seconds.
Runner = Callable[[float], Round]


def warm_up(run: Runner, seconds: float, setting: Setting) -> None:
    """Go on while the pool is growing, so that no timed round pays for handshakes."""
    for _ in range(MAX_WARM_UPS):
        connections = setting.connections_received()
        run(seconds)
        if setting.connections_received() == connections:
            return


def observe(run: Runner, seconds: float, setting: Setting, *, stores_each_pair: bool) -> Round:
    """Run a round, and add the server's side of it."""
    gc.collect()
    calls_before, cpu_before_s = setting.command_totals("calls"), setting.server_cpu_s()
    result = run(seconds)
    server_cpu_s = setting.server_cpu_s() - cpu_before_s
    calls = setting.command_totals("calls") - calls_before
    for commands in (CREATING_COMMANDS, DELETING_COMMANDS):
        seen = sum(calls[command] for command in commands)
        if stores_each_pair and seen < result.pairs:
            raise NotALock(f"{result.pairs} pairs, but the server ran only {seen} of {commands}")
    return replace(result, server_cpu_s=server_cpu_s)


@dataclass(frozen=True)
class Figures:
    """Medians over the rounds, except that the worst wait and least share are of all rounds."""

    per_second: float
    p50_s: float
    p99_s: float
    worst_s: float
    client_cpu_s: float  # Per pair, as is the server's.
    server_cpu_s: float
    least_share: float | None
    per_second_by_round: list[float]

    @classmethod
    def of(cls, rounds: Sequence[Round]) -> Self:
        shares = [one.least_share for one in rounds if one.least_share is not None]
        return cls(
            per_second=median(one.per_second for one in rounds),
            p50_s=median(one.latency.p50_s for one in rounds),
            p99_s=median(one.latency.p99_s for one in rounds),
            worst_s=max(one.latency.worst_s for one in rounds),
            client_cpu_s=median(one.client_cpu_s / one.pairs for one in rounds),
            server_cpu_s=median(one.server_cpu_s / one.pairs for one in rounds),
            least_share=min(shares, default=None),
            per_second_by_round=[one.per_second for one in rounds],
        )
