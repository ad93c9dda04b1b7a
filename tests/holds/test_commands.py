"""`hold.execute` and `hold.commit` on a healthy server."""

import asyncio
import pickle
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastlock
from fastlock import CommandError, FastlockError, LockLost
from fastlock.testing import RedisServer
from tests.faults.tools import start_waiter
from tests.support.hot_name import await_entries, await_no_keys, entries_key, win_through_queue
from tests.support.observing import figure
from tests.support.programs import finish, in_thread, program
from tests.support.waiting import wait_until

MIB = 1 << 20


@pytest.fixture
def hold(client):
    with client.get_lock("job") as held:
        yield held


def test_replies_are_bytes_integers_lists_or_none(hold):
    assert hold.execute("set", "n", 2**53 - 2) == b"OK"
    assert hold.execute("INCR", "n") == 2**53 - 1
    assert hold.execute("DECRBY", "m", 7) == -7
    assert hold.execute("MGET", "none", "m", "none") == [None, b"-7", None]
    assert hold.execute("GET", "none") is None
    assert hold.execute("LRANGE", "none", 0, -1) == []
    hold.execute("XGROUP CREATE", "s", "g", 0, "MKSTREAM")
    hold.execute("XADD", "s", "1-1", "price", 1.5, bytearray(b"a"), memoryview(b"b"))
    assert hold.execute("XREAD", "STREAMS", "s", 0) == [
        [b"s", [[b"1-1", [b"price", b"1.5", b"a", b"b"]]]]
    ]


def test_keys_and_values_are_only_data(hold, admin):
    @settings(max_examples=100)
    @given(st.binary(), st.binary() | st.text() | st.just("') redis.call('flushall') --"))
    def check(key, value):
        expected = value if isinstance(value, bytes) else value.encode()
        hold.execute("SET", b"k" + key, value)
        assert hold.execute("GET", b"k" + key) == admin.get(b"k" + key) == expected

    check()


def test_an_integer_that_lua_would_round_raises(hold, admin):
    admin.set("n", 2**53)
    with pytest.raises(CommandError, match=r"it ran, .* 2\^53"):
        hold.execute("INCR", "n")
    assert hold.execute("GET", "n") == b"%d" % (2**53 + 1)


def test_a_failure_keeps_the_hold_and_what_came_before(client, admin):
    lock = client.get_lock("job")
    with lock as hold:
        with pytest.raises(CommandError, match="WRONGTYPE") as caught:
            hold.commit(("SET", "a", 1), ("RPUSH", "a", 1), ("SET", "b", 1))
        error = pickle.loads(pickle.dumps(caught.value))
        assert (error.index, error.replies) == (1, [b"OK"])
        assert hold.held and lock.is_owned() and figure(client, "locks_held") == 1
        assert in_thread(lock.try_lock).result(30) is None
    assert admin.keys() == [b"a"]
    assert figure(client, "lock_hold_time")["count"] == 1


def test_a_hold_is_renewed_after_a_commit_that_failed(server, connect):
    client = connect(server.url, watchdog_lease=0.9)
    with client.get_lock("job") as hold:
        with pytest.raises(CommandError):
            hold.commit(("INCRBY", "n", "x"))
        wait_until(lambda: figure(client, "renewals") >= 5)
        assert hold.held


@pytest.mark.parametrize(
    ("command", "error", "advice"),
    [
        (("BLPOP", "q", 0), ValueError, "write LPOP"),
        (("XREAD", "COUNT", 1, "BLOCK", 0, "STREAMS", "s", 0), ValueError, "leave BLOCK out"),
        (("FLUSHALL",), ValueError, "through a Redis client"),
        (("EVAL", "return 1", 0), ValueError, "through a Redis client"),
        (("MULTI",), ValueError, "hold.commit"),
        (("COPY", "a", "b", "db", 1), ValueError, "leave DB out"),
        (("ZUNION", "a", "b"), ValueError, "number of its keys"),
        (("MSETEX", 2, "a", 1, "job", 1), ValueError, "the lock itself"),
        (("DELIFEQ", "job", 1), ValueError, "the lock itself"),
        (("DELEX", "job"), ValueError, "the lock itself"),
        (("SORT", "a"), ValueError, "through a Redis client"),
        (("MOVE", "a", 1), ValueError, "through a Redis client"),
        (("SET", "job", 1), ValueError, "the lock itself"),
        (("RENAME", "a", "job"), ValueError, "the lock itself"),
        (("SET", "a", b"x" * 4 * MIB), ValueError, "4 MiB"),
        (("RPUSH", "a", *range(7000)), ValueError, "7,000 arguments"),
        (("SET", "a", None), TypeError, "NoneType"),
        (("SET", "a", True), TypeError, "bool"),
        ("SET", TypeError, "word by word"),
        ((), TypeError, "word by word"),
    ],
)
def test_what_is_refused_runs_nothing(hold, admin, command, error, advice):
    with pytest.raises(error, match=advice):
        hold.commit(("SET", "first", 1), command)
    assert hold.held and admin.keys() == [b"job"]


