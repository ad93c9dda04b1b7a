"""What is stored and published, which Redisson and other releases depend on."""

import re

import pytest

from fastlock import LockLost, NameInUse, NotOwner
from tests.support.proxy import Proxy

FIELD = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}:\d+")


def test_a_lock_is_a_hash_that_counts_reentry(client, admin):
    lock = client.get_lock("job")
    with lock:
        ((field, count),) = admin.hgetall("job").items()
        assert FIELD.fullmatch(field)
        assert count == b"1"
        assert 20_000 < admin.pttl("job") <= 30_000
        with client.get_lock("job"):
            assert admin.hgetall("job") == {field: b"2"}
        assert admin.hgetall("job") == {field: b"1"}
    with lock:
        assert admin.hkeys("job") != [field]
    assert not admin.exists("job")


@pytest.mark.parametrize(
    ("prefix", "name", "channel"),
    [("", "job", "{job}"), ("", "a{b}c", "a{b}c"), ("", "a}b", "{a}b}"), ("app:", "x", "{app:x}")],
)
def test_only_the_last_release_is_published(server, connect, admin, prefix, name, channel):
    lock = connect(server.url, prefix=prefix).get_lock(name)
    with admin.pubsub() as listener:
        listener.subscribe(f"redisson_lock__channel:{channel}")
        assert listener.get_message(timeout=10)["type"] == "subscribe"
        with lock, lock:
            assert admin.keys() == [(prefix + name).encode()]
        assert not lock.force_unlock()
        lock.lock()
        assert lock.force_unlock()
        admin.publish(f"redisson_lock__channel:{channel}", "end")
        assert [listener.get_message(timeout=10)["data"] for _ in range(3)] == [b"0", b"0", b"end"]


def test_without_reentry_each_acquisition_is_its_own_owner(client):
    lock = client.get_lock("job", reentrant=False)
    with lock:
        assert lock.try_lock() is None
        assert client.get_lock("job").try_lock() is None
    lock.lock()
    lock.unlock()
    assert not lock.is_locked()


@pytest.mark.parametrize(
    "create",
    [
        lambda admin: admin.set("key", "value"),
        lambda admin: admin.hset("key", "balance", "1"),
        lambda admin: admin.rpush("key", "item"),
    ],
    ids=["string", "hash", "list"],
)
def test_other_keys_are_never_harmed(client, admin, create):
    create(admin)
    before, lock = admin.dump("key"), client.get_lock("key")
    for call in (lock.try_lock, lock.lock, lock.force_unlock, lock.is_locked):
        with pytest.raises(NameInUse):
            call()
    assert admin.pttl("key") == -1

    admin.expire("key", 100)
    assert lock.try_lock(wait=0.02) is None
    with pytest.raises(NameInUse):
        lock.force_unlock()
    assert admin.dump("key") == before


def test_a_key_that_replaced_the_lock_survives_the_release(client, admin):
    hold = client.get_lock("key").lock()
    admin.set("key", "value")
    with pytest.raises(LockLost):
        hold.unlock()
    assert (admin.get("key"), admin.pttl("key")) == (b"value", -1)


def test_it_takes_turns_with_redis_py(client, admin):
    theirs, ours = admin.lock("job", timeout=30), client.get_lock("job")
    assert theirs.acquire()
    assert ours.try_lock() is None
    theirs.release()
    with ours:
        assert not theirs.acquire(blocking=False)


def test_many_locks_take_few_calls(server, connect, rival, admin):
    names = [f"item:{number}" for number in range(5000)]
    rival.get_lock("item:7").lock()
    with Proxy(server.port) as proxy:
        client = connect(proxy.url)
        holds = client.try_lock_many(names)
        assert [name for name, hold in zip(names, holds, strict=True) if not hold] == ["item:7"]
        assert admin.dbsize() == 5000
        client.unlock_many(holds)
        assert admin.keys() == [b"item:7"]
        assert sum(command.name.startswith("EVAL") for command in proxy.commands) < 200


def test_many_is_like_one_try_per_name(client, admin):
    first, other, again = client.try_lock_many(["a", "b", "a"], lease=50)
    assert admin.hvals("a") == [b"2"]
    assert 40_000 < admin.pttl("b") <= 50_000
    admin.delete("b")
    with pytest.raises(LockLost, match="'b'"):
        client.unlock_many([other, first, None, again])
    assert admin.keys() == []
    with pytest.raises(NotOwner):
        client.get_lock("a").unlock()
    assert client.try_lock_many([]) == []


def test_a_failed_try_of_many_gives_everything_back(client, rival, admin):
    admin.set("taken", "value")
    with pytest.raises(NameInUse, match="taken"):
        client.try_lock_many(["a", "taken", "b"])
    assert rival.get_multi_lock("a", "b").try_lock(wait=10)
