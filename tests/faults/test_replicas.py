"""Replica acknowledgement on a lone address."""

import subprocess
import time

import pytest

import fastlock
from fastlock.testing import RedisServer
from tests.faults.tools import KINDS, calls_of, eventually_lock, frozen
from tests.support.observing import wait_for_renewals
from tests.support.proxy import Proxy
from tests.support.replication import REPLICATION_OPTIONS, Replicated, ask, replica_acknowledges
from tests.support.tools import require
from tests.support.waiting import wait_until


@pytest.fixture
def pair():
    with Replicated() as started:
        # The first write can find a replica in sync that the master does not yet stream to.
        started.wait_healthy()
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


def test_a_renewal_that_a_required_replica_lacks_does_not_count(pair, connect):
    hold = connect(pair.url, watchdog_lease=1.5, replicas=1).get_lock("job").lock()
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
        lock = connect(master.url, watchdog_lease=3, timeout=1).get_lock("job")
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
        assert time.monotonic() - left >= 3 / 6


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


def replicas_awaited(master):
    """How many replicas one acquire through a proxy asks for."""
    with Proxy(master.port) as proxy, fastlock.Client(proxy.url) as client:
        eventually_lock(client.get_lock("job")).unlock()
        return max((int(one.args[1]) for one in proxy.commands if one.name == "WAIT"), default=0)


def test_every_replica_must_have_a_grant(connect):
    with Replicated(replicas=2) as trio:
        trio.wait_healthy()
        assert replicas_awaited(trio.master) == 2
        lock, lenient = (
            connect(trio.url, timeout=1.5, replicas=n).get_lock("job") for n in ("auto", 1)
        )
        lock.lock().unlock()
        trio.cut_link()
        assert_refused(lock)
        eventually_lock(lenient).unlock()
        trio.heal_link()
        with eventually_lock(lock):
            assert all(ask(replica, "EXISTS", "job") for replica in trio.replicas)


@pytest.mark.parametrize("fate", ["killed", "silent"])
def test_a_lost_replica_pauses_new_locks_and_costs_no_hold(fate, pair, connect):
    client = connect(pair.url, watchdog_lease=9, timeout=0.5)
    holds = [make(client, kind).lock() for kind, make in KINDS.items()]
    fixed = client.get_lock("fixed").lock(lease=60)
    lost_at = time.monotonic()
    pair.replica.stop() if fate == "killed" else pair.cut_link()
    wait_until(lambda: is_paused(client.get_lock("new")))
    wait_until(lambda: not ask(pair.master, "EXISTS", "new"))
    fixed.extend(lease=600)
    eventually_lock(client.get_lock("new")).unlock()
    assert time.monotonic() - lost_at >= 9 / 6
    wait_for_renewals(client, len(holds))
    assert fixed.remaining > 500
    client.unlock_many([*holds, fixed])


def is_paused(lock):
    try:
        lock.try_lock().unlock()
    except fastlock.Unavailable as error:
        return "new locks pause for 1.5 s" in str(error)


def test_a_silent_replica_that_catches_up_is_required_again(pair, connect):
    lock = connect(pair.url, watchdog_lease=3, timeout=1).get_lock("job")
    lock.lock().unlock()
    with frozen(pair.replica):
        eventually_lock(lock).unlock()
    pair.link.delay(0.1)

    def is_awaited():
        with eventually_lock(lock):
            owners = [ask(server, "HKEYS", "job") for server in (pair.master, pair.replica)]
        return owners[0] == owners[1]

    wait_until(is_awaited)


def test_a_tool_that_poses_as_a_replica_stops_nothing(connect):
    require("redis-cli")
    with RedisServer(*REPLICATION_OPTIONS) as master:
        lock = connect(master.url, watchdog_lease=600).get_lock("job")
        lock.lock().unlock()
        command = ["redis-cli", "-p", str(master.port), "--replica"]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as tool:
            try:
                wait_until(lambda: "state=online" in ask(master, "INFO", "replication"))
                before = calls_of(master, "info")
                wait_until(lambda: lock.lock().unlock() or calls_of(master, "info") > before + 4)
                connect(master.url, watchdog_lease=600).get_lock("job").lock().unlock()
            finally:
                tool.kill()
        lock.lock().unlock()


def test_a_holder_is_told_when_the_address_moves_after_the_pause(pair, connect):
    with Proxy(pair.master.port) as address:
        client = connect(address.url, watchdog_lease=3)
        client.get_lock("job").lock().unlock()
        pair.promote_replica()
        hold = eventually_lock(client.get_lock("job"))
        address.target_port = pair.replica.port
        wait_until(lambda: not hold.held)
        assert client.metrics().as_dict()["lock_losses_gone"] == 1


def test_a_failed_attempt_does_not_make_the_next_one_busy(pair, connect):
    client = connect(pair.url, replicas=1, timeout=0.6)
    job = client.exclusive("sync", on_busy=lambda: "busy")(lambda: "ran")
    assert job() == "ran"
    pair.cut_link()
    for _ in range(4):
        with pytest.raises(fastlock.Unavailable):
            job()
    pair.heal_link()
    assert job() == "ran"


def test_a_release_does_not_wait_for_replicas_and_follows_a_promotion(pair, connect):
    with Proxy(pair.master.port) as address:
        client = connect(address.url, watchdog_lease=600)
        holds = [make(client, kind).lock() for kind, make in KINDS.items()]
        pair.cut_link()
        client.unlock_many(holds)
        pair.promote_replica()
        assert ask(pair.replica, "EXISTS", "plain")
        address.target_port = pair.replica.port
        address.cut()
        wait_until(lambda: all("token" in key for key in ask(pair.replica, "KEYS", "*")))


def test_closing_sees_a_release_through_to_the_replica(pair, connect):
    client = connect(pair.url)
    hold = client.get_lock("job").lock()
    pair.link.delay(0.05)
    hold.unlock()
    client.close()
    assert not ask(pair.replica, "EXISTS", "job")


def test_a_release_is_forgotten_once_the_replica_has_it(pair, connect):
    with Proxy(pair.master.port) as proxy:
        client = connect(proxy.url)
        client.get_lock("forgotten").lock().unlock()
        wait_until(lambda: any(one.args[:2] == [b"WAIT", b"0"] for one in proxy.commands))
        client.get_lock("other").is_locked()  # Its reply follows that of the WAIT.
        proxy.commands.clear()
        proxy.cut()
        eventually_lock(client.get_lock("other")).unlock()
        assert not proxy.round_trips("forgotten")


def test_a_release_during_the_pause_follows_the_address(pair, connect):
    with Proxy(pair.master.port) as address:
        client = connect(address.url, watchdog_lease=600, timeout=1.5)
        hold = client.get_lock("job").lock()
        pair.promote_replica()
        assert_refused(client.get_lock("other"))
        hold.unlock()
        address.target_port = pair.replica.port
        wait_until(lambda: not ask(pair.replica, "EXISTS", "job"))
