"""What the semaphore has besides the contract of every lock."""

import asyncio
import os
import signal
import time

import pytest

import fastlock
from fastlock import FastlockError, LockLost, NameInUse
from tests.faults.tools import start_waiter
from tests.kinds.tools import PATIENCE_S, fill
from tests.support.acl import url_for_user
from tests.support.hot_name import await_no_keys
from tests.support.observing import wait_for_renewals
from tests.support.programs import in_thread, program
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

HOLDERS, QUEUE = "{api}:timeout", "fastlock_wait:permit_queue:{api}"
ENTRIES = "fastlock_wait:permit_entries:{api}"


def stored(admin):
    return int(admin.get("api")), admin.zcard(HOLDERS)


def test_it_has_so_many_holders_and_is_never_reentered(client, admin):
    semaphore = client.get_semaphore("api", permits=3)
    assert semaphore.available() == 3 and admin.keys() == []
    holds = [semaphore.try_lock() for _ in range(4)]
    assert all(holds[:3]) and holds[3] is None
    assert stored(admin) == (0, 3) and semaphore.available() == 0 and semaphore.hold_count() == 3
    now_ms = time.time() * 1000
    assert all(
        20_000 < end - now_ms <= 30_001 for _, end in admin.zrange(HOLDERS, 0, -1, withscores=True)
    )
    semaphore.unlock()
    assert [hold.held for hold in holds[:3]] == [True, True, False]
    assert stored(admin) == (1, 2)


def test_the_limit_holds_and_is_reached_among_tasks_of_several_clients(server, admin):
    inside, most = 0, 0

    async def call(semaphore):
        nonlocal inside, most
        for _ in range(5):
            async with semaphore:
                inside += 1
                most = max(most, inside)
                await asyncio.sleep(0.002)
                inside -= 1

    async def main():
        clients = [fastlock.asyncio.Client(server.url) for _ in range(3)]
        await asyncio.gather(*(call(one.get_semaphore("api", 4)) for one in clients * 30))
        for one in clients:
            await one.close()

    asyncio.run(main())
    assert most == 4 and stored(admin) == (4, 0)


def test_waiters_are_served_in_order_whoever_releases(server, connect, admin):
    holds = [connect(server.url).get_semaphore("api", 2).lock() for _ in range(2)]
    clients, waiters = [connect(server.url) for _ in range(2)], []
    for client in clients * 3:
        waiters.append(start_waiter(client, client.get_semaphore("api", 2)))
        wait_until(lambda: admin.llen(QUEUE) == len(waiters))
    for number, waiter in enumerate(waiters):
        holds.pop(0).unlock()
        holds.append(waiter.result(PATIENCE_S))
        assert not any(later.done() for later in waiters[number + 1 :])


@pytest.mark.parametrize("first_goes_by", ["winning", "giving up", "cancelling"])
def test_only_the_first_waiter_listens_for_releases(server, connect, admin, first_goes_by):
    def listeners():
        return admin.pubsub_numsub("redisson_sc:{api}")[0][1]

    hold, stop = connect(server.url).get_semaphore("api", 1).lock(), fastlock.Interrupt()
    wait = 3 if first_goes_by == "giving up" else None
    waiters = []
    for options in [{"wait": wait, "interrupt": stop}, {}, {}, {}]:
        waiters.append(in_thread(connect(server.url).get_semaphore("api", 1).lock, **options))
        wait_until(lambda: admin.llen(QUEUE) == len(waiters))
    wait_until(lambda: listeners() == 1)

    with admin.pubsub() as watcher:
        client_id = admin.lindex(QUEUE, 1).decode().split(":")[0]
        watcher.subscribe(f"redisson_lock__channel:{{api}}:{client_id}")
        assert watcher.get_message(timeout=PATIENCE_S)["type"] == "subscribe"
        if first_goes_by == "winning":
            hold.unlock()
        elif first_goes_by == "cancelling":
            stop.set()
        assert watcher.get_message(timeout=PATIENCE_S)["data"].endswith(b" 0")  # A prompt.
    wait_until(lambda: admin.llen(QUEUE) == 3 and listeners() == 1)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_permits_of_a_dead_holder_and_its_waiters_come_back(server, client, admin, fate):
    source = """
        import threading, fastlock
        semaphore = fastlock.Client(watchdog_lease=0.6).get_semaphore("api", 1)
        hold = semaphore.lock()
        for _ in range(3):
            threading.Thread(target=semaphore.lock).start()
    """
    with program(source, url=server.url) as process:
        wait_until(lambda: admin.llen(QUEUE) == 3, PATIENCE_S)
        os.kill(process.pid, fate)
        assert client.get_semaphore("api", 1).try_lock(wait=20)
    assert stored(admin) == (0, 1)


def test_a_repeated_request_takes_or_returns_one_permit(server, connect, admin):
    with Proxy(server.port) as proxy:
        semaphore = connect(proxy.url).get_semaphore("api", 5)
        semaphore.lock().unlock()
        faults = [proxy.swallow_reply(action) for action in ("acquire", "permit_to_queue")]
        with semaphore:
            assert stored(admin) == (4, 1)
        assert stored(admin) == (5, 0) and all(fault.answered.is_set() for fault in faults)


