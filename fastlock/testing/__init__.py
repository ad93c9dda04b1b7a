"""Help for testing code that takes locks. Its pytest plugin is `fastlock.testing.fixtures`."""

from fastlock.testing._loss import lose
from fastlock.testing._server import RedisServer

__all__ = ["RedisServer", "lose"]
