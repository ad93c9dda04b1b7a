"""Where a client was pointed, read from a URL or a redis-py client. No I/O."""

import os
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
import redis.asyncio
from redis.connection import parse_url

from fastlock._types import Server

DEFAULT_URL = "redis://localhost:6379/0"
SENTINEL_PORT = 26379
URL_FORMS = (
    "redis://[[user]:password@]host[:port][/db], rediss://... for TLS, unix:///path or "
    "redis+sentinel://host:port,host:port/service"
)

# What is taken from a user's settings, besides ssl_*. Timeouts, retries and protocol are ours.
COPIED_SETTINGS = {"db", "username", "password", "credential_provider"}


@dataclass(frozen=True)
class Endpoint:
    """One server and how to log in to it."""

    host: str
    port: int
    path: str | None
    encrypted: bool
    settings: Mapping[str, Any] = field(repr=False, compare=False)

    def at(self, host: str, port: int) -> "Endpoint":
        """The same log-in at another node. An empty host means this one's."""
        return replace(self, host=host or self.host, port=port, path=None)

    def __str__(self) -> str:
        return self.path or f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Address:
    seeds: tuple[Endpoint, ...]  # With Sentinel, only the log-in of the first matters.
    sentinels: tuple[Endpoint, ...] = ()
    service: str = ""
    remap: Callable[[tuple[str, int]], tuple[str, int]] | None = None

    def __str__(self) -> str:
        if self.sentinels:
            return f"{','.join(map(str, self.sentinels))}/{self.service}"
        return str(self.seeds[0])


def address_of(server: Server | None) -> Address:
    if server is None:
        server = os.environ.get("FASTLOCK_URL") or DEFAULT_URL
    if isinstance(server, str):
        return _from_url(server.strip())
    if isinstance(server, redis.RedisCluster | redis.asyncio.RedisCluster):
        manager: Any = server.nodes_manager
        login = _endpoint(manager.connection_kwargs)
        seeds = tuple(login.at(node.host, node.port) for node in manager.startup_nodes.values())
        return Address(seeds, remap=manager.address_remap)
    if not isinstance(server, redis.Redis | redis.asyncio.Redis):
        raise TypeError(
            f"server must be a URL or a redis-py client, not {type(server).__name__}; "
            "from a Sentinel, pass master_for(service)"
        )
    pool: Any = server.connection_pool
    if not hasattr(pool, "sentinel_manager"):
        return Address((_endpoint_of_pool(pool),))
    if not pool.is_master:
        raise ValueError("locks live on the master: pass master_for(service), not slave_for")
    sentinels = (_endpoint_of_pool(one.connection_pool) for one in pool.sentinel_manager.sentinels)
    return Address((_endpoint_of_pool(pool),), tuple(sentinels), pool.service_name)


def _endpoint_of_pool(pool: Any) -> Endpoint:
    return _endpoint({**pool.connection_kwargs, "connection_class": pool.connection_class})


def _endpoint(given: Mapping[str, Any]) -> Endpoint:
    encrypted = bool(given.get("ssl")) or issubclass(
        given.get("connection_class", object), redis.SSLConnection | redis.asyncio.SSLConnection
    )
    settings = {
        name: value
        for name, value in given.items()
        if value is not None and (name in COPIED_SETTINGS or (encrypted and name[:4] == "ssl_"))
    }
    if encrypted:
        verifies = settings.get("ssl_cert_reqs") not in ("none", ssl.CERT_NONE)
        settings["ssl_check_hostname"] = verifies and settings.get("ssl_check_hostname", True)
    host, port = given.get("host", "localhost"), int(given.get("port", 6379))
    return Endpoint(host, port, given.get("path"), encrypted, settings)


def _from_url(url: str) -> Address:
    try:
        if urlsplit(url).scheme in ("redis+sentinel", "rediss+sentinel"):
            return _from_sentinel_url(url)
        return Address((_endpoint(_parse(url)),))
    except ValueError:
        pass  # Its text, and so a traceback that chained it, could quote the password.
    raise ValueError(
        f"the Redis URL is not valid: write {URL_FORMS}, with any / ? # @ in a password "
        "percent-encoded"
    )


def _parse(url: str) -> dict[str, Any]:
    given: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    parts = urlsplit(url)
    # redis-py passes over both of these, and would lock on another server or database.
    if parts.scheme != "unix" and (
        "@" in parts.path + parts.fragment + parts.query.partition("=")[0]
        or (parts.path.strip("/") and "db" not in given)
    ):
        raise ValueError
    return given


def _from_sentinel_url(url: str) -> Address:
    parts = urlsplit(url)
    scheme = parts.scheme.removesuffix("+sentinel")
    login, _, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service or "@" in parts.path:
        raise ValueError
    given = _parse(f"{scheme}://{login}@master/{database}?{parts.query}")
    sentinel_login = {
        **given,
        "db": 0,
        "username": given.get("sentinel_username"),
        "password": given.get("sentinel_password"),
    }
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinels = tuple(
        _endpoint(sentinel_login).at(place.hostname or "", place.port or SENTINEL_PORT)
        for place in places
    )
    return Address((_endpoint(given),), sentinels, unquote(service))
