"""Servers that forbid things, or that may evict."""

import asyncio
import re
from pathlib import Path

import pytest

import fastlock
import fastlock.asyncio
from fastlock.testing import RedisServer
from tests.faults.tools import KINDS, exercise, major_version, start_waiter
from tests.support.acl import INFO_RULES, LEAST_ACL, SEMAPHORE_RULES, least_acl_for, url_for_user
from tests.support.observing import wait_for_renewals
from tests.support.programs import finish, program
from tests.support.proxy import Proxy
from tests.support.replication import REPLICATION_OPTIONS, Replicated, ask
from tests.support.resp import encode
from tests.support.waiting import wait_until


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


def test_the_further_rules_give_the_semaphore_and_info(server, connect):
    rules = f"{least_acl_for(major_version(server))} {SEMAPHORE_RULES} {INFO_RULES}"
    client, rival = (connect(url_for_user(server, rules)) for _ in range(2))
    semaphore = client.get_semaphore("api", 1, idle_ttl=60)
    for ours, theirs in (
        (semaphore, rival.get_semaphore("api", 1)),
        (client.get_lock("job"), rival.get_lock("job")),
    ):
        hold = client.adopt(ours.lock().detach(lease=60), label="sync")
        waiter = start_waiter(rival, theirs)
        assert ours.info().holders[0].label == "sync"
        hold.extend(lease=60)
        hold.commit(("SET", "data", 1))
        assert waiter.result(30).held and ours.force_unlock()
    semaphore.set_permits(2)
    assert semaphore.available() == 2
    denied = [entry[entry.index("object") + 1] for entry in ask(server, "ACL", "LOG")]
    assert set(denied) <= {"client|setinfo", "client"}


def test_the_least_acl_names_every_command_that_a_script_calls():

    sources = "".join(path.read_text() for path in Path(fastlock.__file__).parent.rglob("*.lua"))
    called = set(re.findall(r"(?:call|on_hash|if_typed)\('(\w+)'", sources))
    assert "pexpire" in called
    assert {f"+{command}" for command in called} <= {*LEAST_ACL.split(), *SEMAPHORE_RULES.split()}


def test_a_user_with_no_channels_locks_by_polling(server, connect, caplog):
    url = url_for_user(server, "~* +@all resetchannels")
    client, rival = connect(url), connect(url)
    for kind in ("plain", "fair", "read"):
        exercise(kind, client, rival, kind)
    wait_until(lambda: len(warnings(caplog, "SUBSCRIBE is refused")) == 1)


@pytest.mark.parametrize("command", ["WAIT", "INFO", "CLIENT"])
@pytest.mark.parametrize("how", ["missing", "forbidden"])
def test_locking_works_without(command, how, connect, caplog):
    renaming = ("--rename-command", command, "") if how == "missing" else ()
    with RedisServer(*REPLICATION_OPTIONS, *renaming) as server, RedisServer() as replica:
        if command == "WAIT":
            ask(replica, "REPLICAOF", "127.0.0.1", server.port)
            wait_until(lambda: "state=online" in ask(server, "INFO", "replication"))
        url = server.url if how == "missing" else url_for_user(server, f"~* &* +@all -{command}")
        exercise("plain", connect(url), connect(url), "job")
    expected = 0 if command == "CLIENT" else 2  # Once for each client.
    wait_until(lambda: len(warnings(caplog, f"{command} is refused")) == expected)


def test_a_number_of_replicas_is_never_relaxed(server, admin, connect):
    lock = connect(url_for_user(server, "~* &* +@all -wait"), replicas=1).get_lock("job")
    with pytest.raises(fastlock.Unavailable, match="refuses WAIT"):
        lock.try_lock()
    wait_until(lambda: not admin.exists("job"))


@pytest.mark.parametrize("wording", [b"CROSSSLOT", b"ERR CROSSSLOT"])
def test_a_proxy_that_answers_crossslot(wording, server, connect):
    with Proxy(server.port, crossslot=wording) as proxy:
        client, rival = connect(proxy.url, watchdog_lease=3), connect(proxy.url)
        holds = client.try_lock_many(map(str, range(50)))
        with pytest.raises(ValueError, match="braces"):
            client.get_fair_lock("a}b").try_lock()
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


def test_eviction_is_checked_again_on_reconnecting_and_holds_are_seen_out(server, admin, connect):
    client = connect(server.url, watchdog_lease=2)
    hold = client.get_lock("held").lock()
    admin.config_set("maxmemory-policy", "allkeys-lru")
    admin.config_set("maxmemory", "100mb")
    admin.client_kill_filter(_type="normal", skipme=True)
    with pytest.raises(fastlock.UnsafeServer):
        client.get_lock("job").try_lock()
    wait_for_renewals(client, 2)
    hold.unlock()
    assert admin.keys() == []


def edited_info(server, proxy, drop=None, add=""):
    """Have the next connections' INFO lack the lines that start with `drop`."""
    lines = [line for line in ask(server, "INFO").split("\r\n") if not line.startswith(drop or "?")]
    text = "\r\n".join([*lines, add]).encode()
    for _ in range(8):
        proxy.replace_reply(b"$%d\r\n%s\r\n" % (len(text), text), encode(b"INFO"))


def test_an_evicting_policy_with_no_stated_limit_is_refused(server, admin, proxy, connect):
    admin.config_set("maxmemory-policy", "volatile-lru")
    edited_info(server, proxy, drop="maxmemory:")
    with pytest.raises(fastlock.UnsafeServer, match="volatile-lru"):
        connect(proxy.url).get_lock("job").try_lock()


def test_a_hidden_policy_is_logged_once_and_unknown_to_the_doctor(server, proxy, connect, caplog):
    edited_info(server, proxy, drop="maxmemory")
    with connect(proxy.url) as client:
        client.get_lock("job").lock().unlock()
    wait_until(lambda: len(warnings(caplog, "eviction policy is hidden")) == 1)
    with program("import sys, fastlock._cli; fastlock._cli.main(['doctor'])", url=proxy.url) as run:
        assert "warn  eviction    unknown" in finish(run)[0]


def test_kvrocks_is_refused_by_name(server, proxy, connect):
    edited_info(server, proxy, add="kvrocks_version:2.14.0")
    with pytest.raises(fastlock.UnsafeServer, match="Kvrocks"):
        connect(proxy.url, allow_eviction=True).get_lock("job").try_lock()
