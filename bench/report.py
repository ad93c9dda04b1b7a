"""A run's results as Markdown, which is also what the terminal shows, and as JSON."""

import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from itertools import starmap
from pathlib import Path
from typing import Any

import fastlock
from bench import comparisons
from bench.crowds import FEW, MANY
from bench.java import REDISSON_VERSION
from bench.peers import GO_SOURCE
from bench.placements import USUAL
from bench.results import Results, Run, ratio
from bench.settings import admin, loopback
from bench.targets import verdicts
from bench.workloads import WORKLOADS

PACKAGES = ("redis", "hiredis", "python-redis-lock", "pottery", "psycopg", "asyncpg", "uvloop")


def environment() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
    with loopback() as setting:
        server = admin(setting.url).info("server")
    facts = {
        "processor": model[1] if model else platform.machine(),
        "cores": str(len(os.sched_getaffinity(0))),
        "memory": f"{memory_gib:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}",
        "server": f"{Path(server['executable']).name} "
        f"{server.get('valkey_version', server['redis_version'])}",
        "Python": platform.python_version(),
        "fastlock": fastlock.__version__,
        **{package: version(package) for package in PACKAGES},
        "redisson": REDISSON_VERSION,
    }
    if shutil.which("java"):
        facts["Java"] = subprocess.check_output(["java", "--version"], text=True).splitlines()[0]
    if shutil.which("go"):
        facts["Go"] = subprocess.check_output(["go", "env", "GOVERSION"], text=True).strip()
        facts |= re.findall(r"(?m)^\t\S+?/(\S+) (v\S+)$", (GO_SOURCE / "go.mod").read_text())
    return facts


def _cell(value: object) -> str:
    if isinstance(value, float | int):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    rows = list(rows)
    if not rows:
        return ""
    columns, rules = [], []
    for heading, *values in zip(header, *rows, strict=True):
        cells = [heading, *map(_cell, values)]
        width = max(3, *map(len, cells))
        is_text = any(isinstance(value, str) for value in values)
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
        rules.append("-" * width if is_text else "-" * (width - 1) + ":")
    first, *others = zip(*columns, strict=True)
    lines = (f"| {' | '.join(line)} |\n" for line in (first, rules, *others))
    return f"## {title}\n\n{''.join(lines)}\n"


def _in_us(*durations_s: float) -> list[float]:
    return [duration_s * 1e6 for duration_s in durations_s]


def _race_rows(results: Results, setting: str) -> Iterator[Sequence[object]]:
    for workload, race in results.races[setting].items():
        ours = race.get("fastlock")
        for index, (contender, one) in enumerate(race.items()):
            spread = max(one.per_second_by_round) - min(one.per_second_by_round)
            yield (
                "" if index else WORKLOADS[workload].title,
                contender,
                one.per_second,
                100 * ratio(spread, one.per_second),
                ours and ratio(ours.per_second, one.per_second),
                *_in_us(one.p50_s, one.p99_s, one.worst_s, one.client_cpu_s, one.server_cpu_s),
                one.least_share,
            )


def _pool_rows(results: Results, setting: str) -> Iterator[Sequence[object]]:
    for load, race in results.pools[setting].items():
        for index, (contender, one) in enumerate(race.items()):
            shares = 100 * one.held_share, 100 * one.least_share
            cpu_us = _in_us(one.client_cpu_s, one.server_cpu_s)
            figures = one.per_second, *shares, one.p99_s * 1e3, one.script_calls, *cpu_us
            yield "" if index else load, contender, *figures


def _calls_markdown(results: Results) -> str:
    columns = results.calls.values()
    rows = [["plain, pairs/s", *(rates["plain"] for rates in columns)]] if columns else []
    for call in list(next(iter(columns), ()))[1:]:
        rows.append([call, *(round(rates[call] / rates["plain"], 2) for rates in columns)])
    starting = _table("Starting", ["What", "Figure"], results.starting.items())
    return _table("Every call, against the plain lock", ["Call", *results.calls], rows) + starting


def _holding_rows(results: Results) -> Iterator[Sequence[object]]:
    for one in results.holding.values():
        costs_us = _in_us(*one.renewal, *one.acquire)
        latency_us = _in_us(one.other_caller.p99_s, one.other_caller.worst_s)
        yield (one.locks, one.seconds, one.lost, one.bytes_per_lock, *latency_us, *costs_us)


