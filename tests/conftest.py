import fcntl

import pytest
from hypothesis import settings

from fastlock.testing.fixtures import fastlock_connect, fastlock_server

__all__ = ["fastlock_connect", "fastlock_server"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def server(fastlock_server):
    return fastlock_server


def pytest_configure(config):
    config.addinivalue_line("markers", "alone: needs the machine, so other workers stand still")


@pytest.fixture(autouse=True)
def _share_the_machine(request, tmp_path_factory):
    common = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):  # Each xdist worker has a folder of the run's.
        common = common.parent
    with open(common / "turnstile", "w") as turnstile, open(common / "machine", "w") as machine:
        fcntl.flock(turnstile, fcntl.LOCK_EX)  # Or the shared holders would never all leave.
        alone = request.node.get_closest_marker("alone")
        fcntl.flock(machine, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(turnstile, fcntl.LOCK_UN)
        yield
        fcntl.flock(machine, fcntl.LOCK_UN)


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
