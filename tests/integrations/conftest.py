import pytest

import fastlock.compat


@pytest.fixture(autouse=True)
def _close_shared_clients(fastlock_server):
    yield
    fastlock.compat.close()
