"""Every kind and call through every interface, and what a process pays for its first lock."""

import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path
from statistics import median

import pytest

import fastlock
from bench.calls import INTERFACES
from bench.loops import computing_threads
from bench.results import Results
from bench.settings import Setting, delayed

FAR_ROUND_TRIP_S = 0.4


@pytest.mark.parametrize("workers", [1, 256])
@pytest.mark.parametrize("interface", INTERFACES)
def test_calls(
    options: Namespace, results: Results, fresh_server: Setting, interface: str, workers: int
) -> None:
    arguments = (fresh_server.url, interface, workers, options.rounds, options.round_seconds / 3)
    output = subprocess.check_output([sys.executable, "-m", "bench.calls", *map(str, arguments)])
    results.calls[f"{workers} {interface}{'s' * (workers > 1)}"] = json.loads(output)


def _run_time_ms(bytecode: Path, *arguments: str) -> float:
    """With cached bytecode, as an installed package has."""
    env = {**os.environ, "PYTHONPYCACHEPREFIX": str(bytecode), "PYTHONDONTWRITEBYTECODE": ""}
    started_s = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=env, check=True)
    return (time.perf_counter() - started_s) * 1e3


def _first_lock_s(url: str) -> float:
    with fastlock.Client(url) as client:
        started_s = time.perf_counter()
        with client.get_lock("first"):
            return time.perf_counter() - started_s


def test_starting(
    options: Namespace, results: Results, fresh_server: Setting, tmp_path: Path
) -> None:
    programs = {
        "Python alone, ms": ("-c", "pass"),
        "Python and import fastlock, ms": ("-c", "import fastlock"),
        "Python and import redis, ms": ("-c", "import redis"),
        "fastlock run NAME true, ms": (
            "-m",
            "fastlock",
            "run",
            "-u",
            fresh_server.url,
            "a",
            "true",
        ),
    }
    times = [
        [_run_time_ms(tmp_path, *one) for one in programs.values()]
        for _ in range(3 * options.rounds)
    ]
    results.starting |= dict(zip(programs, map(median, zip(*times, strict=True)), strict=True))
    with delayed(int(FAR_ROUND_TRIP_S * 1e6)) as far:
        # The relay's own connection takes no time, where a real one takes a round trip.
        results.starting["The first lock, round trips"] = 1 + round(
            _first_lock_s(far.url) / FAR_ROUND_TRIP_S
        )
    with computing_threads(16):
        results.starting["The first lock beside 16 computing threads, ms"] = 1e3 * max(
            _first_lock_s(fresh_server.url) for _ in range(options.rounds)
        )
