import asyncio
import threading
from contextlib import ExitStack

import pytest

import fastlock
from fastlock._kinds import multi_order
from fastlock.testing import RedisServer
from tests.kinds.tools import PATIENCE_S, await_queue, is_free, take_and_release
from tests.support.observing import figure, wait_for_waiters
from tests.support.programs import in_thread, program
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

TRANSFERS = """
import random, sys, threading, fastlock, redis
url, topology, seed = sys.argv[1:]
data = (redis.RedisCluster if topology == "cluster" else redis.Redis).from_url(url)
client, done = fastlock.Client(url), []
def work(rng):
    for _ in range(60):
        payer, *payees = rng.sample(range(5), rng.choice([2, 3]))
        with client.get_multi_lock(*(f"account:{number}" for number in [payer, *payees])):
            for payee in payees:
                amount = rng.randrange(1, 50)
                for number, change in [(payer, -amount), (payee, amount)]:
                    data.set(f"balance:{number}", int(data.get(f"balance:{number}")) + change)
        done.append(1)
threads = [threading.Thread(target=work, args=[random.Random(f"{seed}:{n}")]) for n in range(2)]
print("ready", flush=True)
sys.stdin.read()
for thread in threads: thread.start()
for thread in threads: thread.join()
print(len(done))
"""


def check_random_transfers(url, topology, data):
    for number in range(5):
        data.set(f"balance:{number}", 1000)
    with ExitStack() as stack:
        processes = [
            stack.enter_context(program(TRANSFERS, url, topology, seed)) for seed in range(3)
        ]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
        for process in processes:
            process.stdin.close()
        assert [process.stdout.read() for process in processes] == ["120\n"] * 3
    balances = [int(data.get(f"balance:{number}")) for number in range(5)]
    assert sum(balances) == 5000
    assert balances != [1000] * 5


def test_random_transfers_from_several_processes_keep_the_total(server, admin):
    check_random_transfers(server.url, "single", admin)


def test_it_takes_all_or_none(client, rival, admin):
    lock = client.get_multi_lock("a", "b", "c")
    with rival.get_lock("b"):
        assert lock.try_lock() is None
        assert admin.keys() == [b"b"]
        with pytest.raises(fastlock.LockTimeout):
            lock.lock(wait=0.1)
        assert admin.keys() == [b"b"]
    with lock:
        assert sorted(admin.keys()) == [b"a", b"b", b"c"]
    assert admin.keys() == []


def test_plain_members_on_one_server_cost_one_round_trip_each_way(server, connect):
    with Proxy(server.port) as proxy:
        lock = connect(proxy.url).get_multi_lock(*(f"item:{number}" for number in range(20)))
        take_and_release(lock)
        proxy.commands.clear()
        with lock.lock(wait=5, lease=60):
            assert proxy.round_trips("item:") == 1
        assert proxy.round_trips("item:") == 2


def test_repeated_names_are_merged(client, rival, admin):
    pair = client.get_read_write_lock("doc")
    nested = client.get_multi_lock("b", rival.get_lock("a"))
    with client.get_multi_lock("a", "b", "a", nested, pair.read, pair.write).try_lock() as hold:
        assert [member.name for member in hold.members] == ["a", "b", "doc"]
        assert admin.hvals("a") == [b"1"]
        assert admin.hget("doc", "mode") == b"write"


def test_bad_members_are_refused(client):
    with pytest.raises(ValueError, match="at least one"):
        client.get_multi_lock()
    with pytest.raises(TypeError, match=r"\*names"):
        client.get_multi_lock(["a", "b"])


def test_members_of_every_kind_on_two_servers(client, connect, admin):
    with RedisServer() as second, second.redis() as second_admin:
        far = connect(second.url)
        members = [
            client.get_lock("fenced", fenced=True),
            client.get_fair_lock("fair"),
            client.get_read_write_lock("written").write,
            client.get_striped_lock("stock", 4).for_key(7),
            far.get_lock("fenced"),
            fastlock.RedLock("voted", [client, far]),
        ]
        shared = far.get_read_write_lock("shared")
        lock = client.get_multi_lock(*members, shared.read)
        with lock as hold:
            assert len(hold.members) == 7
            assert not any(map(is_free, [*members, shared.write]))
            assert is_free(shared.read)
        for member in [*members, shared.write]:
            with member:
                assert not is_free(lock)
        wait_until(lambda: admin.keys() == [b"redisson_lock_token:{fenced}"])
        wait_until(lambda: second_admin.keys() == [])


