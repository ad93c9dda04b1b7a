"""Help for testing code that takes locks."""

from fastlock.testing._server import RedisServer

__all__ = ["RedisServer"]
