"""One name across a worker pool, and among very many tasks."""

import asyncio
import shutil
from argparse import Namespace
from collections import deque
from contextlib import ExitStack
from itertools import product
from statistics import median

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from bench import crowds
from bench.advisory import POSTGRESQL, database, is_installed
from bench.placements import PLACEMENTS, USUAL, pinned
from bench.pool import OLD_RELEASE, Load, PoolFigures, measure, start_pool
from bench.results import Results, Run
from bench.settings import SETTINGS, Setting
from bench.workloads import FLOOR, REDISSON

KINDS = ["fastlock", "fastlock fair", "fastlock write"]
PEERS = ["redis-py", "redis-py tuned", "python-redis-lock", REDISSON, POSTGRESQL, FLOOR]
VARIANTS = [
    "fastlock lease=10",
    "fastlock fenced",
    "fastlock semaphore",
    "fastlock asyncio",
    "fastlock gevent",
    OLD_RELEASE,
]
WARM_UP_S, JVM_WARM_UP_S = 0.1, 6

FAR_AWAY = ["fastlock", "fastlock lease=10", OLD_RELEASE, "redis-py"]
SELLERS = ["fastlock", "fastlock unguarded", "redis-py", "python-redis-lock"]

# By setting, number of processes and what is done inside the lock: the contenders.
RACES = {
    **{
        ("loopback", processes, work): KINDS + PEERS
        for work in ("count", "work")
        for processes in (8, 32, 96)
    },
    ("loopback", 32, "variants"): ["fastlock", *VARIANTS],
    ("delayed", 32, "count"): [*FAR_AWAY, FLOOR],
    ("delayed_tls", 32, "count"): FAR_AWAY,
    ("loopback", 32, "sale"): SELLERS,
    ("delayed", 32, "sale"): SELLERS,
}


def _loads(setting_name: str, processes: int, work: str) -> list[Load]:
    pauses_ms = (0, 1) if setting_name == "loopback" else (0,)
    work_ms = 1 if work == "work" else 0
    return [Load(processes, work_ms, pause_ms, sells=work == "sale") for pause_ms in pauses_ms]


def _is_available(contender: str) -> bool:
    if contender == POSTGRESQL:
        return is_installed()
    return contender != REDISSON or bool(shutil.which("mvn"))


@pytest.mark.parametrize(("setting_name", "processes", "work"), RACES)
def test_pool(
    benchmark: BenchmarkFixture,
    options: Namespace,
    run: Run,
    setting_name: str,
    processes: int,
    work: str,
) -> None:
    """fastlock's other kinds are compared only with its plain lock, so in one placement."""
    chosen = [
        name
        for name in RACES[setting_name, processes, work]
        if name.split()[0] in options.contenders and _is_available(name)
    ]
    order = deque(chosen)
    other_kinds = {name for name in chosen if name.startswith("fastlock ")}
    placements = PLACEMENTS if set(chosen) - other_kinds - {"fastlock"} else [USUAL]
    loads = _loads(setting_name, processes, work)
    rounds: dict[tuple[str, Load, str], list[PoolFigures]] = {}

    def take_turns() -> None:
        for placement in placements:
            with pinned(placement):
                for load, name in product(loads, order):
                    if placement == USUAL or name not in other_kinds:
                        figures = measure(pools[name], load, options.round_seconds, settings[name])
                        rounds.setdefault((placement, load, name), []).append(figures)
        order.rotate()

    with ExitStack() as stack:
        settings = dict.fromkeys(chosen, stack.enter_context(SETTINGS[setting_name]()))
        if POSTGRESQL in chosen:
            settings[POSTGRESQL] = stack.enter_context(database())
        pools = {
            name: stack.enter_context(start_pool(name, settings[name], processes)) for name in order
        }
        for name, pool in pools.items():
            # A first shift may be over before the pool has started.
            for seconds in (0.01, JVM_WARM_UP_S if name == REDISSON else WARM_UP_S):
                measure(pool, loads[0], seconds, settings[name])
        benchmark.pedantic(take_turns, rounds=options.rounds)

    table = f"{setting_name}, variants" if work == "variants" else setting_name
    for (placement, load, name), its_rounds in rounds.items():
        race = run[placement].pools.setdefault(table, {}).setdefault(str(load), {})
        race[name] = PoolFigures.median_of(its_rounds)


@pytest.mark.parametrize("crowd", crowds.CROWDS)
def test_crowd(
    benchmark: BenchmarkFixture,
    options: Namespace,
    results: Results,
    fresh_server: Setting,
    crowd: str,
) -> None:
    costs: dict[int, list[crowds.Cost]] = {crowds.FEW: [], crowds.MANY: []}

    def take_turns() -> None:
        for count, its_costs in costs.items():
            its_costs.append(asyncio.run(crowds.measure(crowd, fresh_server, count)))

    benchmark.pedantic(take_turns, rounds=options.rounds)
    results.crowds[crowd] = [
        crowds.Cost(*map(median, zip(*its_costs, strict=True))) for its_costs in costs.values()
    ]
