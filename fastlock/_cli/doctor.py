"""Check that a server is fit for locks, and say what to change."""

import argparse
import re
import statistics
import time
import uuid
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fastlock._cli.common import Failure, add_eviction_option, add_lease_option, glob_escaped
from fastlock._cli.rights import missing_rights
from fastlock._clients.blocking import Client
from fastlock._clients.options import settings_of
from fastlock._core import calls_openssl_directly
from fastlock._errors import FastlockError, UnsafeServer, printable
from fastlock._topology import cluster, sentinel
from fastlock._topology.acknowledgements import count_acknowledgements
from fastlock._topology.address import Address, Endpoint
from fastlock._topology.dial import TIMEOUT_S, DirectConnection
from fastlock._topology.errors import CommandDenied, ServerError
from fastlock._topology.handshake import Handshake, shake_hands
from fastlock._topology.masters import Masters
from fastlock._topology.server_info import ServerInfo
from fastlock._topology.settings import Settings

OLDEST_VERSION = (6, 2)
ROUND_TRIPS = 21
SLOW_ROUND_TRIP_S = 0.005
WAIT_TIMEOUT_S = 1


class Finding(NamedTuple):
    verdict: Literal["ok", "warn", "FAIL"]
    subject: str
    text: str


def describe(parser: argparse.ArgumentParser) -> None:
    add_lease_option(parser, "the clients' watchdog_lease, which a failover must fit into")
    add_eviction_option(parser)


def _version(info: dict[str, str]) -> Finding:
    product = "Valkey" if "valkey_version" in info else "Redis"
    version = info.get(f"{product.lower()}_version", "0")
    if tuple(map(int, re.findall(r"[0-9]+", version))) < OLDEST_VERSION:
        return Finding("FAIL", "version", f"{product} {version}: upgrade to 6.2 or later")
    return Finding("ok", "version", f"{product} {version}")


def _eviction(info: ServerInfo, is_allowed: bool) -> Finding:
    if info.eviction == "possible":
        advice = "set maxmemory-policy to noeviction, or give locks a server of their own"
        text = f"{info['maxmemory_policy']} may evict held locks: {advice}"
        return Finding("warn" if is_allowed else "FAIL", "eviction", text)
    if info.eviction == "unknown":
        advice = "see for yourself that maxmemory-policy is noeviction"
        return Finding("warn", "eviction", f"unknown, since the server hides it: {advice}")
    return Finding("ok", "eviction", "keys are never evicted")


def _replicas(connection: DirectConnection, info: ServerInfo, settings: Settings) -> Finding:
    """Tries WAIT, since INFO shows neither that there is one nor that a replica acknowledges."""
    wanted, online = settings.replicas, sum(replica.online for replica in info.replicas)
    try:
        awaited = max(online, wanted or 0)
        count = count_acknowledgements(connection, settings.prefix, awaited, WAIT_TIMEOUT_S)
    except CommandDenied:
        if wanted:
            text = f"WAIT is refused, so replicas={wanted} cannot be met: leave that option out"
            return Finding("FAIL", "replicas", text)
        text = "WAIT is refused, so no lock waits for a replica, and a failover can lose one"
        return Finding("warn", "replicas", f"{text}: use fenced=True where that would do harm")
    state = f"{online} online" if count >= online else f"{online} listed and {count} acknowledging"
    if wanted is not None and wanted > count:
        advice = "add replicas, or leave that option out"
        return Finding("FAIL", "replicas", f"{state}, but replicas={wanted}: {advice}")
    if not info:
        return Finding("warn", "replicas", "unknown, since INFO is refused")
    if wanted is not None and wanted < count:
        text = f"{state}, but with replicas={wanted} a failover can lose a lock"
        return Finding("warn", "replicas", text)
    if count < online:
        text = f"{state}, and a failover to one that does not can lose a lock"
        return Finding("warn", "replicas", f"{text}: see that they exist and keep up")
    if online:
        return Finding("ok", "replicas", f"{online} online, and each lock waits for all of them")
    if attached := len(info.replicas):
        return Finding("warn", "replicas", f"none of {attached} is online: let them finish syncing")
    advice = "add a replica, or use fenced=True where that would do harm"
    return Finding("warn", "replicas", f"none, so a crash of this server frees its locks: {advice}")


def _behind_proxy(info: ServerInfo, settings: Settings) -> Iterator[Finding]:
    """A proxy's INFO speaks for one of its servers at most, so it can show only what is wrong."""
    yield _eviction(info if info.eviction == "possible" else ServerInfo(), settings.allow_eviction)
    text = "a proxy has no WAIT, so no lock waits for a replica, and a failover can lose one"
    yield Finding("FAIL" if settings.replicas else "warn", "replicas", text)
    text = "if the proxy sends a name to another server, as when one is down, its lock is lost"
    yield Finding("warn", "proxy", f"{text}: turn such ejection off, or use the servers' own URL")


