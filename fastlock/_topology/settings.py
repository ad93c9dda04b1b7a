"""A client's options, checked."""

from typing import NamedTuple

from fastlock._topology.address import Address

IDENTITY_BYTES = 16


class Settings(NamedTuple):
    identity: bytes  # Random. A client passes it to its copies, which share an engine by it.
    address: Address
    watchdog_lease_ms: int
    max_hold_ns: int
    timeout_ns: int
    retry_interval_ns: int
    replicas: int | None  # None: "auto".
    cluster_node_timeout_ms: int | None
    prefix: bytes
    allow_eviction: bool
    broadcast: bool
    metric_groups: tuple[str, ...]
    # Its address, and then each server that is met, so that a RedLock can tell two clients of one.
    server_ids: set[str]
