"""What fastlock costs over time, with a million locks and with none."""

from argparse import Namespace
from dataclasses import asdict

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from bench.holding import hold, idle_cpu_share, in_fresh_process
from bench.results import Results
from bench.settings import Setting


@pytest.mark.parametrize("size", ["few", "many"], ids=["baseline", "full"])
def test_million(
    benchmark: BenchmarkFixture,
    options: Namespace,
    results: Results,
    fresh_server: Setting,
    size: str,
) -> None:
    """The baseline holds a hundredth as many, for one lease."""
    count, seconds, lease_s = options.held_locks, options.hold_seconds, options.hold_seconds / 3
    if size == "few":
        count, seconds = count // 100, lease_s
    holding = benchmark.pedantic(in_fresh_process, (hold, fresh_server, count, seconds, lease_s))
    results.holding[size] = holding
    benchmark.extra_info.update(asdict(holding))


def test_idle(
    benchmark: BenchmarkFixture, options: Namespace, results: Results, fresh_server: Setting
) -> None:
    seconds = options.rounds * options.round_seconds
    share = benchmark.pedantic(in_fresh_process, (idle_cpu_share, fresh_server, seconds))
    results.idle_cpu_share["fastlock"] = benchmark.extra_info["cpu_share"] = share
