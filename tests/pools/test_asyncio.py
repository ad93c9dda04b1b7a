import asyncio
import gc
import itertools
import time

import pytest
import redis.asyncio
import uvloop

from fastlock import LockLost, LockTimeout, NotOwner, deadline
from fastlock.asyncio import Client
from tests.support.kinds import kinds
from tests.support.observing import figure
from tests.support.relay import Relay
from tests.support.waiting import wait_until


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@pytest.fixture
def client(server):
    client = Client(server.url, watchdog_lease=1.5)
    yield client
    asyncio.run(client.close())


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def turns(count):
    """Let the loop go round, with real time for replies to come in between."""
    for _ in range(count):
        time.sleep(0.0003)
        await asyncio.sleep(0)


async def with_block(lock):
    async with lock:
        await asyncio.sleep(0)


async def with_timeout(lock):
    async with asyncio.timeout(100), lock.lock(wait=100):
        pass


async def by_calls(lock):
    await asyncio.wait_for(lock.lock(), 100)
    await asyncio.wait_for(lock.unlock(), 100)


KINDS = kinds("plain", "fair", "multi")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("contended", [False, True])
@pytest.mark.parametrize("use", [with_block, with_timeout, by_calls])
def test_cancelling_at_every_turn_leaves_nothing(run, server, admin, use, contended, kind):
    async def main():
        # With the default lease, a key that was left behind cannot expire within the test.
        async with Client(server.url) as client:
            lock = KINDS[kind](client, "name")
            await use(lock)
            for count in itertools.count():
                ahead = asyncio.create_task(with_block(lock) if contended else asyncio.sleep(0))
                task = asyncio.create_task(use(lock))
                await turns(count)
                finished = not task.cancel()
                await asyncio.wait([task, ahead])
                assert task.cancelled() or task.result() is None
                await until(lambda: not admin.keys() and not figure(client, "locks_held"))
                if finished:
                    return count

    assert run(main()) > 0


@pytest.mark.parametrize("how", ["wait_for", "timeout"])
def test_a_timeout_with_the_reply_in_flight_leaves_nothing(run, server, admin, how):
    async def main(relay):
        async with Client(relay.url) as client:
            lock = client.get_lock("name")
            await with_block(lock)
            relay.delay(0.2)
            with pytest.raises(TimeoutError):
                if how == "wait_for":
                    await asyncio.wait_for(lock.lock(), 0.05)
                else:
                    async with asyncio.timeout(0.05):
                        await lock.lock()
            await until(lambda: admin.exists("name"))
            await until(lambda: not admin.exists("name"))
            assert figure(client, "locks_held") == 0

    with Relay(server.port) as relay:
        run(main(relay))


def test_an_overrunning_task_cannot_release_its_successor(run, client):
    lock = client.get_lock("name")

    async def main():
        await lock.lock(lease=0.2, on_lost=(kept := []).append)
        taken, done = asyncio.Event(), asyncio.Event()

        async def successor():
            async with lock:
                taken.set()
                await done.wait()
                return await lock.is_owned()

        task = asyncio.create_task(successor())
        await taken.wait()
        with pytest.raises(LockLost):
            await lock.unlock()
        done.set()
        assert await task
        assert len(kept) == 1

    run(main())


def test_a_child_task_is_another_owner(run, client):
    lock = client.get_lock("name")

    async def child():
        with pytest.raises(NotOwner):
            await lock.unlock()
        with pytest.raises(LockTimeout):
            async with lock.try_lock():
                pytest.fail("entered")
        return await lock.try_lock()

    async def main():
        async with lock:
            assert await asyncio.create_task(child()) is None
            # The owner is whoever made the call, not the task that awaits it.
            assert await asyncio.create_task(lock.try_lock())
            await lock.unlock()

    run(main())


def test_a_deadline_never_lets_a_block_in_unlocked(run, client, rival):
    async def main():
        with deadline(0.02), pytest.raises(LockTimeout):
            async with client.get_lock("name"):
                pytest.fail("entered")

    rival.get_lock("name").lock()
    run(main())


