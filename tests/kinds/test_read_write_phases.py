"""Readers and writers take turns, and the server's work does not grow with the readers."""

import asyncio

import pytest

import fastlock.asyncio
from tests.kinds.tools import PATIENCE_S
from tests.support.hot_name import await_entries, await_no_keys, calls, entries_key
from tests.support.observing import wait_for_waiters
from tests.support.programs import in_thread
from tests.support.waiting import wait_until

READERS = 1000


def put_off_opening(admin):
    """Or the next release may be the real one of every 80 ms, which always lets readers in."""
    admin.hdel(entries_key("write", "doc"), "open_until")


def test_readers_go_after_the_writers_that_waited_and_before_later_ones(server, connect, admin):
    first, second, third, fourth, reading, late = (
        connect(server.url).get_read_write_lock("doc") for _ in range(6)
    )
    with first.write:
        writer = in_thread(second.write.lock, lease=PATIENCE_S)
        await_entries(admin, "write", "doc", 1)
    hold = writer.result(PATIENCE_S)
    earlier_writer = in_thread(third.write.lock, lease=PATIENCE_S)
    await_entries(admin, "write", "doc", 1)
    client = connect(server.url)
    sides = [reading, *[client.get_read_write_lock("doc")] * 5]
    readers = [in_thread(one.read.lock, lease=PATIENCE_S) for one in sides]
    wait_for_waiters(client, 5)
    await_entries(admin, "read", "doc", 2)

    put_off_opening(admin)
    hold.unlock()
    hold = earlier_writer.result(PATIENCE_S)
    next_writer = in_thread(fourth.write.lock)
    await_entries(admin, "write", "doc", 1)
    assert not any(reader.done() for reader in readers)

    put_off_opening(admin)
    hold.unlock()
    holds = [reader.result(PATIENCE_S) for reader in readers]
    assert late.read.try_lock() is None
    assert not next_writer.done()
    for hold in holds:
        hold.unlock()
    next_writer.result(PATIENCE_S).unlock()
    await_no_keys(admin)


@pytest.fixture
def many_readers(server):
    """Yields a function that makes them all leave."""

    async def take():
        lock = client.get_read_write_lock("doc", reentrant=False).read
        return [await lock.lock(lease=PATIENCE_S) for _ in range(READERS)]

    with asyncio.Runner() as loop:
        client = fastlock.asyncio.Client(server.url)
        holds = loop.run(take())
        yield lambda: loop.run(client.unlock_many(holds))
        loop.run(client.close())


def test_no_operation_looks_at_every_reader(many_readers, client, admin):
    lock = client.get_read_write_lock("doc")
    assert lock.write.try_lock(wait=0.01) is None  # Connects, which takes commands too.
    admin.config_resetstat()
    lock.read.lock(lease=2 * PATIENCE_S).unlock()  # Its lease was the longest.
    assert lock.write.try_lock(wait=0.01) is None
    assert calls(admin) < READERS / 4
    many_readers()
    assert calls(admin) < 25 * READERS
    await_no_keys(admin)


@pytest.mark.parametrize("first", ["a try", "a query", "a release"])
def test_many_dead_readers_do_not_keep_the_lock(first, many_readers, client, admin):
    """Their own keys have expired, while the hash has the expiry of one that left."""
    lock, leases = client.get_read_write_lock("doc"), admin.keys("*:rwlock_timeout:1")
    if first == "a release":
        with lock.read.lock(lease=5):
            admin.delete(*leases)
        assert not admin.exists("doc")
    else:
        admin.delete(*leases)
    assert first != "a query" or not lock.read.is_locked()
    assert lock.write.try_lock()


def test_a_listener_of_another_make_holds_new_readers_off_while_it_listens(client, rival, admin):
    lock = client.get_read_write_lock("doc").read
    with rival.get_read_write_lock("doc").read, admin.pubsub() as writer:
        writer.subscribe("redisson_rwlock:{doc}")
        assert writer.get_message(timeout=10)
        lock.lock().unlock()
        assert admin.pttl("{doc}:outsider:rwlock_timeout:0") > 0
        writer.unsubscribe()
        wait_until(lambda: admin.pubsub_channels() == [])
    assert admin.keys() == []


def test_the_expiry_fits_again_once_the_readers_are_few(client, admin):
    lock = client.get_read_write_lock("doc", reentrant=False).read
    longest, *others = [lock.lock(lease=lease) for lease in (600, *[PATIENCE_S] * 20)]
    for hold in (longest, *others[1:]):
        hold.unlock()
    assert 0 < admin.ttl("doc") <= PATIENCE_S
