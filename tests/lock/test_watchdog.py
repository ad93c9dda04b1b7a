import ctypes
import gc
import os
import queue
import threading
import weakref

import pytest

import fastlock
from fastlock import LockLost, NotOwner, Unavailable
from tests.support.actors import TaskActor, ThreadActor
from tests.support.observing import figure, wait_for_renewals
from tests.support.programs import run_program
from tests.support.proxy import Proxy
from tests.support.relay import Relay
from tests.support.waiting import wait_until

LEASE_S = 0.9


@pytest.fixture
def quick(server, connect):
    return connect(server.url, watchdog_lease=LEASE_S)


def test_validity_counts_from_the_request(server, connect):
    with Relay(server.port) as relay:
        lock = connect(relay.url).get_lock("name")
        with lock:
            relay.delay(0.15)
        assert lock.lock(lease=10).remaining < 10 * 0.99 - 0.3


def test_a_reply_that_comes_after_the_lease_is_no_success(server, connect):
    with Relay(server.port) as relay:
        lock = connect(relay.url, timeout=1).get_lock("name")
        with lock:
            relay.delay(0.05)
        with pytest.raises(Unavailable, match="after the lease"):
            lock.try_lock(lease=0.05)


@pytest.mark.parametrize("lease", [None, 100])
def test_a_deleted_key_is_reported_once(quick, admin, lease):
    told = queue.SimpleQueue()
    hold = quick.get_lock("name").lock(lease=lease, on_lost=told.put)
    admin.delete("name")
    assert told.get(timeout=10) is hold
    assert (hold.held, hold.remaining) == (False, 0)
    for call in (hold.check, lambda: hold.extend(lease=5), hold.unlock):
        with pytest.raises(LockLost, match="gone"):
            call()
    hold.unlock()
    assert figure(quick, "lock_losses_gone") == 1
    assert told.empty()
    assert not admin.exists("name")


def test_a_loss_that_the_release_finds_is_reported(client, admin):
    told = queue.SimpleQueue()
    with pytest.raises(LockLost), client.get_lock("name").lock(on_lost=told.put) as hold:
        admin.delete("name")
    assert told.get(timeout=10) is hold
    assert figure(client, "lock_losses_gone") == 1


def test_the_bodys_exception_wins_over_a_loss(client, admin):
    with pytest.raises(KeyError), client.get_lock("name"):
        admin.delete("name")
        raise KeyError


def test_a_lost_hold_does_not_enter_a_block(client):
    told = queue.SimpleQueue()
    hold = client.get_lock("name").lock(lease=0.2, on_lost=told.put)
    while hold.held:  # Spinning, to get there before the supervisor does.
        pass
    with pytest.raises(LockLost), hold:
        pytest.fail("entered")
    assert told.get(timeout=10) is hold


def test_a_reentry_that_comes_too_late_is_not_kept_out_by_its_own_field(server, connect):
    with Proxy(server.port) as proxy:
        lock = connect(proxy.url).get_lock("name")
        with lock, lock:
            pass
        outer = lock.lock(lease=0.7)
        proxy.swallow_reply("recount", cut=False)
        assert lock.try_lock().held
        assert not outer.held


def test_a_holder_that_cannot_renew_is_told(quick, server):
    told = queue.SimpleQueue()
    hold = quick.get_lock("name").lock(on_lost=told.put)
    server.stop()
    assert told.get(timeout=10) is hold
    with pytest.raises(LockLost, match="could not be renewed"):
        hold.unlock()


@pytest.mark.logs_failure
def test_a_stuck_or_failing_callback_holds_up_nothing(quick, caplog):
    free, told = threading.Event(), threading.Event()
    kept = quick.get_lock("kept").lock()
    quick.get_lock("stuck").lock(lease=0.1, on_lost=lambda _: free.wait())
    quick.get_lock("failing").lock(lease=0.1, on_lost=lambda _: 1 / 0)
    quick.get_lock("last").lock(lease=0.3, on_lost=lambda _: told.set())
    assert told.wait(10)
    wait_for_renewals(quick, 2)
    free.set()
    assert kept.held
    assert "on_lost of lock 'failing' failed" in caplog.text


