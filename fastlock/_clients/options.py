"""Checks a client's options, which come from its arguments and from its URL."""

import os
from collections.abc import Iterable
from typing import Any

from fastlock._base.types import NEVER_NS, Duration, Server
from fastlock._core import METRICS_MAX_GROUPS, checked_name, duration_ns, lease_ms
from fastlock._metrics.files import GROUP_NAME_BYTES
from fastlock._metrics.snapshot import DEFAULT_GROUP
from fastlock._topology.address import Address
from fastlock._topology.address_parser import address_of, options_in
from fastlock._topology.settings import IDENTITY_BYTES, Settings

MIN_WATCHDOG_LEASE_S = 0.1
MAX_REPLICAS = 100


def settings_of(server: Server | None, **arguments: Any) -> Settings:
    """An argument wins over the URL, unless it is None."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return _checked(address_of(server), **options_in(server) | given)


def _checked(
    address: Address,
    *,
    watchdog_lease: Duration = 30,
    max_hold: Duration | None = None,
    timeout: Duration = 3,
    retry_interval: Duration = 0.1,
    prefix: str = "",
    replicas: Any = "auto",
    cluster_node_timeout: Duration | None = None,
    allow_eviction: bool = False,
    broadcast: bool = True,
    metric_groups: Iterable[str] = (),
) -> Settings:
    if replicas != "auto" and (type(replicas) is not int or not 0 <= replicas <= MAX_REPLICAS):
        raise ValueError(
            f'replicas must be "auto" or a number from 0 to {MAX_REPLICAS}, not {replicas!r}'
        )
    for name, flag in (("allow_eviction", allow_eviction), ("broadcast", broadcast)):
        if isinstance(flag, str):  # From the environment, where "false" would count as true.
            raise TypeError(f"{name} must be True or False, not the text {flag!r}")
    lease_ns = duration_ns(watchdog_lease, "watchdog_lease", False, MIN_WATCHDOG_LEASE_S)
    return Settings(
        identity=os.urandom(IDENTITY_BYTES),
        address=address,
        watchdog_lease_ms=lease_ns // 1_000_000,
        max_hold_ns=NEVER_NS if max_hold is None else duration_ns(max_hold, "max_hold", True),
        timeout_ns=duration_ns(timeout, "timeout", False, 0.001),
        retry_interval_ns=duration_ns(retry_interval, "retry_interval", False, 0.001),
        replicas=None if replicas == "auto" else replicas,
        cluster_node_timeout_ms=(
            None
            if cluster_node_timeout is None
            else lease_ms(cluster_node_timeout, "cluster_node_timeout")
        ),
        prefix=b"" if prefix == "" else checked_name(prefix, "prefix").encode(),
        allow_eviction=allow_eviction,
        broadcast=broadcast,
        metric_groups=_checked_groups(metric_groups),
        server_ids=set(),
    )


def _checked_groups(groups: Iterable[str]) -> tuple[str, ...]:
    if isinstance(groups, str):
        raise TypeError(f"metric_groups must be a list, such as [{groups!r}]")
    names = tuple(dict.fromkeys(checked_name(group, "a metric group") for group in groups))
    if len(names) >= METRICS_MAX_GROUPS:
        raise ValueError(f"a client may have {METRICS_MAX_GROUPS - 1} metric groups at most")
    if any(len(name.encode()) > GROUP_NAME_BYTES for name in names):
        raise ValueError(f"a metric group's name may have {GROUP_NAME_BYTES} bytes at most")
    return tuple(name for name in names if name != DEFAULT_GROUP)
