"""Direct connections to the masters behind an address, for what is not locking."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from fastlock._address import Address, Endpoint
from fastlock._cluster import ClusterMap
from fastlock._dial import Dialled, Refused, Rejected
from fastlock._sentinel import Sentinels

TIMEOUT_S = 5

Command: TypeAlias = Sequence[str | bytes | int]


class Connection(Dialled):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint, TIMEOUT_S)

    def ask_all(self, commands: Sequence[Command]) -> list[Any]:
        """The replies, in one round trip. An error reply is returned as a ResponseError."""
        try:
            if commands:
                self._connection.send_packed_command(self._connection.pack_commands(commands))
            return [self._read_reply() for _ in commands]
        except (redis.RedisError, OSError) as error:
            raise self._explain(error, Refused) from None

    def _read_reply(self) -> Any:
        try:
            return self._connection.read_response()
        except redis.ResponseError as error:
            return error


class Masters:
    """One server is a cluster of one node."""

    def __init__(self, address: Address) -> None:
        first = Sentinels(address, TIMEOUT_S).master() if address.sentinels else address.seeds[0]
        self._spans = [(range(REDIS_CLUSTER_HASH_SLOTS), first)]
        cluster = ClusterMap(address, TIMEOUT_S)
        with Connection(first) as connection:
            try:
                routes = cluster.routes_from(connection)
            except Refused:
                _insist_on_lone_master(connection)
                return
        if not routes:
            raise Rejected(f"{first} is in a Cluster that has no slots assigned")
        self._spans = [(range(low, high + 1), cluster.endpoint(at)) for low, high, at in routes]

    @property
    def endpoints(self) -> list[Endpoint]:
        return list(dict.fromkeys(endpoint for _, endpoint in self._spans))

    def of(self, key: bytes) -> Endpoint:
        slot = key_slot(key)
        for slots, endpoint in self._spans:
            if slot in slots:
                return endpoint
        raise Rejected(f"no node of the Cluster serves slot {slot}")


def _insist_on_lone_master(connection: Connection) -> None:
    endpoint = connection.endpoint
    try:
        info = connection.info()
    except Refused:
        return
    if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
        raise Rejected(f"{endpoint} is a sentinel: write redis+sentinel://{endpoint}/SERVICE")
    if info.get("cluster_enabled") == "1":
        raise Rejected(f"{endpoint} will not list its Cluster: give the user +cluster|slots")
    if info.get("role") == "slave":
        raise Rejected(f"{endpoint} is a replica, and locks live on the master")


def tagged(prefix: bytes, key: bytes) -> bytes:
    """The name of a lock's helper key or channel: braces go round a key that has none."""
    return prefix + (key if b"{" in key else b"{" + key + b"}")
