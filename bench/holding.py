"""Holding many locks, and holding none. Each is meant to be run `in_fresh_process`."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self, TypeVar

import fastlock
from bench.loops import names
from bench.rounds import Latency, NotALock
from bench.settings import Setting, admin

Result = TypeVar("Result")

BATCH = 10_000
ACQUIRE_SAMPLES = 9
CALLER_PAUSE_S = 0.005


def in_fresh_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return child.submit(function, *arguments).result()


class Usage(NamedTuple):
    client_cpu_s: float
    server_cpu_s: float
    # Unlike the server's CPU, this leaves out its idling, which would swamp a few renewals.
    script_s: float

    @classmethod
    def of(cls, work: Callable[[], object], setting: Setting) -> Self:
        """Asking the server is kept out of the client's figure."""

        def script_s() -> float:
            totals_us = setting.command_totals("usec")
            return (totals_us["evalsha"] + totals_us["eval"]) / 1e6

        script_before_s, server_before_s = script_s(), setting.server_cpu_s()
        client_before_s = time.process_time()
        work()
        client_s = time.process_time() - client_before_s
        return cls(client_s, setting.server_cpu_s() - server_before_s, script_s() - script_before_s)

    def each(self, count: int) -> "Usage":
        return Usage(*(total_s / count for total_s in self))

    @property
    def cost_s(self) -> float:
        return self.client_cpu_s + self.script_s


@dataclass(frozen=True)
class Holding:
    locks: int
    seconds: float
    lost: int
    bytes_per_lock: float
    renewal: Usage
    acquire: Usage
    other_caller: Latency


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def _renewal_usage(client: fastlock.Client, setting: Setting, seconds: float) -> Usage:
    renewals_before = client.metrics().as_dict()["renewals"]
    usage = Usage.of(lambda: time.sleep(seconds), setting)
    return usage.each(client.metrics().as_dict()["renewals"] - renewals_before)


def _other_callers_latency(client: fastlock.Client, seconds: float) -> Latency:
    lock, waits_ns = client.get_lock("another caller"), []
    deadline_ns = time.monotonic_ns() + seconds * 1e9
    while (began_ns := time.monotonic_ns()) < deadline_ns:
        with lock:
            waits_ns.append(time.monotonic_ns() - began_ns)
        time.sleep(CALLER_PAUSE_S)
    return Latency.of(waits_ns)


def _acquire_usage(client: fastlock.Client, setting: Setting) -> Usage:
    """Of further locks. Renewals that fall in a sample are charged to it."""
    wanted, samples = [f"further:{name}" for name in names(BATCH)], []
    holds: list[fastlock.Hold | None] = []
    for _ in range(ACQUIRE_SAMPLES):
        usage = Usage.of(lambda: holds.extend(client.try_lock_many(wanted)), setting)
        samples.append(usage.each(BATCH))
        client.unlock_many(holds)
        holds.clear()
    return Usage(*map(median, zip(*samples, strict=True)))


def hold(setting: Setting, count: int, seconds: float, lease_s: float) -> Holding:
    """For the first half of the time only the watchdog works; then another caller joins it."""
    wanted = names(count)
    with fastlock.Client(setting.url, watchdog_lease=lease_s) as client:
        with client.get_lock("connects"):
            admin(setting.url).ping()
        empty_bytes = _resident_bytes()
        holds = []
        for start in range(0, count, BATCH):
            holds += client.try_lock_many(wanted[start : start + BATCH])
        if not all(holds):
            raise NotALock("a free name was refused")
        renewal = _renewal_usage(client, setting, seconds / 2)
        other_caller = _other_callers_latency(client, seconds / 2)
        # The names' str objects were made beforehand, which leaves the core's copy to subtract.
        used_bytes = _resident_bytes() - empty_bytes - sum(map(len, wanted))
        acquire = _acquire_usage(client, setting)
        stored = admin(setting.url).dbsize()
        held = [one for one in holds if one and one.held]
        if stored < len(held):
            raise NotALock(f"{len(held)} locks are said to be held, but the server has {stored}")
        client.unlock_many(held)
    lost = count - len(held)
    return Holding(count, seconds, lost, used_bytes / count, renewal, acquire, other_caller)


def idle_cpu_share(setting: Setting, seconds: float) -> float:
    """The part of a core that a connected client with no locks uses."""
    with fastlock.Client(setting.url) as client:
        with client.get_lock("connects"):
            if not admin(setting.url).exists("connects"):
                raise NotALock("the server does not have the held lock")
        before_s = time.process_time()
        time.sleep(seconds)
        return (time.process_time() - before_s) / seconds
