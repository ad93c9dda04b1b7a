"""Addresses and passwords."""

import traceback
from urllib.parse import quote

import pytest
import redis
import redis.asyncio

import fastlock
from fastlock.testing import RedisServer
from tests.faults.tools import locks_blocking, locks_in_asyncio
from tests.support.observing import wait_for_renewals
from tests.support.replication import ask
from tests.support.waiting import wait_until

PASSWORD = "hunter2/@#?%"
WRONG = "hunter3"


@pytest.fixture(scope="module")
def guarded():
    options = ("--requirepass", PASSWORD, "--unixsocket", "redis.sock")
    with RedisServer(*options, "--user", "app", "on", ">hunter4", "~*", "&*", "+@all") as server:
        yield server


def whole_text(failure):
    return "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize(
    "form",
    [
        "redis://:{password}@127.0.0.1:{port}/3",
        " redis://app:hunter4@localhost:{port}/3\n",
        "redis://127.0.0.1:{port}?db=3&password={password}&decode_responses=True&protocol=3",
        "unix://:{password}@{directory}/redis.sock?db=3",
    ],
)
def test_a_url_or_a_client_made_from_it_logs_in(form, guarded):
    url = form.format(password=quote(PASSWORD, ""), port=guarded.port, directory=guarded.directory)
    with guarded.redis(password=PASSWORD, db=3) as admin:
        for server in (url, redis.from_url(url.strip()), redis.asyncio.from_url(url.strip())):
            locks_blocking(server, "job", lambda: admin.exists("job"))
            assert "hunter" not in repr(fastlock.Client(server))
        locks_in_asyncio(url, "job", lambda: admin.exists("job"))


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("redis://:{wrong}@127.0.0.1:{port}", "user name or password"),
        ("redis://nobody:{wrong}@127.0.0.1:{port}", "user name or password"),
        ("redis://127.0.0.1:{port}", "user name or password"),
        ("redis://app:hunter4@127.0.0.1:{port}/99", "DB index"),
    ],
)
def test_a_refused_login_is_told_at_once(form, cause, guarded, connect, caplog):
    client = connect(form.format(wrong=WRONG, port=guarded.port), timeout=600)
    with pytest.raises(fastlock.Unavailable, match=cause) as failure:
        client.get_lock("job").try_lock()
    assert "hunter" not in whole_text(failure) + caplog.text


@pytest.mark.parametrize("options", [(), ("--rename-command", "AUTH", "")])
def test_a_password_that_the_server_does_not_want_is_not_echoed(options, connect):
    with RedisServer(*options) as server, pytest.raises(fastlock.Unavailable) as failure:
        connect(server.url.replace("//", f"//:{WRONG}@")).get_lock("job").try_lock()
    assert "AUTH" in str(failure.value)
    assert "hunter" not in whole_text(failure)


@pytest.mark.parametrize(
    "url",
    [
        "6379",
        ":hunter2@localhost:port",
        "http://:hunter2@localhost",
        "redis://:hunter2/x@localhost",
        "redis://:hunter2#x@localhost",
        "redis://:12/hunter2@localhost",
        "redis://:12?hunter2@localhost",
        "redis://:hunter2@localhost:port",
        "redis://:hunter2@localhost/one",
        "redis://:hunter2@[::1",
        "redis+sentinel://:hunter2@localhost",
        "redis+sentinel://:hunter2/x@localhost/locks",
        "redis+sentinel://:hunter2@localhost:port/locks",
    ],
)
def test_a_bad_url_shows_the_right_forms_and_no_password(url):
    with pytest.raises(ValueError, match="redis://") as failure:
        fastlock.Client(url)
    assert "hunter" not in whole_text(failure)


def test_a_server_that_is_down_is_named(server, connect):
    server.stop()
    client = connect(server.url.replace("//", f"//:{WRONG}@"), timeout=1)
    with pytest.raises(fastlock.Unavailable, match=f"127.0.0.1:{server.port}") as failure:
        client.get_lock("job").try_lock()
    assert "hunter" not in whole_text(failure)


class Vault(redis.CredentialProvider):
    password = "first"

    def get_credentials(self):
        if self.password is None:
            raise KeyError(WRONG)
        return "app", self.password


@pytest.mark.parametrize("flavour", [redis.Redis, redis.asyncio.Redis])
def test_a_credential_provider_is_asked_at_each_connection(flavour, server, connect):
    ask(server, "ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all")
    vault = Vault()
    given = flavour(host="127.0.0.1", port=server.port, credential_provider=vault)
    client = connect(given, watchdog_lease=3)
    with client.get_lock("job"):
        vault.password = "second"
        ask(server, "ACL", "SETUSER", "app", "resetpass", ">second")
        assert ask(server, "CLIENT", "KILL", "USER", "app") == 2
        wait_for_renewals(client, 1)
    wait_until(lambda: "user=app" in ask(server, "CLIENT", "LIST"))


def test_a_credential_provider_that_fails_is_not_quoted(server, connect):
    vault = Vault()
    vault.password = None
    client = connect(server.redis(credential_provider=vault), timeout=1)
    with pytest.raises(fastlock.Unavailable, match="KeyError") as failure:
        client.get_lock("job").try_lock()
    assert "hunter" not in whole_text(failure)
