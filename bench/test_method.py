"""The method does what the report says of it."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from bench.loops import run_threads
from bench.placements import CORES, PLACEMENTS, pinned, worst_placement
from bench.settings import admin, loopback
from bench.sleepers import ways_to_sleep


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_servers_and_clients_are_moved_and_then_freed(placement: str) -> None:
    def cores() -> list[list[int]]:
        return [sorted(os.sched_getaffinity(pid)) for pid in (0, client.pid, server_pid)]

    with loopback() as setting, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as client:
        server_pid = admin(setting.url).info("server")["process_id"]
        clients, servers = PLACEMENTS[placement]
        with pinned(placement):
            assert cores() == [clients, clients, servers]
        assert cores() == [CORES] * 3


def test_the_worst_placement_has_the_least_ratio_and_not_the_least_rate() -> None:
    rates = {"slow": {"us": 2, "peer": 1}, "close": {"us": 9, "peer": 8}, "alone": {"us": 1}}
    assert worst_placement(rates, "us", "peer") == "close"


def test_the_floor_switches_threads_twice_a_pair() -> None:
    def switches() -> int:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_nvcsw + usage.ru_nivcsw

    with ways_to_sleep(64) as ways:
        for workers in ways:
            before = switches()
            pairs = run_threads(workers, 0.05).pairs
            assert switches() - before >= 1.9 * pairs


def test_the_benchmarks_refuse_opentelemetry(tmp_path: Path) -> None:
    (tmp_path / "opentelemetry" / "sdk").mkdir(parents=True)
    command = [sys.executable, "-c", "import bench"]
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[1]}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode
    assert "use ci/bench" in done.stderr
