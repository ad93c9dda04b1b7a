"""A library that has dropped a private interface is named, with its version."""

import inspect
import re
import ssl
import sys

import pytest
import redis
import redis.asyncio

import fastlock
from tests.support.cluster import Cluster
from tests.support.programs import program, run_program
from tests.support.tls import TlsServer

REDIS_PY = f"redis-py {redis.__version__}"


def names(interface, library):
    message = re.escape(f"{interface}, which {library} does not have")
    return pytest.raises(fastlock.FastlockError, match=message)


def hide(monkeypatch, owner, name):
    """As if it were renamed: the library still finds the attribute, and fastlock does not."""

    def get(self, wanted):
        if wanted == name and sys._getframe(1).f_globals["__name__"].startswith("fastlock"):
            raise AttributeError(wanted)
        return object.__getattribute__(self, wanted)

    monkeypatch.setattr(owner, "__getattribute__", get, raising=False)


@pytest.fixture(scope="module")
def tls_server():
    with TlsServer() as started:
        yield started


@pytest.mark.parametrize("module", [redis, redis.asyncio])
@pytest.mark.parametrize("name", ["sentinel_manager", "service_name", "_force_master_ip"])
def test_the_settings_of_a_sentinel_client(module, name, monkeypatch):
    sentinel = module.Sentinel([])
    given = sentinel.master_for("service")
    if name != "_force_master_ip":
        hide(monkeypatch, type(given.connection_pool), name)
    elif "force_master_ip" in inspect.signature(module.Sentinel).parameters:
        hide(monkeypatch, module.Sentinel, name)
    else:
        fastlock.Client(given).close()  # This redis-py has no such setting to lose.
        return
    with names(name, REDIS_PY):
        fastlock.Client(given)


def test_the_settings_of_a_cluster_client(monkeypatch):
    with Cluster() as cluster, cluster.redis() as given:
        hide(monkeypatch, redis.RedisCluster, "user_on_connect_func")
        with names("user_on_connect_func", REDIS_PY):
            fastlock.Client(given)


def test_the_socket_of_a_connection(client, monkeypatch):
    hide(monkeypatch, redis.Connection, "_sock")
    with names("Connection._sock", REDIS_PY):
        client.get_lock("job").lock()


def test_the_method_that_connects(tls_server, connect, monkeypatch):
    monkeypatch.delattr(redis.Connection, "_connect")
    monkeypatch.delattr(redis.connection.AbstractConnection, "_connect")
    with names("Connection._connect", REDIS_PY):
        connect(tls_server.url).get_lock("job").lock()


def test_the_object_under_a_tls_socket(tls_server, connect, monkeypatch):
    hide(monkeypatch, ssl.SSLSocket, "_sslobj")
    with names("SSLSocket._sslobj", f"Python {sys.version.split()[0]}"):
        connect(tls_server.url).get_lock("job").lock()


def test_the_socket_under_gevents_wrapper(tls_server):
    output = run_program(
        """
        from gevent import monkey; monkey.patch_all()
        import ssl, pytest, fastlock
        from tests.faults.test_changed_libraries import hide

        hide(pytest.MonkeyPatch(), ssl.SSLSocket, "_sock")
        try:
            fastlock.Client().get_lock("job").lock()
        except fastlock.Unavailable as error:
            print(error)
        """,
        tls_server.url,
    )
    assert re.search(r"SSLSocket._sock, which gevent \d\S+ does not have", output)


def test_gevents_hub_lookup(server):
    source = """
        import gevent, fastlock
        del gevent._hub_local.get_hub_if_exists
        fastlock.Client().get_lock("job").lock().unlock()
        """
    with program(source, url=server.url) as process:
        errors = process.communicate(timeout=60)[1]
    assert re.search(r"get_hub_if_exists, which gevent \d\S+ does not have", errors)
