"""Every use of a private or undocumented interface of redis-py, Django, `ssl` and gevent.

Each goes through `_require`, so that a library which has changed is named with its version,
instead of a setting being ignored or a connection failing without a reason.
"""

import _socket
import inspect
import socket
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import redis
import redis.crc

from fastlock._errors import IncompatibleLibrary
from fastlock._topology.address import Remap


def _version_of(library: str) -> str:
    if library == "Python":
        return sys.version.split()[0]
    return str(sys.modules[library.removesuffix("-py").lower()].__version__)


def _require(owner: object, name: str, library: str = "redis-py") -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        interface = f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
        raise IncompatibleLibrary(library, _version_of(library), interface) from None


def parse_url(url: str) -> dict[str, Any]:
    return dict(_require(redis.connection, "parse_url")(url))


@cache
def names_in_urls() -> frozenset[str]:
    """Those that redis-py takes from a URL's query."""
    connections = (*redis.SSLConnection.__mro__[:-1], redis.UnixDomainSocketConnection)
    takers: tuple[Any, ...] = (
        *connections,
        redis.BlockingConnectionPool,
        redis.Redis,
        redis.RedisCluster,
    )
    names = {name for one in takers for name in inspect.signature(one.__init__).parameters}
    parsed = _require(redis.connection, "URL_QUERY_ARGUMENT_PARSERS")
    return frozenset(names - {"self", "args", "kwargs", "connection_kwargs"} | parsed.keys())


def key_slot(key: bytes) -> int:
    return int(_require(redis.crc, "key_slot")(key))


# Reading a user's client.


def library_of(code: object) -> str | None:
    """Which of redis-py and its fork valkey-py a class or function is from, by its package."""
    package = str(getattr(code, "__module__", "")).partition(".")[0]
    return package if package in ("redis", "valkey") else None


def is_a(given: type, *names: str) -> bool:
    """Whether it derives from a class of either library, blocking or asyncio, with such a name."""
    return any(library_of(one) and one.__name__ in names for one in given.__mro__)


class PoolSetup(NamedTuple):
    settings: Mapping[str, Any]  # The arguments of its connections.
    pool_class: type


class ClusterSetup(NamedTuple):
    pool: PoolSetup
    seeds: list[tuple[str, int]]
    remap: Remap | None


class SentinelSetup(NamedTuple):
    sentinels: list[PoolSetup]
    service: str
    is_master: bool
    forced_master_host: str | None
    min_other_sentinels: int


def pool_of(client_or_pool: object) -> object:
    if is_a(type(client_or_pool), "ConnectionPool"):
        return client_or_pool
    return _require(client_or_pool, "connection_pool")


def pool_setup(pool: object) -> PoolSetup:
    settings = dict(_require(pool, "connection_kwargs"))
    settings["connection_class"] = _require(pool, "connection_class")
    return PoolSetup(settings, type(pool))


def connection_maker(pool_class: type) -> object:
    """The method that a pool overrides to make connections in its own way."""
    return _require(pool_class, "make_connection")


def cluster_setup(client: object) -> ClusterSetup:
    manager = _require(client, "nodes_manager")
    pool_class, connect = redis.ConnectionPool, None
    if hasattr(client, "__enter__"):  # The asyncio one takes neither from its user.
        pool_class = _require(manager, "connection_pool_class")
        connect = _require(client, "user_on_connect_func")
    # The client puts a function of its own there, which calls the user's and picks replicas.
    settings = {**_require(manager, "connection_kwargs"), "redis_connect_func": connect}
    settings.pop("valkey_connect_func", None)
    # An asyncio one stores its default as if it were given, and in older versions that is False.
    stock: Any = next(one for one in type(client).__mro__ if library_of(one))
    keepalive = inspect.signature(stock.__init__).parameters.get("socket_keepalive")
    if keepalive and keepalive.default is False and not settings.get("socket_keepalive"):
        settings.pop("socket_keepalive", None)
    nodes = _require(manager, "startup_nodes").values()
    return ClusterSetup(
        PoolSetup(settings, pool_class),
        [(_require(node, "host"), _require(node, "port")) for node in nodes],
        _require(manager, "address_remap"),
    )


def sentinel_setup(pool: object) -> SentinelSetup | None:
    """None if the pool did not come from a Sentinel."""
    if not (is_a(type(pool), "SentinelConnectionPool") or hasattr(pool, "sentinel_manager")):
        return None
    manager = _require(pool, "sentinel_manager")
    forced_master_host = getattr(manager, "_force_master_ip", None)
    if "force_master_ip" in inspect.signature(type(manager)).parameters:  # Not in redis-py 5.
        forced_master_host = _require(manager, "_force_master_ip")
    return SentinelSetup(
        sentinels=[pool_setup(pool_of(one)) for one in _require(manager, "sentinels")],
        service=_require(pool, "service_name"),
        is_master=_require(pool, "is_master"),
        forced_master_host=forced_master_host,
        min_other_sentinels=_require(manager, "min_other_sentinels"),
    )


def client_of_django_cache(backend: object) -> Any:
    """The redis-py client to which Django's own Redis cache writes."""
    return _require(_require(backend, "_cache", "Django"), "get_client", "Django")(write=True)


# Making a connection, and taking its socket.

# These turn off CLIENT SETINFO, at which some proxies hang up. redis-py 7 renamed them.
NO_GREETING: Mapping[str, Any] = (
    {"driver_info": None}
    if "driver_info"
    in inspect.signature(_require(redis.connection, "AbstractConnection")).parameters
    else {"lib_name": None, "lib_version": None}
)


class _ToAddress(redis.Connection):
    """Connects to `address`, while `host` is the name that the certificate must have."""

    address: str
    host: str

    def _connect(self) -> Any:
        name, self.host = self.host, self.address
        try:
            return super()._connect()  # type: ignore[no-untyped-call]
        finally:
            self.host = name


class TlsConnection(redis.SSLConnection, _ToAddress):
    """SSLConnection._connect gets its socket from _ToAddress._connect, and then wraps it."""

    def __init__(self, address: str, **settings: Any) -> None:
        super().__init__(**settings)
        # Without it the override would never run, and the connection would go to `host`.
        _require(redis.Connection, "_connect")
        self.address = address


class TlsSocket:
    """What the engine needs of a TLS socket, usable from any thread.

    gevent's wrapper is not: even closing it needs the hub of the thread that made it. So this
    keeps the C-level objects under the wrapper.
    """

    def __init__(self, connected: socket.socket) -> None:
        is_gevents = any(one.__module__.startswith("gevent.") for one in type(connected).__mro__)
        channel = _require(connected, "_sslobj", "gevent" if is_gevents else "Python")
        self.channel = channel
        self.read: Callable[[int, memoryview], int] = _require(channel, "read", "Python")
        self.write: Callable[[memoryview], int] = _require(channel, "write", "Python")
        self._socket = _require(connected, "_sock", "gevent") if is_gevents else connected
        # The C method, since the engine closes it where a signal handler's exception would be lost.
        self.close: Callable[[], None] = partial(_socket.socket.close, self._socket)

    def fileno(self) -> int:
        return int(self._socket.fileno())


def socket_of(connection: object) -> socket.socket:
    """The socket of a redis-py connection that is connected."""
    connected: socket.socket = _require(connection, "_sock")
    return connected


def forget_socket(connection: Any) -> None:
    """From now on redis-py neither uses nor closes the connection's socket."""
    _require(connection, "_sock")
    connection._sock = None
