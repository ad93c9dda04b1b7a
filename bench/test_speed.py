"""The races. A timed round of pytest-benchmark is one turn of every contender."""

import gc
import random
import shutil
import warnings
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cache, lru_cache
from statistics import median
from typing import NamedTuple

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from redis.utils import HIREDIS_AVAILABLE

from bench.advisory import POSTGRESQL, database, is_installed
from bench.java import Jvm
from bench.libraries import LIBRARIES
from bench.peers import GO_CONTENDERS
from bench.placements import PLACEMENTS, USUAL, pinned
from bench.processes import takeover_delay_s
from bench.results import Results, Run
from bench.rounds import Figures, Round, observe, warm_up
from bench.settings import SETTINGS, Setting
from bench.workloads import (
    CONTENDERS,
    CONTENDERS_BEYOND_LOOPBACK,
    PLAIN,
    REDISSON,
    SLEEPERS,
    WORKLOADS,
)


class Venue(NamedTuple):
    setting: Setting
    jvm: Callable[[], Jvm]  # Starts it on first use.
    database: Callable[[], Setting]  # Likewise.
    contenders: list[str]
    round_s: float


@pytest.fixture(scope="module")
def venues(options: Namespace) -> Iterator[Callable[[str], Venue]]:
    """Opening a venue closes the one before, so that its servers and JVM take no CPU."""
    assert HIREDIS_AVAILABLE, "redis-py must have its fast parser"
    chosen = list(options.contenders)
    if REDISSON in chosen and not all(map(shutil.which, ("java", "javac", "mvn"))):
        warnings.warn("Redisson is left out: it needs java, javac and mvn on PATH", stacklevel=1)
        chosen.remove(REDISSON)
    if not shutil.which("go") and set(chosen) & set(GO_CONTENDERS):
        warnings.warn("the Go peers are left out: they need go on PATH", stacklevel=1)
        chosen = [name for name in chosen if name not in GO_CONTENDERS]

    if POSTGRESQL in chosen and not is_installed():
        warnings.warn("PostgreSQL is left out: it is not installed", stacklevel=1)
        chosen.remove(POSTGRESQL)

    @lru_cache(maxsize=1)
    def open_venue(name: str) -> Venue:
        stack.close()
        setting = stack.enter_context(SETTINGS[name]())
        jvm = cache(lambda: stack.enter_context(closing(Jvm(setting))))
        postgres = cache(lambda: stack.enter_context(database()))
        if name in ("loopback", "three_servers"):
            return Venue(setting, jvm, postgres, chosen, options.round_seconds)
        few = [contender for contender in chosen if contender in CONTENDERS_BEYOND_LOOPBACK]
        return Venue(setting, jvm, postgres, few, options.round_seconds / 2)

    with ExitStack() as stack:
        yield open_venue


@pytest.mark.parametrize(
    ("setting_name", "workload_name"),
    [
        (setting, name)
        for setting in SETTINGS
        for name, workload in WORKLOADS.items()
        if setting in workload.settings
    ],
)
def test_race(
    benchmark: BenchmarkFixture,
    options: Namespace,
    run: Run,
    venues: Callable[[str], Venue],
    setting_name: str,
    workload_name: str,
) -> None:
    venue, workload = venues(setting_name), WORKLOADS[workload_name]
    entries = dict(workload.entries)
    if java_loop := workload.java_loop:
        entries[REDISSON] = lambda _, count: venue.jvm().runner(java_loop, count)
    order = deque(name for name in CONTENDERS if name in entries and name in venue.contenders)
    if not order:
        pytest.skip("none of the chosen contenders takes part")
    settings = {name: venue.database() if name == POSTGRESQL else venue.setting for name in order}
    placements = PLACEMENTS if set(order) - {"fastlock", PLAIN} else [USUAL]
    rounds: dict[str, dict[str, list[Round]]] = {
        placement: {name: [] for name in order} for placement in placements
    }

    def take_turns() -> None:
        for placement in placements:
            with pinned(placement):
                for name in order:
                    stores = workload.stores_each_pair and name not in (POSTGRESQL, SLEEPERS)
                    rounds[placement][name].append(
                        observe(
                            runners[name], venue.round_s, settings[name], stores_each_pair=stores
                        )
                    )
        order.rotate()

    with ExitStack() as stack:
        runners = {
            name: stack.enter_context(entries[name](settings[name], workload.count))
            for name in order
        }
        for name, runner in runners.items():
            warm_up(runner, venue.round_s / 3, settings[name])
        # Otherwise whoever sets off a full collection would pay for pytest's own objects.
        gc.freeze()
        stack.callback(gc.unfreeze)
        benchmark.pedantic(take_turns, rounds=options.rounds)

    for placement, by_name in rounds.items():
        race = {name: Figures.of(its_rounds) for name, its_rounds in by_name.items()}
        run[placement].races.setdefault(setting_name, {})[workload_name] = race
        benchmark.extra_info[placement] = {name: asdict(one) for name, one in race.items()}


def test_killed_holder(
    benchmark: BenchmarkFixture, options: Namespace, results: Results, fresh_server: Setting
) -> None:
    delays_s: dict[str, list[float]] = {n: [] for n in LIBRARIES if n in options.contenders}
    phases = random.Random(0)

    def take_turns() -> None:
        phase = phases.random()
        for name, its_delays_s in delays_s.items():
            its_delays_s.append(takeover_delay_s(name, fresh_server, phase))

    benchmark.pedantic(take_turns, rounds=options.rounds)
    results.takeover_delay_s = {name: median(its) for name, its in delays_s.items()}
    benchmark.extra_info.update(results.takeover_delay_s)
