"""Replica acknowledgement on a lone address."""

import time

import pytest

import fastlock
from fastlock.testing import RedisServer
from tests.faults.tools import KINDS, calls_of, eventually_lock
from tests.support.observing import wait_for_renewals
from tests.support.proxy import Proxy
from tests.support.replication import REPLICATION_OPTIONS, Replicated, ask, replica_acknowledges
from tests.support.waiting import wait_until


@pytest.fixture
def pair():
    with Replicated() as started:
        yield started


def assert_refused(lock):
    with pytest.raises(fastlock.Unavailable, match="replica"):
        lock.try_lock()


def test_a_hold_is_on_the_replica_when_the_call_returns(pair, connect):
    pair.link.delay(0.02)
    client = connect(pair.url)
    for kind in ("plain", "fenced", "fair", "read", "write"):
        with KINDS[kind](client, kind).lock() as hold:
            assert ask(pair.replica, "EXISTS", kind)
            hold.extend(lease=600)
            assert ask(pair.replica, "TTL", kind) > 500


def test_a_batch_has_one_wait(pair, connect):
    client = connect(pair.url)
    client.get_lock("warm").lock().unlock()
    before = calls_of(pair.master, "wait")
    client.unlock_many(client.try_lock_many(map(str, range(200))))
    assert calls_of(pair.master, "wait") == before + 1


def test_an_acquire_with_the_replica_cut_off_is_refused_and_undone(pair, connect):
    client = connect(pair.url, timeout=1.5)
    client.get_lock("job").lock().unlock()
    assert replica_acknowledges(pair.master)
    pair.cut_link()
    for kind in ("plain", "fair"):
        assert_refused(KINDS[kind](client, "job"))
        wait_until(lambda: all("token" in key for key in ask(pair.master, "KEYS", "*")))
    pair.promote_replica()
    assert connect(pair.replica.url).get_lock("job").try_lock(lease=1)


def test_an_acquire_that_is_sent_again_is_acknowledged_again(pair, connect):
    with Proxy(pair.master.port) as proxy:
        lock = connect(proxy.url, timeout=1.5).get_lock("job")
        lock.lock().unlock()
        pair.cut_link()
        proxy.swallow_reply("job")
        assert_refused(lock)


def test_a_renewal_that_no_replica_acknowledges_does_not_count(pair, connect):
    hold = connect(pair.url, watchdog_lease=1.5).get_lock("job").lock()
    pair.cut_link()
    wait_until(lambda: not hold.held)
    assert ask(pair.master, "EXISTS", "job")


def test_a_master_whose_replica_was_promoted_grants_nothing(pair, connect):
    lock = connect(pair.url, timeout=1.5).get_lock("job")
    lock.lock().unlock()
    pair.promote_replica()
    wait_until(lambda: "connected_slaves:0" in ask(pair.master, "INFO", "replication"))
    assert_refused(lock)
    ask(pair.master, "CLIENT", "KILL", "TYPE", "normal")
    assert_refused(lock)


def test_replicas_that_come_and_go_are_noticed(connect):
    with RedisServer(*REPLICATION_OPTIONS) as master:
        lock = connect(master.url, watchdog_lease=1, timeout=1).get_lock("job")
        lock.lock().unlock()
        assert calls_of(master, "wait") == 0

        def waits():
            before = calls_of(master, "wait")
            eventually_lock(lock).unlock()
            return calls_of(master, "wait") > before

        with RedisServer(*REPLICATION_OPTIONS, "--replicaof", "127.0.0.1", str(master.port)):
            wait_until(waits)
            left = time.monotonic()
        wait_until(lambda: not waits())
        assert time.monotonic() - left >= 1


def test_a_number_of_replicas_is_taken_as_given(pair, connect):
    connect(pair.url, replicas=1).get_lock("job").lock().unlock()
    assert_refused(connect(pair.url, replicas=2, timeout=1).get_lock("job"))
    pair.cut_link()
    client = connect(pair.url, replicas=0, watchdog_lease=1.5)
    with client.get_lock("other"):
        wait_for_renewals(client, 1)


def test_a_proxys_passing_error_does_not_turn_acknowledgement_off(pair, connect):
    with Proxy(pair.master.port) as proxy:
        lock = connect(proxy.url, timeout=1.5).get_lock("job")
        lock.lock().unlock()
        pair.cut_link()
        proxy.replace_reply(b"-ERR upstream failure\r\n", "WAIT")
        assert_refused(lock)


def test_an_address_that_moves_to_the_promoted_replica_is_followed(pair, connect):
    with Proxy(pair.master.port) as address:
        lock = connect(address.url, watchdog_lease=1, timeout=1).get_lock("job")
        lock.lock().unlock()
        assert replica_acknowledges(pair.master)
        pair.promote_replica()
        address.target_port = pair.replica.port
        with eventually_lock(lock):
            assert ask(pair.replica, "EXISTS", "job")


def test_a_replica_or_a_demoted_master_grants_nothing(pair, connect):
    ask(pair.replica, "CONFIG", "SET", "replica-read-only", "no")
    with pytest.raises(fastlock.Unavailable, match="is a replica"):
        connect(pair.replica.url, timeout=1).get_lock("job").try_lock()
    lock = connect(pair.url, replicas=0, timeout=1).get_lock("job")
    lock.lock().unlock()
    pair.promote_replica()
    ask(pair.master, "REPLICAOF", "127.0.0.1", pair.replica.port)
    assert_refused(lock)


def test_the_requirement_for_a_silent_replica_runs_out(pair, connect):
    lock = connect(pair.url, watchdog_lease=1, timeout=1).get_lock("job")
    eventually_lock(lock).unlock()
    pair.cut_link()
    assert_refused(lock)
    eventually_lock(lock).unlock()
    assert "state=online" in ask(pair.master, "INFO", "replication")
