import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as started:
        yield started
