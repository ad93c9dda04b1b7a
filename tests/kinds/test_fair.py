import asyncio
import time

import pytest

import fastlock
from tests.kinds.tools import PATIENCE_S, await_queue, fill, queue_of, take_and_release
from tests.support.programs import in_thread, program
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

QUEUE = "redisson_lock_queue:{job}"
DEADLINES = "redisson_lock_timeout:{job}"
PULSES = "fastlock_fair_pulse:{job}"
JAVA_WAITER = "0f0f0f0f-0000-4000-8000-000000000000:7"

WAITERS = """
import sys, threading, fastlock
client = fastlock.Client(sys.argv[1])
def wait():
    with client.get_fair_lock("job"):
        print("won", flush=True)
        sys.stdin.readline()
for _ in range(int(sys.argv[2])):
    (thread := threading.Thread(target=wait)).start()
thread.join()
"""


def server_ms(admin):
    seconds, microseconds = admin.time()
    return seconds * 1000 + microseconds // 1000


def line_up(admin, locks, order):
    ahead, waiters = len(queue_of(admin, "job")), []
    for place, lock in enumerate(locks):
        waiters.append(in_thread(take_and_release, lock, lambda _, n=place: order.append(n)))
        await_queue(admin, "job", ahead + place + 1)
    return waiters


def test_waiters_of_several_clients_win_in_order_of_arrival(client, rival, admin):
    order = []
    locks = [(client, rival, rival)[place % 3].get_fair_lock("job") for place in range(12)]
    with client.get_fair_lock("job"):
        waiters = line_up(admin, locks, order)
    take_and_release(client.get_fair_lock("job"), lambda _: order.append("the releaser"))
    for waiter in waiters:
        waiter.result(PATIENCE_S)
    assert order == [*range(12), "the releaser"]
    assert admin.keys() == []


def test_a_waiter_in_another_process_keeps_its_place(server, client, admin):
    lock, order = client.get_fair_lock("job"), []
    hold = lock.lock()
    with program(WAITERS, server.url, 1) as process:
        await_queue(admin, "job", 1)
        [behind] = line_up(admin, [lock], order)
        hold.unlock()
        assert process.stdout.readline() == "won\n"
        assert order == []
        process.stdin.close()
        behind.result(PATIENCE_S)


def test_live_waiters_keep_their_places_for_longer_than_a_pulse(client, rival, admin):
    order = []
    with client.get_fair_lock("job"):
        waiters = line_up(admin, [rival.get_fair_lock("job")] * 3, order)
        queue = queue_of(admin, "job")
        first_pulse_ms = admin.zscore(PULSES, queue[-1])
        wait_until(lambda: server_ms(admin) > first_pulse_ms)
        assert rival.get_fair_lock("job").try_lock() is None
        assert queue_of(admin, "job") == queue
    for waiter in waiters:
        waiter.result(PATIENCE_S)
    assert order == [0, 1, 2]


def test_fifty_killed_waiters_delay_the_next_by_five_seconds_at_most(server, client, admin):
    lock = client.get_fair_lock("job")
    with lock, program(WAITERS, server.url, 50):
        await_queue(admin, "job", 50)
    # The engine makes a last attempt as the wait ends, so a slow machine cannot fail this.
    take_and_release(lock, wait=5)
    assert admin.keys() == []


def test_a_try_neither_jumps_the_queue_nor_joins_it(client, admin):
    admin.rpush(QUEUE, JAVA_WAITER)
    admin.zadd(DEADLINES, {JAVA_WAITER: server_ms(admin) + 300_000})
    assert client.get_fair_lock("job").try_lock() is None
    assert queue_of(admin, "job") == [JAVA_WAITER.encode()]
    assert not admin.exists("job", PULSES)


def test_an_overdue_java_waiter_is_dropped_and_told_in_case_it_lives(client, admin):
    admin.rpush(QUEUE, JAVA_WAITER)
    admin.zadd(DEADLINES, {JAVA_WAITER: server_ms(admin) - 1})
    with admin.pubsub() as listener:
        listener.subscribe(f"redisson_lock__channel:{{job}}:{JAVA_WAITER}")
        assert listener.get_message(timeout=10)["type"] == "subscribe"
        with client.get_fair_lock("job").try_lock():
            assert admin.keys() == [b"job"]
            assert listener.get_message(timeout=10)["data"] == b"0"


def test_a_waiter_that_times_out_has_left_when_it_returns(client, rival, admin):
    with client.get_fair_lock("job"):
        with pytest.raises(fastlock.LockTimeout):
            rival.get_fair_lock("job").lock(wait=0.1)
        assert admin.keys() == [b"job"]


def test_an_interrupted_waiter_leaves_and_the_others_keep_their_order(client, rival, admin):
    lock, interrupt, order = rival.get_fair_lock("job"), fastlock.Interrupt(), []
    with client.get_fair_lock("job"):
        leaver = in_thread(lock.lock, interrupt=interrupt)
        await_queue(admin, "job", 1)
        waiters = line_up(admin, [lock] * 2, order)
        queue = queue_of(admin, "job")
        interrupt.set()
        assert isinstance(leaver.exception(PATIENCE_S), fastlock.Interrupted)
        lock.is_locked()  # Follows the withdrawal on the same connection.
        assert queue_of(admin, "job") == queue[1:]
    for waiter in waiters:
        waiter.result(PATIENCE_S)
    assert order == [0, 1]


def test_a_cancelled_task_leaves_the_queue(server, client, admin):
    async def main():
        async with fastlock.asyncio.Client(server.url) as waiting:
            lock = waiting.get_fair_lock("job")

            async def wait():
                await lock.lock()

            task = asyncio.create_task(wait())
            await asyncio.to_thread(await_queue, admin, "job", 1)
            task.cancel()
            await asyncio.wait([task])
            # Its pulse alone would leave it listed, since nobody else comes to sweep.
            await asyncio.to_thread(wait_until, lambda: admin.keys() == [b"job"])

    with client.get_fair_lock("job"):
        asyncio.run(main())


def test_a_request_sent_twice_takes_one_place(server, client, connect, admin):
    with Proxy(server.port) as proxy:
        lock = connect(proxy.url).get_fair_lock("job")
        take_and_release(lock)
        with client.get_fair_lock("job"):
            proxy.swallow_reply("EVALSHA")
            waiter = in_thread(take_and_release, lock)
            wait_until(lambda: admin.pubsub_channels())
            assert len(queue_of(admin, "job")) == 1
        assert waiter.result(PATIENCE_S)
        assert admin.keys() == []


def test_the_head_takes_a_lock_that_expired_or_was_broken(client, rival, admin):
    started = time.monotonic()
    client.get_fair_lock("job").lock(lease=0.3)
    rival.get_fair_lock("job").lock(wait=PATIENCE_S)
    assert time.monotonic() - started >= 0.29
    [waiter] = line_up(admin, [client.get_fair_lock("job")], [])
    assert client.get_fair_lock("job").force_unlock()
    waiter.result(PATIENCE_S)


def test_a_full_server_refuses_a_place_in_the_queue(client, rival, admin):
    with client.get_fair_lock("job"):
        fill(admin)
        with pytest.raises(fastlock.Unavailable, match="OOM"):
            rival.get_fair_lock("job").lock(wait=5)
    assert admin.keys() == []
