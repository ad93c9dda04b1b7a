"""Types and constants that several modules share."""

from datetime import timedelta
from typing import TypeAlias

import redis
import redis.asyncio

Duration: TypeAlias = float | timedelta
Server: TypeAlias = (
    str | redis.Redis | redis.RedisCluster | redis.asyncio.Redis | redis.asyncio.RedisCluster
)

MS = 1_000_000  # In nanoseconds.
SECOND = 1000 * MS
TRUSTED_NS_PER_MS = MS - MS // 100  # Of a span on another clock, which may run 1% faster.
NEVER_NS = 2**63 - 1