def test_a_forgotten_await_raises_and_sends_nothing(client, admin):
    lock = client.get_lock("name")
    with pytest.raises(TypeError, match="await"):
        bool(lock.try_lock())
    with pytest.raises(TypeError, match="async with"), lock.lock():
        pytest.fail("entered")
    with pytest.raises(TypeError), lock:
        pytest.fail("entered")
    with pytest.warns(RuntimeWarning, match="never awaited"):
        lock.lock()
    assert len(admin.client_list()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_lock_cancels_its_body(run, client, admin, kind):
    async def main():
        with pytest.raises(LockLost):
            async with KINDS[kind](client, "name"):
                admin.delete("name")
                await asyncio.sleep(60)
        assert asyncio.current_task().cancelling() == 0

    run(main())


def test_a_body_can_ask_not_to_be_cancelled(run, client):
    async def main():
        told = asyncio.Event()

        async def on_lost(_):
            told.set()

        with pytest.raises(LockLost):
            lock = client.get_lock("name")
            async with lock.lock(lease=0.2, on_lost=on_lost, cancel_on_lost=False):
                await told.wait()
                await turns(3)
                finished = True
        assert finished

    run(main())


def test_somebody_elses_cancellation_stays_a_cancellation(run, client):
    async def body():
        async with client.get_lock("name").lock(lease=0.2, on_lost=lambda _: task.cancel()):
            await asyncio.sleep(60)

    async def main():
        nonlocal task
        task = asyncio.create_task(body())
        await asyncio.wait([task])
        assert task.cancelled()

    task = None
    run(main())


def test_one_client_serves_one_loop_after_another(run, server, admin):
    client = Client(redis.asyncio.Redis(host="127.0.0.1", port=server.port))

    async def main():
        holds = await client.try_lock_many(["a", "b"])
        assert admin.dbsize() == 2
        await client.unlock_many(holds)
        await asyncio.gather(*(with_block(client.get_lock("hot")) for _ in range(200)))

    for _ in range(3):
        run(main())
    run(client.close())
    assert not admin.keys()


def test_connecting_does_not_block_the_loop(run, server):
    async def main(relay):
        async with Client(relay.url) as client:
            relay.silence()
            task = asyncio.create_task(client.get_lock("name").lock())
            await until(lambda: relay.accepted)
            relay.resume()
            assert (await task).held

    with Relay(server.port) as relay:
        run(main(relay))


def test_a_loop_of_refusals_lets_the_holder_run(run, client):
    lock = client.get_lock("name")

    async def spin():
        while not await lock.try_lock():
            pass
        return True

    async def main():
        async with lock:
            task = asyncio.create_task(spin())
            await turns(3)
        assert await task

    run(main())


def test_a_win_that_a_closed_loop_never_collects_is_not_renewed(client, rival, admin):
    hold = rival.get_lock("name").lock()
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(with_block(client.get_lock("name")))
    loop.run_until_complete(until(lambda: figure(client, "lock_wait_queue_size")))
    loop.close()
    hold.unlock()
    wait_until(lambda: admin.exists("name"))
    wait_until(lambda: not admin.exists("name"))
    del task
    gc.collect()
    assert figure(client, "renewals") == 0


def test_an_exit_without_an_entry_is_refused(run, client):
    async def main():
        acquisition = client.get_lock("name").lock()
        async with await acquisition:
            with pytest.raises(NotOwner):
                acquisition.__aexit__(None, None, None)

    run(main())


def test_a_block_outside_any_task_is_refused_and_gives_the_lock_back(server, admin):
    async def main():
        async with Client(server.url) as client:
            hold = await client.get_lock("job").lock()
            with pytest.raises(RuntimeError, match="needs a task"):
                await asyncio.to_thread(hold.__aenter__().send, None)
            wait_until(lambda: not admin.exists("job"))

    asyncio.run(main())
