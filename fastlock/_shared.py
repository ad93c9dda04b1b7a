"""One client for each server and set of options, for the integrations."""

from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from fastlock._blocking import Client
from fastlock._client import BaseClient
from fastlock._core import Close, Operation, Steps, run_blocking
from fastlock._kinds.plans import run_all
from fastlock._topology.address import Endpoint
from fastlock._topology.address_parser import address_of
from fastlock.asyncio import Client as AsyncClient

MAX_IDLE_CLIENTS = 64  # Beyond these, a client lasts only while a lock or a hold refers to it.


class SharedClient(Client):
    _is_shared = True

    def close(self, *, release: bool = False) -> None:
        _forget(self)
        super().close(release=release)


class SharedAsyncClient(AsyncClient):
    _is_shared = True

    def close(self, *, release: bool = False) -> Operation[None]:
        _forget(self)
        return super().close(release=release)


ClientT = TypeVar("ClientT", SharedClient, SharedAsyncClient)

_clients: WeakValueDictionary[object, Any] = WeakValueDictionary()
_newest: deque[BaseClient[Any, Any, Any]] = deque(maxlen=MAX_IDLE_CLIENTS)
_identities: WeakKeyDictionary[object, Hashable] = WeakKeyDictionary()  # By pool.


def frozen(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((name, frozen(member)) for name, member in value.items())
    if isinstance(value, list | tuple | set):
        return tuple(map(frozen, value))
    if isinstance(value, Endpoint):  # These are equal whoever logs in.
        return str(value), value.encrypted, frozen(value.settings)
    return value if isinstance(value, Hashable) else id(value)


def shared_client(interface: type[ClientT], server: Any, options: Mapping[str, Any]) -> ClientT:
    """`server` is a client of redis-py or valkey-py."""
    pool = getattr(server, "connection_pool", server)
    if (identity := _identities.get(pool)) is None:
        # A set remembers its hash, which a tuple would work out at every look-up.
        identity = _identities[pool] = frozenset([frozen(address_of(server))])
    key = (interface, identity, frozen(options) if options else None)
    client: ClientT | None = _clients.get(key)
    if client is None:
        client = _clients.setdefault(key, interface(server, **options))
        _clients[id(client)] = client  # That is not atomic, and `close` must find a race's loser.
        _newest.append(client)
    return client


def _forget(client: object) -> None:
    """Whoever asks next gets a new one."""
    for reference in _clients.valuerefs():  # A copy, so other threads may add to it meanwhile.
        if reference() is client:
            _clients.pop(reference.key, None)


def close(*, release: bool = False) -> None:
    """Close the clients that the integrations have made. Later locks get new ones."""
    clients = set()
    with suppress(KeyError):
        while True:
            clients.add(_clients.popitem()[1])
    _newest.clear()
    run_blocking(Steps(run_all([Close(client, release) for client in clients])))
