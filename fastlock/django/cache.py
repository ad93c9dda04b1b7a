"""Django's own Redis cache, with a `lock`. Its BACKEND is fastlock.django.cache.RedisCache."""

from typing import Any

from django.core.cache.backends import redis

from fastlock.django._caches import LockingCache


class RedisCache(LockingCache, redis.RedisCache):  # type: ignore[misc]
    def _lock_key(self, key: Any, version: int | None) -> Any:
        return self.make_key(key, version)
