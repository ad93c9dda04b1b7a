"""A setting that decides where or how to connect is honoured or refused, and never dropped."""

import socket

import pytest
import redis
import redis.asyncio

import fastlock
from tests.support.tls import TlsServer


class Fake(redis.Connection):
    pass


class Tunnelling(redis.ConnectionPool):
    def make_connection(self):
        return super().make_connection()


class AsyncOnly(redis.CredentialProvider):
    async def get_credentials_async(self):
        return "app", "hunter2"


class Awaited(redis.CredentialProvider):
    async def get_credentials(self):
        return "app", "hunter2"


@pytest.mark.parametrize("text", ["", "  "])
def test_an_empty_url_is_not_localhost(text, monkeypatch):
    monkeypatch.setenv("FASTLOCK_URL", text)
    with pytest.raises(ValueError, match="FASTLOCK_URL is empty"):
        fastlock.Client()
    with pytest.raises(ValueError, match="not valid"):
        fastlock.Client(text)


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (redis.Redis(connection_pool=redis.ConnectionPool(connection_class=Fake)), "=Fake"),
        (redis.Redis(connection_pool=Tunnelling()), "make_connection of Tunnelling"),
        (redis.Redis(redis_connect_func=print), "redis_connect_func"),
        (redis.Sentinel([("a", 1)]).master_for("m", redis_connect_func=print), "connect_func"),
        (redis.asyncio.Redis(credential_provider=AsyncOnly()), "credential_provider"),
        (redis.asyncio.Redis(credential_provider=Awaited()), "credential_provider"),
        ("rediss://:hunter2@localhost?ssl_ca_cert=ca.pem", "'ssl_ca_cert'.*mean ssl_ca_certs"),
    ],
    ids=lambda value: value if isinstance(value, str) and "//" not in value else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(given, named):
    with pytest.raises(ValueError, match=named) as refusal:
        fastlock.Client(given)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("flavour", [redis, redis.asyncio])
def test_no_certificate_requirement_is_honoured(flavour, connect):
    with TlsServer() as server:
        given = flavour.from_url(f"rediss://127.0.0.1:{server.port}", ssl_cert_reqs=None)
        assert connect(given).get_lock("job").try_lock(lease=1)


def test_socket_options_are_honoured(server, connect):
    def lock_with(**settings):
        pool = redis.ConnectionPool(host="127.0.0.1", port=server.port, **settings)
        return connect(redis.Redis(connection_pool=pool), timeout=0.3).get_lock("job")

    with pytest.raises(fastlock.Unavailable):
        lock_with(socket_type=socket.AF_INET6).try_lock()
    with pytest.raises(fastlock.Unavailable, match="Invalid argument"):
        options = {socket.TCP_KEEPCNT: -1}
        lock_with(socket_keepalive=True, socket_keepalive_options=options).try_lock()
