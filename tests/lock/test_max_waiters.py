import pytest

import fastlock
from fastlock.testing import RedisServer
from tests.kinds.tools import take_and_release
from tests.support.kinds import KINDS
from tests.support.observing import figure, wait_for_waiters
from tests.support.programs import in_thread
from tests.support.waiting import wait_until

PATIENCE_S = 20


def assert_limited(client, lock, blocker):
    with blocker:
        waiters = [in_thread(take_and_release, lock) for _ in range(2)]
        wait_for_waiters(client, 2)
        assert lock.try_lock(wait=None, max_waiters=2) is None
        with pytest.raises(fastlock.LockTimeout):
            lock.lock(max_waiters=0)
        assert figure(client, "waiters_refused") == 2
        third = in_thread(lambda: lock.lock(max_waiters=3).unlock())
        wait_for_waiters(client, 3)
    for waiter in (*waiters, third):
        waiter.result(PATIENCE_S)
    lock.lock(max_waiters=0).unlock()


@pytest.mark.parametrize("kind", ["plain", "fair", "read", "write", "semaphore", "multi"])
def test_one_waiter_too_many_is_told_busy_at_once(kind, client, rival):
    blocker = KINDS["write" if kind == "read" else kind](rival, "job")
    assert_limited(client, KINDS[kind](client, "job"), blocker)


def test_the_same_for_a_redlock(connect):
    with RedisServer() as server:
        ours, theirs = connect(server.url), connect(server.url)
        assert_limited(ours, fastlock.RedLock("job", [ours]), theirs.get_lock("job"))


def test_a_redlocks_waiter_keeps_its_place_between_its_rounds(client, rival):
    lock = fastlock.RedLock("job", [client])
    with rival.get_lock("job"):
        first = in_thread(lambda: lock.lock(wait=PATIENCE_S, max_waiters=1).unlock())
        wait_for_waiters(client)
        second = in_thread(take_and_release, lock)
        wait_until(lambda: first.done() or figure(client, "lock_acquire_time_busy")["count"] >= 12)
    first.result(PATIENCE_S), second.result(PATIENCE_S)


def test_a_holder_re_enters_whoever_waits(client):
    lock = client.get_lock("job")
    with lock:
        waiter = in_thread(take_and_release, lock)
        wait_for_waiters(client)
        assert lock.lock(max_waiters=1).held
        lock.unlock()
    waiter.result(PATIENCE_S)


@pytest.mark.parametrize("limit", [-1, 1.5, "3", True])
def test_it_is_a_whole_number(client, limit):
    with pytest.raises(ValueError, match="max_waiters must be"):
        client.get_lock("job").lock(max_waiters=limit)
