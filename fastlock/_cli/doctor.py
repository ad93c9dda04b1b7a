"""Check that a server is fit for locks, and say what to change."""

import argparse
import re
import statistics
import time
import uuid
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fastlock._address import Endpoint, address_of
from fastlock._blocking import Client
from fastlock._cli.common import Failure, glob_escaped
from fastlock._cli.rights import missing_rights
from fastlock._cli.servers import Connection, Masters
from fastlock._connector import eviction_policy
from fastlock._dial import Refused, Unreachable
from fastlock._errors import FastlockError, printable

OLDEST_VERSION = (6, 2)
ROUND_TRIPS = 21
SLOW_ROUND_TRIP_S = 0.005


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def describe(parser: argparse.ArgumentParser) -> None:
    """It has only the common options."""


def _version(info: dict[str, str]) -> Finding:
    product = "Valkey" if "valkey_version" in info else "Redis"
    version = info.get(f"{product.lower()}_version", "0")
    if tuple(map(int, re.findall(r"[0-9]+", version))) < OLDEST_VERSION:
        return Finding("FAIL", "version", f"{product} {version}: upgrade to 6.2 or later")
    return Finding("ok", "version", f"{product} {version}")


def _eviction(info: dict[str, str]) -> Finding:
    if policy := eviction_policy(info):
        advice = "set maxmemory-policy to noeviction, or give locks a server of their own"
        return Finding("FAIL", "eviction", f"{policy} may evict held locks: {advice}")
    return Finding("ok", "eviction", "keys are never evicted")


def _replicas(info: dict[str, str]) -> Finding:
    online = sum(",state=online" in value for value in info.values())
    attached = int(info.get("connected_slaves", 0))
    if online:
        return Finding("ok", "replicas", f"{online} online, so each lock waits for one to have it")
    if attached:
        return Finding("warn", "replicas", f"none of {attached} is online: let them finish syncing")
    advice = "add a replica, or use fenced=True where that would do harm"
    return Finding("warn", "replicas", f"none, so a crash of this server frees its locks: {advice}")


def _round_trip(connection: Connection) -> Finding:
    times = []
    for _ in range(ROUND_TRIPS):
        started = time.perf_counter()
        connection.ask_all([("PING",)])  # A refusal takes a round trip too.
        times.append(time.perf_counter() - started)
    median_s = statistics.median(times)
    text = f"{median_s * 1000:.2f} ms"
    if median_s > SLOW_ROUND_TRIP_S:
        limit = f"which limits one name to about {1 / median_s:.0f} holds a second"
        return Finding("warn", "round trip", f"{text}, {limit}: move the server closer")
    return Finding("ok", "round trip", text)


def _examine(endpoint: Endpoint, prefix: str, name: str) -> Iterator[Finding]:
    with Connection(endpoint) as connection:
        yield Finding("ok", "reachable", "connected and logged in")
        yield _round_trip(connection)
        info = {}
        try:
            info = connection.info()
        except Refused:
            advice = "see for yourself that maxmemory-policy is noeviction"
            yield Finding("warn", "settings", f"INFO is refused: {advice}")
        else:
            yield from (_version(info), _eviction(info), _replicas(info))
        key_rule = f"~{glob_escaped(prefix)}*"
        clustered = info.get("cluster_enabled") == "1"
        gaps = list(missing_rights(connection, (prefix + name).encode(), key_rule, clustered))
    for need, rules in gaps:
        advice = f"{need.consequence}: give the user {' '.join(rules)}"
        yield Finding("FAIL" if need.essential else "warn", "rights", advice)
    if not gaps:
        yield Finding("ok", "rights", "none is missing")


def _trial(options: argparse.Namespace, name: str) -> Finding:
    try:
        with Client(options.url, prefix=options.prefix, allow_eviction=True) as client:
            client.get_lock(name).lock(wait=0).unlock()
    except FastlockError as error:
        return Finding("FAIL", "lock", str(error))
    return Finding("ok", "lock", "taken and released")


def _show(finding: Finding) -> bool:
    """Whether it is a failure."""
    print(f"  {finding.verdict:<4}  {finding.subject:<10}  {printable(finding.text)}", flush=True)
    return finding.verdict == "FAIL"


def main(options: argparse.Namespace) -> int:
    name = f"fastlock-doctor:{uuid.uuid4().hex}"
    try:
        endpoints = Masters(address_of(options.url)).endpoints
    except Unreachable as error:
        raise Failure(f"{str(error).rstrip('.')}; check --url or FASTLOCK_URL") from None
    failures = 0
    for endpoint in endpoints:
        print(printable(str(endpoint)))
        try:
            for finding in _examine(endpoint, options.prefix, name):
                failures += _show(finding)
        except Unreachable as error:
            failures += _show(Finding("FAIL", "reachable", str(error)))
    failures += _show(_trial(options, name))
    if failures:
        raise Failure(f"{failures} of the checks failed")
    return 0