def test_opposite_orders_neither_deadlock_nor_livelock(client, rival):
    inside = threading.Lock()

    def work(lock):
        for _ in range(100):
            with lock.lock(wait=PATIENCE_S):
                assert inside.acquire(blocking=False)
                inside.release()

    locks = [one.get_multi_lock(*names) for one in (client, rival) for names in ("ab", "ba")]
    for worker in [in_thread(work, lock) for lock in locks]:
        worker.result(PATIENCE_S)


def test_it_gives_way_to_code_that_nests_locks_in_the_other_order(client, rival, admin):
    with rival.get_lock("b"):
        waiter = in_thread(take_and_release, client.get_multi_lock("a", "b"))
        wait_until(admin.pubsub_channels)
        assert take_and_release(rival.get_lock("a"), wait=20)
    assert waiter.result(PATIENCE_S)


def test_members_that_are_never_free_together_do_not_starve_it(client, rival, admin):
    """Each member always has a queue, and a turn lasts longer than the first patience."""
    won = threading.Event()

    def occupy(name):
        while not won.is_set():
            take_and_release(rival.get_fair_lock(name), lambda _: won.wait(0.3))

    occupiers = [in_thread(occupy, name) for name in "aabb"]
    await_queue(admin, "a", 1)
    await_queue(admin, "b", 1)
    try:
        take_and_release(client.get_multi_lock(*map(client.get_fair_lock, "ab")), wait=20)
    finally:
        won.set()
    for occupier in occupiers:
        occupier.result(PATIENCE_S)


@pytest.fixture
def lasting_places(monkeypatch):
    """So that what a test sees of the order does not depend on the machine's speed."""
    for name in ("HEAD_START_NS", "LONGEST_DELAY_NS"):
        monkeypatch.setattr(multi_order, name, 10 * PATIENCE_S * 10**9)


def start_behind(client, admin, names, **options):
    """Returns once it has given back what its first round won, which must be "b"."""
    before = figure(client, "lock_hold_time")["count"]
    waiter = in_thread(client.get_multi_lock(*names).lock, **options)
    wait_until(lambda: figure(client, "lock_hold_time")["count"] > before and not admin.exists("b"))
    return waiter


def test_waiting_calls_that_share_a_member_go_in_order(client, rival, admin, lasting_places):
    with rival.get_lock("a"):
        first = start_behind(client, admin, "ab")
        with rival.get_lock("c"):
            second = start_behind(client, admin, "bc")
        assert take_and_release(client.get_multi_lock("b", "c"))  # One that finds all free.
        wait_for_waiters(client, 2)
        assert not second.done()
    first.result(PATIENCE_S).unlock()
    second.result(PATIENCE_S).unlock()
    assert not multi_order._latest and figure(client, "lock_wait_queue_size") == 0


@pytest.mark.parametrize("kind", ["read", "semaphore"])
def test_a_shared_member_puts_no_call_behind_another(kind, client, rival, lasting_places):
    shared = (
        client.get_semaphore("z", 9)
        if kind == "semaphore"
        else client.get_read_write_lock("z").read
    )
    with rival.get_lock("a"):
        in_thread(take_and_release, client.get_multi_lock("a", shared))
        with rival.get_lock("b"):
            wait_for_waiters(client)
            second = in_thread(client.get_multi_lock("b", shared).lock)
            wait_for_waiters(client, 2)
        second.result(PATIENCE_S).unlock()


def test_a_call_that_is_stuck_holds_up_later_ones_only_briefly(client, rival, admin):
    with rival.get_lock("a"):
        first = start_behind(client, admin, "ab")
        with rival.get_lock("c"):
            second = start_behind(client, admin, "bc")
        second.result(PATIENCE_S).unlock()
    first.result(PATIENCE_S).unlock()


def test_a_call_behind_another_keeps_half_its_wait(client, rival, admin, lasting_places):
    with rival.get_lock("a"):
        start_behind(client, admin, "ab")
        with rival.get_lock("c"):
            second = start_behind(client, admin, "bc", wait=3)
        assert second.result(PATIENCE_S).held


