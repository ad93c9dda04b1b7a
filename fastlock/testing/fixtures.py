"""pytest fixtures. In conftest.py, write: pytest_plugins = ["fastlock.testing.fixtures"]"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

import fastlock
from fastlock._core import Close, run_blocking
from fastlock.testing._redirection import redirected
from fastlock.testing._server import RedisServer


@pytest.fixture
def fastlock_server() -> Iterator[RedisServer]:
    """An empty real server for this test alone.

    Meanwhile it serves the clients that were made earlier, as at import, or with no server named.
    """
    with RedisServer() as server, redirected(server.url, is_total=False):
        yield server


@pytest.fixture
def fastlock_url(fastlock_server: RedisServer, monkeypatch: pytest.MonkeyPatch) -> str:
    """The server's URL, which is also put in FASTLOCK_URL."""
    monkeypatch.setenv("FASTLOCK_URL", fastlock_server.url)
    return fastlock_server.url


@pytest.fixture
def fastlock_isolated(fastlock_server: RedisServer, fastlock_url: str) -> Iterator[RedisServer]:
    """The same server, which every client uses for this test, whatever it was given."""
    with redirected(fastlock_url, is_total=True):
        yield fastlock_server


@pytest.fixture
def fastlock_connect() -> Iterator[Callable[..., fastlock.Client]]:
    """Takes the arguments of `fastlock.Client`, and closes the clients after the test."""
    with ExitStack() as stack:

        def connect(*arguments: Any, **options: Any) -> fastlock.Client:
            return stack.enter_context(fastlock.Client(*arguments, **options))

        yield connect


@pytest.fixture
def fastlock_client(
    fastlock_server: RedisServer, fastlock_connect: Callable[..., fastlock.Client]
) -> fastlock.Client:
    """A blocking client of the server."""
    return fastlock_connect(fastlock_server.url)


@pytest.fixture
def fastlock_async_client(fastlock_server: RedisServer) -> Iterator[fastlock.asyncio.Client]:
    """An asyncio client of the server, for any event loop."""
    client = fastlock.asyncio.Client(fastlock_server.url)
    yield client
    run_blocking(Close(client))
