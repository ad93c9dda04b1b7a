"""Reads a cache's server and key prefix, and makes its `lock`."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from django.core.cache.backends.redis import RedisCache
from django.core.exceptions import ImproperlyConfigured

from fastlock._topology.private_api import client_of_django_cache
from fastlock.compat import Lock

# Keys of the sorts that a KEY_FUNCTION is apt to hash, shorten or clean.
_SAMPLE_KEYS = ("a:1", "Order {7}: \u00e9\n" * 30)

_servers: WeakKeyDictionary[object, Any] = WeakKeyDictionary()


def options_of(params: Mapping[str, Any]) -> Mapping[str, Any]:
    options: Mapping[str, Any] = params.get("FASTLOCK", {})
    if "prefix" in options:
        raise ImproperlyConfigured("FASTLOCK takes no prefix: locks get the cache's KEY_PREFIX")
    return options


def prefix_of(cache: Any) -> str:
    """Worked out at each call, since a KEY_FUNCTION may depend on the present tenant."""
    prefix = str(cache.make_key(_SAMPLE_KEYS[0])).removesuffix(_SAMPLE_KEYS[0])
    if any(str(cache.make_key(key)) != prefix + key for key in _SAMPLE_KEYS):
        raise ImproperlyConfigured(
            "this cache's KEY_FUNCTION does more than put a prefix before a key, so a client's "
            "locks would not exclude the cache's: use cache.lock, or a cache with the default keys"
        )
    return prefix


def server_of(cache: Any, key: str | None = None) -> Any:
    """The redis-py client to which the cache writes."""
    if isinstance(cache, RedisCache):
        if cache not in _servers:
            _servers[cache] = client_of_django_cache(cache)
        return _servers[cache]
    client = getattr(cache, "client", None)
    if hasattr(client, "get_server") and key is None:
        raise ImproperlyConfigured("a sharded cache has no one server: use cache.lock")
    if client is None or not hasattr(client, "get_client"):
        raise ImproperlyConfigured(
            f"fastlock needs django-redis or Django's Redis cache, not {type(cache).__name__}"
        )
    return (
        client.get_server(key) if hasattr(client, "get_server") else client.get_client(write=True)
    )


class LockingCache:
    """Goes before a cache backend among the bases."""

    def __init__(self, server: Any, params: Mapping[str, Any]) -> None:
        super().__init__(server, params)  # type: ignore[call-arg]
        options = options_of(params)
        self._lock_class = Lock.with_options(**options) if options else Lock

    def _lock_key(self, key: Any, version: int | None) -> Any:
        raise NotImplementedError

    def lock(
        self,
        key: Any,
        version: int | None = None,
        timeout: float | None = None,
        sleep: float = 0.1,
        blocking: bool = True,
        blocking_timeout: float | None = None,
        client: Any = None,
        thread_local: bool = True,
    ) -> Lock:
        """Takes the arguments of django-redis's, and locks the same key."""
        key = self._lock_key(key, version)
        server = server_of(self, key) if client is None else client
        return self._lock_class(
            server, key, timeout, sleep, blocking, blocking_timeout, thread_local
        )
