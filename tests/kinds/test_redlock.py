import asyncio
import threading
import time
from contextlib import ExitStack

import pytest

import fastlock
from fastlock.testing import RedisServer
from tests.kinds.tools import PATIENCE_S, is_free, take_and_release
from tests.support.programs import in_thread
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

# Longer than the test's own limit: a call that waited for a dead server would fail the test.
NO_TIMEOUT = 600


class Trio:
    """Three servers, each behind a proxy."""

    def __init__(self, stack):
        self._stack = stack
        self.servers = [stack.enter_context(RedisServer()) for _ in range(3)]
        self.admins = [stack.enter_context(server.redis()) for server in self.servers]
        self.proxies = [stack.enter_context(Proxy(server.port)) for server in self.servers]

    def lock(self, **options):
        clients = [fastlock.Client(proxy.url, **options) for proxy in self.proxies]
        for client in clients:
            self._stack.enter_context(client)
        self._stack.callback(self.heal)  # So that closing has no release left to wait for.
        return fastlock.RedLock("job", clients)

    def warm_lock(self, **options):
        """One whose clients have connected and loaded their scripts."""
        lock = self.lock(**options)
        for member in lock._target.members:  # A short timeout may not be enough to connect.
            wait_until(member.client.ping, 60, ignore=fastlock.Unavailable)
        with lock as hold:
            wait_until(lambda: hold.held and len(hold.members) == 3)
        self.await_votes(0, 0, 0)
        return lock

    def heal(self):
        for server, proxy in zip(self.servers, self.proxies, strict=True):
            server.start()
            proxy.resume()

    def await_votes(self, *expected):
        wait_until(lambda: tuple(admin.exists("job") for admin in self.admins) == expected)


@pytest.fixture
def trio():
    with ExitStack() as stack:
        yield Trio(stack)


def test_a_majority_wins_and_a_minority_is_given_back(trio):
    lock = trio.warm_lock()
    trio.admins[0].set("job", "somebody", ex=600)
    assert not lock.is_locked()
    with lock.lock(wait=PATIENCE_S):
        trio.await_votes(1, 1, 1)
        assert lock.is_locked()
    trio.await_votes(1, 0, 0)
    trio.admins[1].set("job", "somebody", ex=600)
    assert lock.try_lock() is None
    with pytest.raises(fastlock.LockTimeout):
        lock.lock(wait=0.1)
    trio.await_votes(1, 1, 0)


@pytest.mark.parametrize("fault", ["killed", "silent"])
@pytest.mark.parametrize("index", range(3))
def test_a_dead_minority_costs_no_wait(trio, fault, index):
    lock, rival = trio.warm_lock(timeout=NO_TIMEOUT), trio.lock(timeout=NO_TIMEOUT)
    (trio.servers[index].stop if fault == "killed" else trio.proxies[index].silence)()
    with lock.try_lock() as hold, lock.try_lock():
        hold.extend(lease=100)
        assert lock.hold_count() == 2
        assert lock.remaining() > 50
        assert rival.try_lock() is None
        waiter = in_thread(take_and_release, rival)
    assert waiter.result(PATIENCE_S)
    lock.lock()
    assert rival.force_unlock()
    assert not lock.is_owned()


def test_too_few_servers_is_unavailable_and_not_busy(trio):
    lock = trio.warm_lock(timeout=0.5)
    trio.servers[0].stop()
    trio.proxies[1].silence()
    with pytest.raises(fastlock.Unavailable, match="2 of the 3"):
        lock.lock()
    wait_until(lambda: not trio.admins[2].exists("job"))
    trio.admins[2].set("job", "somebody", ex=600)
    for call in (lock.try_lock, lock.is_locked):
        with pytest.raises(fastlock.Unavailable):
            call()


def test_validity_is_the_lease_less_elapsed_time_and_drift(trio):
    lock = trio.warm_lock()
    for proxy in trio.proxies[1:]:
        proxy.delay(0.15)
    with lock.lock(lease=100) as hold:
        assert hold.remaining <= 100 - 1 - 0.3


def test_a_majority_that_comes_after_the_lease_is_no_success(trio):
    lock = trio.warm_lock(timeout=0.5)
    for proxy in trio.proxies[1:]:
        proxy.delay(0.1)
    with pytest.raises(fastlock.Unavailable):
        lock.try_lock(lease=0.1)


