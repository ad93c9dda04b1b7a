"""An event loop reads its own replies. Nothing may go wrong when it is blocked before it has."""

import asyncio
import os
import time

import pytest

import fastlock
from fastlock.compat import AsyncLock, Lock, close
from tests.support.programs import in_thread
from tests.support.tools import USES_LINUX
from tests.support.waiting import wait_until


async def under_way(call):
    """A task whose request has been sent, and whose loop has not run since."""
    task = asyncio.ensure_future(call)
    await asyncio.sleep(0)
    return task


def on_a_warm_client(server, body, **options):
    async def main():
        async with fastlock.asyncio.Client(server.url, **options) as client:
            async with client.get_lock("warm"):
                pass
            await body(client)

    asyncio.run(main())


def test_an_unread_reply_is_neither_silence_nor_a_timeout(server):
    async def body(client):
        def figures():
            return client.metrics().as_dict()

        task = await under_way(client.get_lock("job").lock(lease=60))
        wait_until(lambda: figures()["locks_held"])
        assert figures()["reconnections"] == figures()["request_timeouts"] == 0
        assert (await task).held

    on_a_warm_client(server, body, timeout=0.5)


def test_a_release_gets_through(server, rival):
    async def body(client):
        hold = await client.get_lock("job").lock()
        task = await under_way(hold.unlock())
        assert rival.get_lock("job").lock(wait=10).held
        await task

    on_a_warm_client(server, body)


def test_what_a_withdrawn_call_won_is_given_back(server, admin):
    async def body(client):
        call = client.get_lock("job").lock()
        call.send(None)
        wait_until(lambda: admin.exists("job"))
        call.close()
        wait_until(lambda: not admin.exists("job"))

    on_a_warm_client(server, body)


def test_threads_that_share_its_engine_go_on(admin):
    def turns(name):
        for _ in range(50):
            with Lock(admin, name):
                pass

    async def main():
        for _ in range(20):
            lock = AsyncLock(admin, "job")
            await lock.acquire()
            waiter = in_thread(turns, "job")
            task = await under_way(lock.release())
            turns("other")
            waiter.result(30)
            await task

    asyncio.run(main())
    close()
    assert not admin.exists("job", "other")


def test_loops_on_several_threads_share_a_client(server):
    client, counter = fastlock.asyncio.Client(server.url), [0]

    async def work(name):
        for _ in range(100):
            async with client.get_lock(name), client.get_lock("counter"):
                count = counter[0]
                await asyncio.sleep(0)
                counter[0] = count + 1

    async def main(number):
        await asyncio.gather(*(work(f"{number}:{task}") for task in range(number)))

    for loop in [in_thread(asyncio.run, main(number)) for number in (1, 1, 2, 4)]:
        loop.result(60)
    assert counter == [800]
    asyncio.run(client.close())


@pytest.mark.skipif(not USES_LINUX, reason="only on Linux does a loop read for itself")
def test_a_loop_leaves_no_descriptor_behind(server):
    async def body(client):
        await client.ping()

    on_a_warm_client(server, body)
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(5):
        on_a_warm_client(server, body)
    wait_until(lambda: len(os.listdir("/proc/self/fd")) <= before)


def test_of_many_tries_for_one_name_in_one_batch_one_wins(server):
    async def body(client):
        async def try_after_others(number):
            await client.ping()  # So that all of them are woken, and then sent, together.
            return await client.get_lock(f"job:{number % 4}", reentrant=False).try_lock(lease=60)

        holds = await asyncio.gather(*map(try_after_others, range(40)))
        assert sorted(hold.name for hold in holds if hold) == [f"job:{one}" for one in range(4)]

    on_a_warm_client(server, body)


def test_an_extension_counts_though_its_loop_is_blocked_past_the_old_lease(server):
    async def body(client):
        hold = await client.get_lock("job").lock(lease=0.9)
        old_end_s = time.monotonic() + 0.9
        task = await under_way(hold.extend(lease=60))
        wait_until(lambda: time.monotonic() > old_end_s)
        await task
        assert hold.remaining > 30

    on_a_warm_client(server, body)
