import os
import queue
import time

import pytest

import fastlock
from fastlock import ClientClosed, CommandError, Interrupted, LockLost, LockTimeout, NotOwner
from tests.support.waiting import wait_until

SINGLE = ["plain", "fenced", "fair", "read", "write", "striped"]
REENTRANT = [*SINGLE, "multi", "redlock"]


def wait_for_waiter(side):
    wait_until(lambda: side.figure("lock_wait_queue_size"))


def assert_becomes_free(them):
    assert them.do(them.lock.try_lock, wait=10)
    them.do(them.lock.unlock)


def test_it_excludes_until_released(us, them):
    assert us.do(us.lock.remaining) is None
    assert us.do(us.lock.info) is None
    hold = us.do(us.lock.lock, label="café")
    assert hold.held
    assert 20 < hold.remaining < 30
    assert 20 < us.do(us.lock.remaining) <= 30
    assert them.do(them.lock.try_lock) is None
    assert them.do(them.lock.try_lock, wait=0.02) is None
    with pytest.raises(LockTimeout):
        them.within(lambda: them.lock.lock(wait=0.02), pytest.fail).result()
    with pytest.raises(NotOwner):
        them.do(them.lock.unlock)
    assert (us.do(us.lock.is_locked), us.do(us.lock.is_owned)) == (True, True)
    assert not them.do(them.lock.is_owned)
    (holder, *_) = them.do(them.lock.info).holders
    assert (holder.pid, holder.label, holder.state) == (os.getpid(), "café", "held")

    waiting = them.start(them.lock.lock)
    wait_for_waiter(them)
    us.do(us.lock.unlock)
    assert waiting.result(10).held
    assert not hold.held
    with pytest.raises(NotOwner):
        us.do(us.lock.unlock)


@pytest.mark.parametrize("kind", REENTRANT)
def test_only_the_owner_reenters_but_anyone_can_release_a_hold(us, them, kind):
    outer, inner = us.do(us.lock.lock), us.do(us.lock.try_lock)
    assert us.do(us.lock.hold_count) == 2
    neighbour = us.another_owner()
    assert neighbour.do(us.lock.hold_count) == 0
    with pytest.raises(NotOwner):
        neighbour.do(us.lock.unlock)
    if kind != "read":
        assert neighbour.do(us.lock.try_lock) is None

    us.do(us.lock.unlock)
    assert (outer.held, inner.held) == (True, False)
    assert them.do(them.lock.try_lock) is None
    neighbour.do(outer.unlock)
    neighbour.do(outer.unlock)
    assert us.do(us.lock.hold_count) == 0
    assert_becomes_free(them)


def test_a_block_releases_and_its_exception_passes(us, them):
    assert us.within(lambda: us.lock, lambda hold: hold.held).result()
    with pytest.raises(ZeroDivisionError):
        us.within(lambda: us.lock, lambda _: 1 / 0).result()
    hold = us.do(us.lock.lock)
    us.within(lambda: hold, lambda same: same.check()).result()
    assert not hold.held
    assert_becomes_free(them)


def test_a_fixed_lease_ends_by_itself_and_its_holder_is_told_first(us, them):
    told = queue.SimpleQueue()
    us.do(us.lock.is_locked)
    hold = us.do(us.lock.lock, lease=0.25, on_lost=told.put)
    assert them.do(them.lock.try_lock, wait=10)
    assert not hold.held
    assert told.get(timeout=10) is hold
    with pytest.raises(LockLost):
        hold.check()
    with pytest.raises(LockLost):
        us.do(us.lock.unlock)
    assert them.do(them.lock.is_owned)
    assert told.empty()


def test_the_watchdog_renews_until_the_lock_is_broken(side, them):
    us, told = side(watchdog_lease=1.2), queue.SimpleQueue()
    hold = us.do(us.lock.lock, on_lost=told.put)
    first_end_s = time.monotonic() + hold.remaining
    wait_until(lambda: time.monotonic() + hold.remaining > first_end_s + 0.2)
    assert them.do(them.lock.try_lock) is None

    assert not us.do(hold.wait_lost, 0.01)
    ended = us.another_owner().start(hold.wait_lost)
    breaker = side()
    assert breaker.do(breaker.lock.force_unlock)
    assert ended.result(10)
    assert told.get(timeout=10) is hold
    with pytest.raises(LockLost):
        us.do(hold.unlock)
    assert_becomes_free(them)


