"""Runs the `fastlock` command as a user would."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FASTLOCK = (sys.executable, "-m", "fastlock")
SETTINGS = ("FASTLOCK_URL", "FASTLOCK_METRICS_DIR", "PROMETHEUS_MULTIPROC_DIR")


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    return {**inherited, "PYTHONPATH": str(ROOT), **variables}


def fastlock(*arguments, env=None, **options):
    return subprocess.run(
        [*FASTLOCK, *map(str, arguments)],
        env=environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )


def assert_one_line(stderr, *phrases):
    assert stderr.startswith("fastlock: ") and stderr.count("\n") == 1, stderr
    for phrase in phrases:
        assert phrase in stderr
