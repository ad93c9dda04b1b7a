import pytest
from hypothesis import settings

from fastlock.testing.fixtures import fastlock_connect, fastlock_server

__all__ = ["fastlock_connect", "fastlock_server"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def server(fastlock_server):
    return fastlock_server


@pytest.fixture
def admin(server):
    """A redis-py client, for looking at the server and tampering with it."""
    with server.redis() as connection:
        yield connection


@pytest.fixture
def connect(fastlock_connect):
    """Makes blocking clients, and closes them after the test."""
    return fastlock_connect


@pytest.fixture
def client(server, connect):
    return connect(server.url)


@pytest.fixture
def rival(server, connect):
    """A second client, which stands for another process."""
    return connect(server.url)