def test_extending_and_reentering_only_raise_the_lease(us, kind):
    hold = us.do(us.lock.lock, lease=20)
    us.do(hold.extend, lease=100)
    us.do(hold.extend, lease=1)
    if kind in REENTRANT:
        us.do(us.lock.lock, lease=1)
        us.do(us.lock.unlock)
    assert 80 < hold.remaining < 100
    assert 80 < us.do(us.lock.remaining) <= 100


def test_a_wait_that_is_ended_leaves_nothing(us, them, side):
    us.do(us.lock.lock)
    interrupt = fastlock.Interrupt()
    waiting = them.start(them.lock.lock, interrupt=interrupt)
    wait_for_waiter(them)
    interrupt.set()
    with pytest.raises(Interrupted):
        waiting.result(10)

    def try_under_deadline():
        with fastlock.deadline(0.02):
            return them.lock.try_lock(wait=100)

    assert them.do(try_under_deadline) is None
    waiting = them.start(them.lock.lock)
    wait_for_waiter(them)
    them.close()
    with pytest.raises(ClientClosed):
        waiting.result(10)
    us.do(us.lock.unlock)
    assert_becomes_free(side(rival=True))


def test_closing_reports_a_hold_lost_and_leaves_its_key(us, them):
    hold = us.do(us.lock.lock)
    us.close()
    assert not hold.held
    with pytest.raises(LockLost):
        us.do(hold.unlock)
    with pytest.raises(ClientClosed):
        us.do(us.lock.lock)
    assert them.do(them.lock.try_lock) is None


@pytest.mark.parametrize("kind", [*SINGLE, "semaphore"])
def test_commands_run_only_under_the_hold_and_a_commit_passes_it_on(us, them):
    hold, key = us.do(us.lock.lock), f"{{{us.lock.name}}}:data"
    assert us.do(hold.execute, "SET", key, 1) == b"OK"
    waiting = them.start(them.lock.lock)
    wait_for_waiter(them)
    with pytest.raises(CommandError, match="command 2 of 3, LPOP"):
        us.do(hold.commit, ("INCR", key), ("LPOP", key), ("INCR", key))
    assert hold.held and not waiting.done()
    assert us.do(hold.commit, ("INCR", key), ("GET", key)) == [3, b"3"]
    assert not hold.held
    theirs = waiting.result(10)
    with pytest.raises(NotOwner):
        us.do(hold.execute, "DEL", key)

    breaker = us.another_owner()
    assert breaker.do(them.lock.force_unlock)
    with pytest.raises(LockLost):
        them.do(theirs.commit, ("INCR", key))
    assert us.do(us.do(us.lock.lock).commit, ("GETDEL", key)) == [b"3"]


@pytest.mark.parametrize("kind", ["plain", "fenced", "fair", "write", "striped", "semaphore"])
def test_a_ticket_is_adopted_once_with_no_gap(us, them, side):
    hold, worker = us.do(us.lock.lock), side()
    waiting = them.start(them.lock.lock)
    wait_for_waiter(them)
    ticket = us.do(hold.detach, lease=600)
    assert not hold.held
    assert 590 < us.do(us.lock.remaining) <= 600
    us.close()

    adopted = worker.do(worker.clients[0].adopt, ticket)
    assert (adopted.name, adopted.stripe) == (hold.name, hold.stripe)
    assert 20 < worker.do(worker.lock.remaining) <= 30
    with pytest.raises(LockLost, match="adopted already"):
        worker.do(worker.clients[0].adopt, ticket)
    assert not waiting.done()
    worker.do(worker.lock.unlock)
    assert waiting.result(10).held
    with pytest.raises(LockLost):
        worker.do(worker.clients[0].adopt, ticket)
    assert them.do(them.lock.is_owned)