def test_after_a_loss_the_next_acquire_is_a_new_hold(client, admin):
    lock = client.get_lock("name")
    old = lock.lock()
    admin.delete("name")
    new = lock.lock()
    assert (old.held, new.held, admin.hvals("name")) == (False, True, [b"1"])
    with pytest.raises(LockLost):
        old.unlock()
    assert lock.is_owned()


def test_renewal_runs_only_while_a_level_without_a_lease_is_open(quick):
    lock = quick.get_lock("name")
    outer = lock.lock(lease=LEASE_S)
    with lock:
        wait_for_renewals(quick, 4)
        assert outer.held
    wait_until(lambda: not outer.held)
    assert figure(quick, "lock_lease_expirations") == 1


def test_a_fixed_lease_left_to_run_out_costs_nothing(client, caplog):
    lock = client.get_lock("name")
    hold_ref = weakref.ref(lock.lock(lease=0.2))
    wait_until(lambda: hold_ref() is None)
    with pytest.raises(NotOwner) as raised:
        lock.unlock()
    assert raised.type is NotOwner
    assert not caplog.records


def test_max_hold_stops_renewal(quick, admin, caplog):
    hold = quick.get_lock("name").lock(max_hold=0.5)
    wait_until(lambda: not admin.exists("name"))
    assert not hold.held
    assert "max_hold" in caplog.text


@pytest.mark.parametrize("actor_class", [ThreadActor, TaskActor])
def test_renewal_lasts_only_while_someone_can_release(server, admin, caplog, actor_class):
    client = actor_class.interface.Client(server.url, watchdog_lease=LEASE_S)
    ended, alive = actor_class(), actor_class()
    handed_on = ended.do(client.get_lock("handed on").lock)
    ended.do(client.get_lock("forgotten").lock)
    alive.do(client.get_lock("owned").lock)
    ended.end()
    wait_until(lambda: not admin.exists("forgotten"))
    assert "'forgotten' was never released" in caplog.text
    assert handed_on.held
    assert admin.exists("handed on", "owned") == 2

    del handed_on
    wait_until(lambda: not admin.exists("handed on"))
    alive.do(client.get_lock("owned").unlock)
    alive.do(client.close)
    alive.end()


def test_a_live_hold_keeps_its_client_alive(server):
    client = fastlock.Client(server.url, watchdog_lease=LEASE_S)
    client.get_lock("name").lock()
    client_ref = weakref.ref(client)
    del client
    gc.collect()
    wait_for_renewals(client_ref(), 1)
    client_ref().get_lock("name").unlock()
    assert client_ref() is None


@pytest.mark.alone
def test_100_000_locks_survive_the_gil_and_a_pause(server):
    # In a process of its own, since it holds the GIL for six seconds.
    run_program(
        "import sys; from tests.lock.test_watchdog import hold_many; hold_many()", server.url
    )


def hold_many():
    import redis

    client = fastlock.Client(watchdog_lease=3)
    holds = client.try_lock_many(f"item:{number}" for number in range(100_000))
    wait_for_renewals(client, 300_000)
    if os.path.isdir("/proc/self/task"):
        assert len(os.listdir("/proc/self/task")) <= 4
    ctypes.PyDLL(None).sleep(6)
    assert all(hold.held for hold in holds)
    admin = redis.Redis.from_url(os.environ["FASTLOCK_URL"])
    admin.client_pause(1500)
    wait_for_renewals(client, 400_000)
    assert all(hold.held for hold in holds)
    assert admin.dbsize() - len(admin.keys("fastlock_note:*")) == 100_000
    client.unlock_many(holds)
    assert admin.dbsize() == 0
