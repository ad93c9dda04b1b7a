"""django-redis's cache, with our `lock`. Its BACKEND is fastlock.django.django_redis.RedisCache."""

from typing import Any

from django_redis import cache

from fastlock.django._caches import LockingCache


class RedisCache(LockingCache, cache.RedisCache):  # type: ignore[misc]
    def _lock_key(self, key: Any, version: int | None) -> Any:
        return self.client.make_key(key, version=version)
