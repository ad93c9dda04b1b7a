from contextlib import ExitStack

import pytest
from hypothesis import settings

import fastlock
from fastlock.testing import RedisServer

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def server():
    with RedisServer() as started:
        yield started


@pytest.fixture
def admin(server):
    """A redis-py client, for looking at the server and tampering with it."""
    with server.redis() as connection:
        yield connection


@pytest.fixture
def connect():
    """Makes blocking clients, and closes them after the test."""
    with ExitStack() as stack:
        yield lambda url, **options: stack.enter_context(fastlock.Client(url, **options))


@pytest.fixture
def client(server, connect):
    return connect(server.url)


@pytest.fixture
def rival(server, connect):
    """A second client, which stands for another process."""
    return connect(server.url)
