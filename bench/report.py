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
from pathlib import Path
from typing import Any

import fastlock
from bench.crowds import FEW, MANY
from bench.java import REDISSON_VERSION
from bench.peers import GO_SOURCE
from bench.results import Results, ratio
from bench.settings import admin, loopback
from bench.targets import verdicts
from bench.workloads import WORKLOADS

PACKAGES = ("redis", "hiredis", "python-redis-lock", "pottery", "uvloop")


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


def _hot_name_markdown(results: Results) -> str:
    header = ["Load", "Contender", "Turns/s", "Held %", "Least share %", "p99 ms", "Script calls"]
    header += ["Client CPU µs", "Server CPU µs"]
    pools = (_table(f"A pool, {name}", header, _pool_rows(results, name)) for name in results.pools)
    crowds = ((name, *_in_us(*few, *many)) for name, (few, many) in results.crowds.items())
    crowd_header = ["Crowd", f"{FEW}: µs a turn", "server µs", f"{MANY}: µs a turn", "server µs"]
    return "".join(pools) + _table("Crowds", crowd_header, crowds)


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


def figures_markdown(results: Results) -> str:
    header = ["Work", "Contender", "Pairs/s", "Spread %", "fastlock x", "p50 µs", "p99 µs"]
    header += ["Worst µs", "Client CPU µs", "Server CPU µs", "Least share"]
    races = (_table(name, header, _race_rows(results, name)) for name in results.races)
    holding_header = ["Locks", "Seconds", "Lost", "Bytes each", "Other p99 µs", "Other worst µs"]
    for kind in ("Renewal", "Acquire"):
        holding_header += [f"{kind}: client µs", "server µs", "in scripts µs"]
    takeovers = ((name, delay_s * 1e3) for name, delay_s in results.takeover_delay_s.items())
    return (
        "".join(races)
        + _calls_markdown(results)
        + _hot_name_markdown(results)
        + _table("Holding", holding_header, _holding_rows(results))
        + _table("From a killed holder's expiry", ("Waiter", "Median delay, ms"), takeovers)
    )


def targets_markdown(results: Results) -> str:
    return _table("Targets", ("Work", "Measure", "Target", "Reached", "Outcome"), verdicts(results))


def write(results: Results, options: dict[str, Any], directory: Path) -> None:
    facts = environment() | {name: str(value) for name, value in options.items()}
    markdown = figures_markdown(results) + targets_markdown(results)
    markdown += _table("Hardware, versions and options", ("What", "Value"), facts.items())
    targets = [verdict._asdict() for verdict in verdicts(results)]
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "results.md").write_text(markdown, encoding="utf-8")
    document = {"environment": facts, **asdict(results), "targets": targets}
    (directory / "results.json").write_text(json.dumps(document, indent=1))
