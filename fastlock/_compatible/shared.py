"""One client for each server and set of options, for the integrations."""

import codecs
from collections import deque
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from redis import CredentialProvider, UsernamePasswordCredentialProvider

from fastlock._clients.base import BaseClient
from fastlock._clients.blocking import Client
from fastlock._compatible.overrides import (
    PLACE_SETTINGS,
    WatchedRoute,
    holder_of,
    peculiarity_of,
    settings_in,
)
from fastlock._core import Close, Operation, Session, Steps, run_blocking
from fastlock._kinds.plans import run_all
from fastlock._topology.address import Address, Endpoint
from fastlock._topology.address_parser import address_of
from fastlock._topology.private_api import library_of
from fastlock._topology.settings import Settings
from fastlock.asyncio import Client as AsyncClient

MAX_IDLE_CLIENTS = 64  # Beyond these, a client lasts only while a lock or a hold refers to it.


class PeculiarClient(ValueError):
    """The engine would not do what this client of redis-py or valkey-py does."""


class Login(CredentialProvider):
    """The log-in of the pools that share an engine. Once a password has been rotated, new locks get
    another engine; this lets the old one reconnect for the locks that it holds."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._place = [settings.get(name) for name in PLACE_SETTINGS]
        self._first = self._credentials_in(settings)
        self.holders: WeakValueDictionary[int, Any] = WeakValueDictionary()

    @staticmethod
    def _credentials_in(settings: Mapping[str, Any]) -> Any:
        username, password = settings.get("username"), settings.get("password")
        return (username, password) if username else (password,)

    def get_credentials(self) -> Any:
        """The original ones while any pool still has them, so that no pool can harm another."""
        holders = filter(None, (reference() for reference in self.holders.valuerefs()))
        present = [
            self._credentials_in(settings)
            for settings in map(settings_in, holders)
            if settings.get("password") and list(map(settings.get, PLACE_SETTINGS)) == self._place
        ]
        return present[-1] if present and self._first not in present else self._first

    def __reduce__(self) -> tuple[Any, ...]:
        """The pools stay behind, so it arrives as the log-in of this moment."""
        return UsernamePasswordCredentialProvider, (None, *self.get_credentials())[-2:]

    def put_in(self, address: Address) -> Address:
        settings = dict(address.seeds[0].settings)
        if not settings.pop("password", None) or "credential_provider" in settings:
            return address
        settings.pop("username", None)
        settings["credential_provider"] = self
        return address._replace(seeds=tuple(replace(s, settings=settings) for s in address.seeds))


class KnownRoute(WatchedRoute):
    """Making one raises PeculiarClient unless the engine can connect as that client does."""

    def __init__(self, server: Any) -> None:
        if peculiarity := peculiarity_of(server):
            raise PeculiarClient(peculiarity)
        super().__init__(server)
        try:
            # A set remembers its hash, which a tuple would work out at every look-up.
            self.identity = frozenset([frozen(address_of(server))])
        except ValueError as error:
            raise PeculiarClient(str(error)) from None
        self.library = next(filter(None, map(library_of, type(server).__mro__)))
        self.encoding = codecs.lookup(server.get_encoder().encoding).name
        holder = holder_of(server)
        self.login = _logins.setdefault(self.identity, Login(settings_in(holder)))
        self.login.holders[id(holder)] = holder


class _Shared(BaseClient[Any, Any, Any]):
    _is_shared = True

    def __init__(self, server: Any, login: Login, **options: Any) -> None:
        self._login: Login | None = login
        super().__init__(server, **options)

    def _point_at(self, settings: Settings, session: Session | None) -> Session | None:
        login, self._login = self._login, None  # A later address is that of a test's server.
        if login is not None:
            settings = settings._replace(address=login.put_in(settings.address))
        return super()._point_at(settings, session)


class SharedClient(_Shared, Client):
    def close(self, *, release: bool = False) -> None:
        _forget(self)
        super().close(release=release)


class SharedAsyncClient(_Shared, AsyncClient):
    def close(self, *, release: bool = False) -> Operation[None]:
        _forget(self)
        return super().close(release=release)


ClientT = TypeVar("ClientT", SharedClient, SharedAsyncClient)

_clients: WeakValueDictionary[object, Any] = WeakValueDictionary()
_newest: deque[BaseClient[Any, Any, Any]] = deque(maxlen=MAX_IDLE_CLIENTS)
_routes: WeakKeyDictionary[object, KnownRoute] = WeakKeyDictionary()  # By pool.
_latest_route: KnownRoute | None = None
_logins: WeakValueDictionary[Hashable, Login] = WeakValueDictionary()  # By identity.


def frozen(value: Any) -> Hashable:
    if isinstance(value, Mapping):
        return frozenset((name, frozen(member)) for name, member in value.items())
    if isinstance(value, list | tuple | set):
        return tuple(map(frozen, value))
    if isinstance(value, Endpoint):  # These are equal whoever logs in.
        return str(value), value.encrypted, frozen(value.settings)
    return value if isinstance(value, Hashable) else id(value)


def route_of(server: Any) -> KnownRoute:
    """For a client of redis-py or valkey-py, as it is now. Raises PeculiarClient."""
    global _latest_route
    if (route := _latest_route) is not None and route.serves(server):
        return route
    holder = holder_of(server)
    route = None if holder is None else _routes.get(holder)
    if route is None or not route.serves(server):
        route = _routes[holder] = KnownRoute(server)
    _latest_route = route
    return route


def shared_client(
    interface: type[ClientT], server: Any, route: KnownRoute, options: Mapping[str, Any]
) -> ClientT:
    key = (interface, route.identity, frozen(options) if options else None)
    client: ClientT | None = _clients.get(key)
    if client is None:
        client = _clients.setdefault(key, interface(server, route.login, **options))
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