def _placement_markdown(placement: str, results: Results) -> str:
    header = ["Work", "Contender", "Pairs/s", "Spread %", "fastlock x", "p50 µs", "p99 µs"]
    header += ["Worst µs", "Client CPU µs", "Server CPU µs", "Least share"]
    tables = [
        _table(f"{name}: {placement}", header, _race_rows(results, name)) for name in results.races
    ]
    header = ["Load", "Contender", "Turns/s", "Held %", "Least share %", "p99 ms", "Script calls"]
    header += ["Client CPU µs", "Server CPU µs"]
    for name in results.pools:
        tables.append(_table(f"A pool, {name}: {placement}", header, _pool_rows(results, name)))
    return "".join(tables)


def _worst_race_rows(run: Run, setting: str) -> Iterator[Sequence[object]]:
    for workload in run[USUAL].races[setting]:
        for index, one in enumerate(comparisons.in_race(run, setting, workload)):
            yield (
                "" if index else WORKLOADS[workload].title,
                *(one.peer, one.placement, one.ours.per_second, one.theirs.per_second, one.ratio),
                *_in_us(one.ours.p99_s, one.theirs.p99_s),
                *_in_us(one.ours.server_cpu_s, one.theirs.server_cpu_s),
            )


def _worst_pool_rows(run: Run, setting: str) -> Iterator[Sequence[object]]:
    for load in run[USUAL].pools[setting]:
        for index, one in enumerate(comparisons.in_pool(run, setting, load)):
            yield (
                "" if index else load,
                *(one.peer, one.placement, one.ours.per_second, one.theirs.per_second, one.ratio),
                *(one.ours.p99_s * 1e3, one.theirs.p99_s * 1e3),
                *(one.ours.least_share * 100, one.theirs.least_share * 100),
            )


def _worst_markdown(run: Run) -> str:
    rates = ["Peer", "Worst placement", "fastlock/s", "Peer/s", "fastlock x"]
    header = ["Work", *rates, "p99 µs", "Peer's", "Server CPU µs", "Peer's"]
    tables = [_table(name, header, _worst_race_rows(run, name)) for name in run[USUAL].races]
    header = ["Load", *rates, "p99 ms", "Peer's", "Least share %", "Peer's"]
    for name in run[USUAL].pools:
        tables.append(_table(f"A pool, {name}", header, _worst_pool_rows(run, name)))
    return "".join(tables)


def summary_markdown(run: Run) -> str:
    results = run[USUAL]
    crowds = ((name, *_in_us(*few, *many)) for name, (few, many) in results.crowds.items())
    crowd_header = ["Crowd", f"{FEW}: µs a turn", "server µs", f"{MANY}: µs a turn", "server µs"]
    holding_header = ["Locks", "Seconds", "Lost", "Bytes each", "Other p99 µs", "Other worst µs"]
    for kind in ("Renewal", "Acquire"):
        holding_header += [f"{kind}: client µs", "server µs", "in scripts µs"]
    takeovers = ((name, delay_s * 1e3) for name, delay_s in results.takeover_delay_s.items())
    target_header = ("Work", "Measure", "Target", "Reached", "Worst placement", "Outcome")
    return (
        _worst_markdown(run)
        + _calls_markdown(results)
        + _table("Crowds", crowd_header, crowds)
        + _table("Holding", holding_header, _holding_rows(results))
        + _table("From a killed holder's expiry", ("Waiter", "Median delay, ms"), takeovers)
        + _table("Targets", target_header, verdicts(run))
    )


def write(run: Run, options: dict[str, Any], directory: Path) -> None:
    facts = environment() | {name: str(value) for name, value in options.items()}
    markdown = summary_markdown(run) + "".join(starmap(_placement_markdown, run.items()))
    markdown += _table("Hardware, versions and options", ("What", "Value"), facts.items())
    targets = [verdict._asdict() for verdict in verdicts(run)]
    placements = {placement: asdict(results) for placement, results in run.items()}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "results.md").write_text(markdown, encoding="utf-8")
    document = {"environment": facts, "placements": placements, "targets": targets}
    (directory / "results.json").write_text(json.dumps(document, indent=1))