def test_a_majority_renews_it_and_losing_the_majority_loses_it(trio):
    told = []
    hold = trio.warm_lock(watchdog_lease=1.5, timeout=1).lock(on_lost=told.append)
    trio.await_votes(1, 1, 1)
    trio.servers[0].stop()
    wait_until(lambda: hold.held and sum(member.held for member in hold.members) == 2)
    assert not is_free(trio.lock(timeout=1))
    assert (hold.held, told) == (True, [])
    trio.proxies[1].silence()
    wait_until(lambda: told)
    with pytest.raises(fastlock.LockLost):
        hold.unlock()
    assert told == [hold]


def test_a_late_vote_is_renewed_and_counts(trio):
    lock = trio.warm_lock(watchdog_lease=2, timeout=30)
    late = trio.proxies[2].hold_request("job")
    with lock as hold:
        assert len(hold.members) == 2
        late.deliver()
        # Nobody looks at the hold meanwhile, so the engine alone keeps the late vote alive.
        unrenewed_until = time.monotonic() + 2.1
        wait_until(lambda: time.monotonic() > unrenewed_until)
        trio.admins[0].delete("job")
        assert lock.is_owned()
        assert len(hold.members) == 3
    trio.await_votes(0, 0, 0)


def test_an_interrupt_after_the_win_keeps_the_late_vote(trio):
    lock = trio.warm_lock(timeout=30)
    late = trio.proxies[2].hold_request("job")
    interrupt = fastlock.Interrupt()
    with lock.lock(interrupt=interrupt) as hold:
        late.wait()
        interrupt.set()
        assert hold.held
        late.deliver()
        wait_until(lambda: hold.held and len(hold.members) == 3)


def test_a_vote_that_comes_after_the_release_is_given_back(trio):
    lock = trio.warm_lock(timeout=30)
    late = trio.proxies[2].hold_request("job")
    with lock:
        late.wait()  # A vote that is not yet sent at the release is never sent.
    late.deliver()
    trio.await_votes(0, 0, 0)


def test_a_vote_that_comes_after_its_event_loop_closed_is_released(trio):
    trio.warm_lock()
    clients = [fastlock.asyncio.Client(proxy.url, timeout=30) for proxy in trio.proxies]
    late = trio.proxies[2].hold_request("job")

    async def take():
        return await fastlock.asyncio.RedLock("job", clients).lock()

    async def finish(hold):
        await hold.unlock()
        for client in clients:
            await client.close()

    hold = asyncio.run(take())
    late.deliver()
    wait_until(lambda: hold.held and len(hold.members) == 3)
    asyncio.run(finish(hold))
    trio.await_votes(0, 0, 0)


def test_one_holder_while_one_server_is_killed_and_another_is_slow(trio):
    inside, turns, unconfirmed = threading.Lock(), [], []
    locks = [trio.warm_lock(watchdog_lease=5) for _ in range(3)]
    trio.proxies[1].delay(0.005)

    def work(lock):
        for _ in range(12):
            hold = lock.lock(wait=PATIENCE_S)
            assert inside.acquire(blocking=False), "two holders"
            turns.append(hold)
            if len(turns) == 8:
                trio.servers[0].stop()
            time.sleep(0.002)
            inside.release()
            try:
                hold.unlock()
            except (fastlock.Unavailable, fastlock.LockLost):
                unconfirmed.append(hold)

    for worker in [in_thread(work, lock) for lock in [*locks, locks[0]]]:
        worker.result(100)
    assert len(turns) == 48
    # Only the holder at the kill, the one before and the next can have needed that server's vote.
    assert len(unconfirmed) <= 3


def test_two_clients_of_one_address_are_refused(server, connect):
    with pytest.raises(ValueError, match="one server"):
        fastlock.RedLock("job", [connect(server.url), connect(f"{server.url}/1")])


@pytest.mark.parametrize("database", [0, 1])
def test_one_server_under_two_addresses_is_refused_on_contact(trio, connect, database):
    urls = [trio.servers[0].url, f"{trio.proxies[0].url}/{database}", trio.proxies[1].url]
    trio.proxies[1].silence()
    lock = fastlock.RedLock("job", map(connect, urls))
    with pytest.raises(ValueError, match="one server"):
        lock.try_lock()
    trio.heal()
    wait_until(lambda: not trio.admins[0].info("keyspace"))


def test_clients_of_the_wrong_sort_are_refused(client):
    with pytest.raises(ValueError, match="3 or 5"):
        fastlock.RedLock("job", [])
    with pytest.raises(TypeError, match=r"asyncio\.Client"):
        fastlock.asyncio.RedLock("job", [client])