def test_a_pinned_number_wins_and_is_logged_once(client, rival, caplog):
    first, mistaken = client.get_semaphore("api", 1), rival.get_semaphore("api", 5)
    first.set_permits(1)
    with first:
        assert mistaken.try_lock() is None
    with mistaken:
        assert mistaken.available() == 0
    (record,) = caplog.records
    assert "has 1 permits" in record.getMessage() and "permits=5" in record.getMessage()
    assert "set_permits(None)" in record.getMessage()


def test_set_permits_wakes_waiters_and_takes_nothing_away(client, rival, admin, caplog):
    semaphore = client.get_semaphore("api", 1)
    holds = [semaphore.lock()]
    waiters = [start_waiter(client, semaphore) for _ in range(2)]
    semaphore.set_permits(3)
    holds += [waiter.result(PATIENCE_S) for waiter in waiters]
    semaphore.set_permits(0)
    assert stored(admin) == (-3, 3) and semaphore.available() == 0
    client.unlock_many(holds)
    assert stored(admin) == (0, 0) and rival.get_semaphore("api", 1).try_lock() is None


def test_a_missing_counter_is_made_again_less_the_holders(client, admin):
    semaphore = client.get_semaphore("api", 3)
    holds = [semaphore.lock(), semaphore.lock()]
    admin.delete("api")
    holds.append(semaphore.lock())
    assert stored(admin) == (0, 3)
    admin.delete("api")
    holds[0].unlock()
    assert stored(admin) == (1, 2)


def test_idle_ttl_never_ends_before_the_last_permit(client, rival, admin):
    brief, lasting = client.get_semaphore("api", 3, idle_ttl=0.05), rival.get_semaphore("api", 3)
    with brief.lock(lease=10) as hold:
        assert admin.pttl("api") > 9_000
        with lasting.lock(lease=100):
            assert min(admin.pttl("api"), admin.pttl(HOLDERS)) > 90_000
            hold.extend(lease=200)
            assert min(admin.pttl("api"), admin.pttl(HOLDERS)) > 190_000
    await_no_keys(admin)


def test_a_full_server_renews_and_releases(server, connect, admin):
    client = connect(server.url, watchdog_lease=1.2, timeout=0.2)
    semaphore = client.get_semaphore("api", 2)
    with semaphore:
        fill(admin)
        wait_for_renewals(client, 2)
        with pytest.raises(fastlock.Unavailable, match="OOM"):
            semaphore.lock()
    assert stored(admin) == (2, 0)


@pytest.mark.parametrize(
    "command",
    ["SET api text", "SET api 1.5 EX 100", "SET api 007", "HSET api a 1", f"SET {HOLDERS} 1"],
)
def test_other_data_is_left_alone(client, admin, command):
    admin.execute_command(*command.split())
    before = {key: admin.dump(key) for key in admin.keys("*")}
    semaphore = client.get_semaphore("api", 2)
    for call in (semaphore.lock, semaphore.available, semaphore.force_unlock, semaphore.info):
        with pytest.raises(NameInUse):
            call()
    for permits in (1, None):
        with pytest.raises(NameInUse):
            semaphore.set_permits(permits)
    assert {key: admin.dump(key) for key in admin.keys("*")} == before


def test_a_permit_that_was_reclaimed_is_lost_and_is_not_returned_again(client, admin):
    hold = client.get_semaphore("api", 1).lock()
    admin.delete(HOLDERS)
    admin.incr("api")
    with pytest.raises(LockLost):
        hold.unlock()
    assert stored(admin) == (1, 0)


def test_a_wait_for_the_callers_own_permits_raises(server, connect):
    semaphore = connect(server.url, watchdog_lease=1.2).get_semaphore("api", 2)
    with semaphore, semaphore, pytest.raises(FastlockError, match="wait for ever"):
        semaphore.lock()


@pytest.mark.parametrize("permits", [0, -1, 1.0, True, "3", 1_000_001])
def test_a_bad_number_is_refused(client, permits):
    with pytest.raises(ValueError, match="whole number from 1"):
        client.get_semaphore("api", permits)


def test_an_offer_to_a_field_that_has_a_permit_takes_no_second(client, rival, admin):
    ours, theirs = client.get_semaphore("api", 2), rival.get_semaphore("api", 2)
    other = theirs.lock(lease=100)
    with theirs:
        waiter = start_waiter(client, ours)
        (field,) = wait_until(lambda: admin.lrange(QUEUE, 0, -1))
    hold = waiter.result(PATIENCE_S)
    hold.extend(lease=50)
    # What a waiter leaves behind if it wins while it cannot use the queue.
    admin.delete(ENTRIES)
    admin.rpush(QUEUE, field)
    admin.hset(ENTRIES, field, f"{time.time() * 1000 + 60_000:.0f} 1 800 ")
    with admin.pubsub() as listener:
        listener.subscribe(b"redisson_lock__channel:{api}:" + field[:36])
        assert listener.get_message(timeout=10)
        other.unlock()
    assert stored(admin) == (1, 1) and admin.zscore(HOLDERS, field) > time.time() * 1000 + 30_000


def test_it_works_where_the_queues_keys_are_forbidden(server, connect, admin):
    url = url_for_user(server, f"~api ~{HOLDERS} ~fastlock-probe* &* +@all")
    client = connect(url)
    with connect(url).get_semaphore("api", 1):
        waiter = start_waiter(client, client.get_semaphore("api", 1))
    assert waiter.result(PATIENCE_S).commit() == []
    assert stored(admin) == (1, 0)
