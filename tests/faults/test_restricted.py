"""Servers that forbid things, or that may evict."""

import asyncio
import re
from importlib.resources import files

import pytest

import fastlock
import fastlock.asyncio
from fastlock.testing import RedisServer
from tests.faults.tools import KINDS, exercise, major_version
from tests.support.acl import LEAST_ACL, least_acl_for
from tests.support.observing import wait_for_renewals
from tests.support.proxy import Proxy
from tests.support.replication import Replicated, ask


def url_for_user(server, rule):
    ask(server, "ACL", "SETUSER", "app", "on", ">secret", *rule.split())
    return server.url.replace("//", "//app:secret@")


def warnings(caplog, about):
    return [record for record in caplog.records if about in record.getMessage()]


def test_the_least_acl_gives_full_function(connect, caplog):
    with Replicated() as pair:
        url = url_for_user(pair.master, least_acl_for(major_version(pair.master))) + "/1"
        client, rival = connect(url, watchdog_lease=3), connect(url)
        holds = [make(client, f"kept:{kind}").lock() for kind, make in KINDS.items()]
        for kind in KINDS:
            exercise(kind, client, rival, kind)
        assert client.get_striped_lock("any", 2).try_lock_any(lease=1)
        assert client.exclusive("cron", min_hold=1)(lambda: "ran")() == "ran"
        wait_for_renewals(client, len(holds))
        client.unlock_many(holds)
        denied = [entry[entry.index("object") + 1] for entry in ask(pair.master, "ACL", "LOG")]
        assert set(denied) <= {"client|setinfo", "client"}  # redis-py's greeting, which may fail.
        assert "name=fastlock:" in ask(pair.master, "CLIENT", "LIST")
    assert warnings(caplog, "refused") == []


def test_the_least_acl_names_every_command_that_a_script_calls():

    sources = "".join(path.read_text() for path in (files("fastlock") / "lua").iterdir())
    called = set(re.findall(r"call\('(\w+)'", sources))
    assert "pexpire" in called
    assert {f"+{command}" for command in called} <= set(LEAST_ACL.split())


def test_a_user_with_no_channels_locks_by_polling(server, connect, caplog):
    url = url_for_user(server, "~* +@all resetchannels")
    client, rival = connect(url), connect(url)
    for kind in ("plain", "fair", "read"):
        exercise(kind, client, rival, kind)
    assert len(warnings(caplog, "SUBSCRIBE is refused")) == 1


@pytest.mark.parametrize("command", ["WAIT", "INFO", "CLIENT"])
@pytest.mark.parametrize("how", ["missing", "forbidden"])
def test_locking_works_without(command, how, connect, caplog):
    with RedisServer(*(("--rename-command", command, "") if how == "missing" else ())) as server:
        url = server.url if how == "missing" else url_for_user(server, f"~* &* +@all -{command}")
        client = connect(url, replicas=1 if command == "WAIT" else "auto")
        exercise("plain", client, connect(server.url), "job")
    # Once for each client that meets it.
    expected = {"WAIT": 1, "INFO": 2 if how == "missing" else 1, "CLIENT": 0}[command]
    assert len(warnings(caplog, f"{command} is refused")) == expected


def test_a_proxy_that_answers_crossslot(server, connect):
    with Proxy(server.port, crossslot=True) as proxy:
        client, rival = connect(proxy.url, watchdog_lease=3), connect(proxy.url)
        holds = client.try_lock_many(map(str, range(50)))
        for kind in KINDS:
            exercise(kind, client, rival, kind)
        wait_for_renewals(client, 50)
        assert all(hold.held for hold in holds)
        client.unlock_many(holds)
        assert rival.get_striped_lock("any", 8).try_lock_any(lease=60)
        client.close()
        rival.close()


def test_one_bad_key_fails_only_its_own_operation(server, admin):
    url = url_for_user(server, "~ok:* ~redisson_lock_token:* &* +@all")
    admin.rpush("ok:list", "item")
    admin.set("ok:theirs", "token", ex=60)
    admin.rpush("redisson_lock_token:{ok:token}", "item")
    names = ["ok:first", "denied", "ok:list", "ok:theirs", "ok:token", "ok:last"]

    async def main():
        async with fastlock.asyncio.Client(url) as client:
            # They queue while the client connects, and so share a call.
            tries = [client.get_lock(name, fenced=True).try_lock() for name in names]
            results = await asyncio.gather(*tries, return_exceptions=True)
            assert client.metrics().as_dict()["batch_size"]["max"] == len(names)
            return results

    first, denied, in_use, theirs, bad_token, last = asyncio.run(main())
    assert first.token and last.token and theirs is None
    assert isinstance(in_use, fastlock.NameInUse)
    assert isinstance(denied, fastlock.Unavailable) and "NOPERM" in str(denied)
    assert isinstance(bad_token, fastlock.Unavailable) and "WRONGTYPE" in str(bad_token)
    assert admin.lrange("ok:list", 0, -1) == [b"item"]
    assert not admin.exists("ok:token")


def test_one_bad_key_costs_only_its_own_renewal(server, admin, connect):
    client = connect(url_for_user(server, "~* &* +@all"), watchdog_lease=2)
    first, denied, replaced, last = client.try_lock_many(["ok:1", "denied", "ok:2", "ok:3"])
    admin.set("ok:2", "theirs")
    ask(server, "ACL", "SETUSER", "app", "resetkeys", "~ok:*")
    wait_for_renewals(client, 8)
    assert [hold.held for hold in (first, denied, replaced, last)] == [True, False, False, True]
    assert admin.ttl("ok:2") == -1


def test_a_server_that_may_evict_is_refused_with_both_ways_out(server, admin, connect):
    admin.config_set("maxmemory-policy", "volatile-lru")
    connect(server.url).get_lock("job").try_lock().unlock()  # It has no limit, so never evicts.
    admin.config_set("maxmemory", "100mb")
    lock = connect(server.url).get_lock("job")
    with pytest.raises(fastlock.UnsafeServer, match=r"volatile-lru.*noeviction.*allow_eviction"):
        lock.try_lock()
    assert admin.keys() == []
    connect(server.url, allow_eviction=True).get_lock("job").try_lock().unlock()
    admin.config_set("maxmemory-policy", "noeviction")
    assert lock.try_lock(lease=1)