def test_a_holder_does_not_stand_behind_calls_that_wait_for_it(client, rival, lasting_places):
    def nest():
        with client.get_lock("a"):
            in_thread(take_and_release, client.get_multi_lock("a", "b"))
            wait_for_waiters(client)
            client.get_multi_lock("a", "c").lock().unlock()

    with rival.get_lock("c"):
        holder = in_thread(nest)
        wait_for_waiters(client, 2)
    holder.result(PATIENCE_S)


def test_a_cancelled_call_gives_up_its_place(server, rival, lasting_places):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            with rival.get_lock("a"):
                for _ in range(2):
                    with pytest.raises(TimeoutError):
                        await asyncio.wait_for(client.get_multi_lock("a", "b").lock(), 0.1)

    asyncio.run(main())
    wait_until(lambda: not multi_order._latest)


@pytest.mark.parametrize("kind", ["multi", "redlock", "both"])
def test_a_wait_in_several_parts_is_one_timeout(kind, client, rival):
    inner = "b" if kind == "multi" else fastlock.RedLock("b", [client])
    lock = inner if kind == "redlock" else client.get_multi_lock("a", inner)
    with rival.get_lock("b"):
        assert lock.try_lock() is None and lock.try_lock(wait=1) is None
    assert figure(client, "lock_timeouts") == 1


def test_a_fixed_lease_counts_from_the_last_member(client, rival, admin):
    rival.get_lock("b").lock(lease=0.045)  # Soon enough for "a" to be kept meanwhile.
    with client.get_multi_lock("a", "b").lock(wait=PATIENCE_S, lease=60):
        second_ms, first_ms = admin.pipeline().pttl("b").pttl("a").execute()
        assert first_ms > second_ms - 20


def test_losing_one_member_loses_the_hold_and_unlock_frees_the_rest(server, connect, admin):
    told = []
    hold = connect(server.url, watchdog_lease=2).get_multi_lock(*"abc").lock(on_lost=told.append)
    admin.delete("b")
    wait_until(lambda: told)
    assert not hold.held
    with pytest.raises(fastlock.LockLost):
        hold.unlock()
    assert (admin.keys(), told) == ([], [hold])


def test_a_member_that_the_caller_holds_is_re_entered(client, admin):
    with client.get_lock("a") as hold:
        with client.get_multi_lock("a", "b").try_lock():
            assert admin.hvals("a") == [b"2"]
        assert hold.held
        assert admin.keys() == [b"a"]


def test_a_member_that_fails_gives_the_others_back(client, connect, admin):
    admin.set("b", "data")
    with pytest.raises(fastlock.NameInUse):
        client.get_multi_lock(*"abc").lock()
    wait_until(lambda: admin.keys() == [b"b"])
    with RedisServer() as down:
        down.stop()
        with pytest.raises(fastlock.Unavailable):
            client.get_multi_lock("a", connect(down.url, timeout=0.2).get_lock("z")).lock()
    wait_until(lambda: admin.keys() == [b"b"])


def test_a_cancelled_task_gives_its_members_back(server, rival, admin):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.03):
                    await client.get_multi_lock(*"abc").lock()
            await asyncio.to_thread(wait_until, lambda: admin.keys() == [b"c"])

    with rival.get_lock("c"):
        asyncio.run(main())


def test_unlocking_a_members_name_leaves_the_multi_lock_alone(client, admin):
    single, both = client.get_lock("a"), client.get_multi_lock("a", "b")
    single.lock()
    with both as hold:
        single.unlock()
        with pytest.raises(fastlock.NotOwner):
            single.unlock()
        assert hold.held
    assert not admin.keys()


def test_closing_the_client_ends_a_call_that_stands_behind_another(server, rival, lasting_places):
    async def main():
        client = fastlock.asyncio.Client(server.url)
        with rival.get_lock("a"):
            calls = [asyncio.ensure_future(client.get_multi_lock("a", "b").lock()) for _ in "123"]
            await asyncio.to_thread(wait_for_waiters, client, 3)
            await client.close()
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [*map(type, asyncio.run(main()))] == [fastlock.ClientClosed] * 3