def test_the_largest_requests_and_replies_pass_and_a_larger_reply_fails_alone(hold, admin, client):
    value = b"x" * (4 * MIB - 100)
    hold.execute("SET", "a", value)
    assert hold.execute("GET", "a") == value
    assert hold.execute("RPUSH", "list", *range(6998)) == 6998
    assert len(hold.execute("LRANGE", "list", 0, -1)) == 6998
    admin.append("a", value)
    for command in (("GET", "a"), ("MGET", "a", "a")):
        with pytest.raises(CommandError, match="4 MiB"):
            hold.execute(*command)
    assert hold.held and figure(client, "reconnections") == 0


def test_a_holder_that_was_stopped_past_its_lease_changes_nothing(server, client, admin):
    source = """
        import os, signal, fastlock
        hold = fastlock.Client(watchdog_lease=0.3).get_lock("job").lock()
        hold.check()
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            hold.execute("SET", "data", "late")
        except fastlock.LockLost:
            print("lost")
    """
    with program(source, url=server.url) as paused:
        wait_until(lambda: admin.exists("job"))
        with client.get_lock("job") as hold:
            hold.execute("SET", "data", "new")
            paused.send_signal(signal.SIGCONT)
            assert finish(paused)[0] == "lost\n"
    assert admin.get("data") == b"new"


@pytest.mark.parametrize("then", [lambda admin: None, lambda admin: admin.set("job", "other")])
def test_the_server_refuses_a_holder_that_does_not_know_of_its_loss(client, admin, then):
    hold = client.get_lock("job").lock()
    admin.delete("job")
    then(admin)
    assert hold.held
    with pytest.raises(LockLost):
        hold.execute("SET", "data", 1)
    assert not hold.held and not admin.exists("data")


def test_a_commit_of_a_reentry_releases_only_that_level(client, admin):
    lock = client.get_lock("job")
    with lock as outer:
        with lock as inner:
            assert inner.commit(("INCR", "n")) == [1]
        assert outer.held and admin.hvals("job") == [b"1"]
        assert outer.commit() == []
    assert admin.keys() == [b"n"]


def test_a_multi_lock_checks_every_member(client, rival, admin):
    lock = client.get_multi_lock("a", client.get_fair_lock("b"), client.get_semaphore("c", 2))
    assert lock.lock().commit(("INCR", "n")) == [1]
    assert sorted(admin.keys()) == [b"c", b"fastlock_wait:permit_limit:{c}", b"n"]
    for key in ("a", "b", "{c}:timeout"):
        with pytest.raises(LockLost), lock as hold:
            admin.delete(key)
            hold.execute("INCR", "n")
    assert admin.get("n") == b"1"
    with (
        client.get_multi_lock("a", rival.get_lock("b")) as hold,
        pytest.raises(FastlockError, match="one client"),
    ):
        hold.execute("INCR", "n")


def test_a_redlock_refuses(server, connect):
    with RedisServer() as other:
        lock = fastlock.RedLock("job", [connect(server.url), connect(other.url)])
        with lock as hold, pytest.raises(FastlockError, match="RedLock"):
            hold.commit(("SET", "a", 1))


def test_a_commit_hands_the_lock_to_a_queued_process_in_the_same_call(client, rival, admin):
    hold = win_through_queue("plain", client, rival, admin)
    waiter = start_waiter(rival, rival.get_lock(hold.name))
    await_entries(admin, "plain", hold.name, 1)
    # The queue's time since its last real release, which would otherwise make this one real.
    hold.commit(("HDEL", entries_key("plain", hold.name), "open_until"))
    assert admin.exists(hold.name)
    waiter.result(30).unlock()
    await_no_keys(admin)


def test_callers_share_batches_but_not_failures(server, admin):
    admin.set("text", "x")

    async def buy(client, number):
        async with client.get_lock(f"job:{number % 50}") as hold:
            total = int(await hold.execute("GET", f"n:{number % 50}") or 0)
            if number % 3 == 0:
                with pytest.raises(CommandError):
                    await hold.commit(("RPUSH", "tried", number), ("INCR", "text"))
            await hold.commit(("SET", f"n:{number % 50}", total + 1))

    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            await asyncio.gather(*(buy(client, number) for number in range(600)))
            return figure(client, "batch_size")["max"]

    assert asyncio.run(main()) >= 25
    assert admin.mget([f"n:{number}" for number in range(50)]) == [b"12"] * 50
    assert sorted(map(int, admin.lrange("tried", 0, -1))) == list(range(0, 600, 3))