def _failover(advice: str | None) -> Finding:
    if advice:
        return Finding("warn", "failover", advice)
    return Finding("ok", "failover", "quick enough for held locks to outlast it")


def _sentinel_failover(address: Address, watchdog_lease_ms: int) -> Finding:
    try:
        opinions = sentinel.Sentinels(address, TIMEOUT_S).opinions()
    except CommandDenied as error:
        return Finding("warn", "failover", f"unknown: {error}")
    down_after_ms = max((opinion.down_after_ms for opinion in opinions), default=0)
    return _failover(sentinel.failover_advice(down_after_ms, watchdog_lease_ms))


def _batching(handshake: Handshake, prefix: bytes) -> Finding:
    if handshake.prove_one_server(prefix):
        return Finding("ok", "batching", "no sign of a sharding proxy, so names share calls")
    effects = "each name has its own call, waiters do not queue, and guarded commands are refused"
    return Finding("warn", "batching", f"this may be a sharding proxy, so {effects}")


def _round_trip(connection: DirectConnection) -> Finding:
    times = []
    for _ in range(ROUND_TRIPS):
        started = time.perf_counter()
        connection.pipeline([("PING",)])  # A refusal takes a round trip too.
        times.append(time.perf_counter() - started)
    median_s = statistics.median(times)
    text = f"{median_s * 1000:.2f} ms"
    if median_s > SLOW_ROUND_TRIP_S:
        limit = f"which limits one name to about {1 / median_s:.0f} holds a second"
        return Finding("warn", "round trip", f"{text}, {limit}: move the server closer")
    return Finding("ok", "round trip", text)


def _tls() -> Finding:
    if calls_openssl_directly():
        return Finding("ok", "TLS", "OpenSSL is called directly, so renewal needs no GIL")
    text = "this Python has OpenSSL built in, so TLS goes through its ssl module"
    return Finding("warn", "TLS", f"{text}, and renewal waits for any code that keeps the GIL")


def _examine(endpoint: Endpoint, settings: Settings, name: str) -> Iterator[Finding]:
    handshake = shake_hands(endpoint, TIMEOUT_S, "fastlock-doctor")
    info, prefix = handshake.info, settings.prefix.decode()
    with handshake.connection as connection:
        yield Finding("ok", "reachable", "connected and logged in")
        yield _round_trip(connection)
        info.require_supported(endpoint)
        if info:
            yield _version(info)
        if handshake.is_proxy:
            yield from _behind_proxy(info, settings)
            yield _batching(handshake, settings.prefix)
            return  # It has no users, and takes few commands outside scripts.
        yield _eviction(info, settings.allow_eviction)
        yield _replicas(connection, info, settings)
        if not handshake.is_cluster_node:
            if not settings.address.sentinels:  # They name real servers.
                yield _batching(handshake, settings.prefix)
        elif info.replicas:
            stated_ms, lease_ms = settings.cluster_node_timeout_ms, settings.watchdog_lease_ms
            yield _failover(cluster.failover_advice(connection, stated_ms, lease_ms))
        key, key_rule = (prefix + name).encode(), f"~{glob_escaped(prefix)}*"
        gaps = list(missing_rights(connection, key, key_rule, handshake.is_cluster_node))
    for need, remedy in gaps:
        advice = f"{need.consequence}: {remedy}"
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
    settings = settings_of(
        options.url,
        prefix=options.prefix,
        watchdog_lease=options.watchdog_lease,
        allow_eviction=options.allow_eviction,
    )
    address = settings.address
    try:
        endpoints = Masters(address).endpoints
    except ServerError as error:
        raise Failure(f"{str(error).rstrip('.')}; check --url or FASTLOCK_URL") from None
    failures = 0
    for endpoint in endpoints:
        print(printable(str(endpoint)))
        try:
            for finding in _examine(endpoint, settings, name):
                failures += _show(finding)
        except ServerError as error:
            failures += _show(Finding("FAIL", "reachable", str(error)))
        except UnsafeServer as error:
            failures += _show(Finding("FAIL", "version", str(error)))
    if address.seeds[0].encrypted:
        _show(_tls())
    if address.sentinels:
        _show(_sentinel_failover(address, settings.watchdog_lease_ms))
    failures += _show(_trial(options, name))
    if failures:
        raise Failure(f"{failures} of the checks failed")
    return 0
