"""The options, and the report at the end of a run."""

import _ssl
import argparse
from collections.abc import Iterator

import pytest

from bench import report
from bench.placements import PLACEMENTS, USUAL, pinned
from bench.results import Results, Run
from bench.settings import Setting, loopback
from bench.workloads import CONTENDERS

RUN = pytest.StashKey[Run]()
REPORTED_OPTIONS = ("rounds", "round_seconds", "held_locks", "hold_seconds")


def _contenders(text: str) -> list[str]:
    chosen = [name.strip().lower() for name in text.split(",")]
    if unknown := set(chosen) - set(CONTENDERS):
        raise argparse.ArgumentTypeError(f"{sorted(unknown)} not among {', '.join(CONTENDERS)}")
    return chosen


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fastlock").addoption
    add("--rounds", type=int, default=5, help="timed rounds for each contender (5)")
    add(
        "--round-seconds",
        type=float,
        default=1,
        help="the length of a round (1), halved beyond loopback; warm-ups scale with it",
    )
    add("--contenders", type=_contenders, default=CONTENDERS, help=",".join(CONTENDERS))
    add("--held-locks", type=int, default=1_000_000, help="for the million-lock run")
    add("--hold-seconds", type=float, default=90, help="that run's length (90): three leases")
    add("--openssl-built-in", action="store_true", help="do TLS as in uv's builds of Python")
    add("--chart", action="store_true", help="draw docs/benchmark.svg from the loopback workloads")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.openssl_built_in:
        vars(_ssl).pop("__file__", None)
    config.stash[RUN] = {placement: Results() for placement in PLACEMENTS}


@pytest.fixture(scope="session")
def options(pytestconfig: pytest.Config) -> argparse.Namespace:
    return pytestconfig.option


@pytest.fixture
def run(pytestconfig: pytest.Config) -> Run:
    return pytestconfig.stash[RUN]


@pytest.fixture
def results(run: Run) -> Results:
    """For what is measured on `fresh_server`."""
    return run[USUAL]


@pytest.fixture
def fresh_server() -> Iterator[Setting]:
    with loopback() as setting, pinned(USUAL):
        yield setting


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    run = config.stash[RUN]
    if run[USUAL] == Results():
        return
    say = terminalreporter.write_line
    say("\n" + report.summary_markdown(run))
    directory = config.rootpath / "build" / "bench"
    report.write(run, {name: config.getoption(name) for name in REPORTED_OPTIONS}, directory)
    say(f"Every placement's figures are in results.md and results.json in {directory}")
    if config.option.chart:
        from bench import chart  # Late, so that matplotlib is not in the process that is timed.

        races = run[USUAL].races.get("loopback", {})
        if missing := [workload for workload in chart.SHOWN if workload not in races]:
            say(f"No chart: it also needs {', '.join(missing)} on loopback")
        else:
            chart.draw(run, config.rootpath / "docs" / "benchmark.svg")
            say("Drew docs/benchmark.svg")
