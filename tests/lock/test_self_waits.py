"""A wait behind a hold of the same process raises if it is hopeless, and is otherwise logged."""

import asyncio
import contextvars
import math
import threading

import httpx
import pytest
from fastapi import Depends, FastAPI

import fastlock
from fastlock import FastlockError, Interrupted
from fastlock.testing import RedisServer
from tests.support.kinds import kinds
from tests.support.observing import figure, wait_for_renewals, wait_for_waiters
from tests.support.programs import in_thread
from tests.support.waiting import wait_until

LEASE_S = 1.2
LOGGED = "which this very process holds"
KINDS = kinds("plain", "fair", "write", "multi", multi={"other": "other", "reentrant": True})


def logged_waits(caplog):
    return [message for message in caplog.messages if LOGGED in message]


def hopeless():
    return pytest.raises(FastlockError, match=r"would wait for ever .* at .*test_self_waits.py:")


@pytest.fixture
def quick(server, connect):
    return connect(server.url, watchdog_lease=LEASE_S)


@pytest.fixture(params=[*KINDS, "redlock"])
def any_lock(request, quick, connect):
    if request.param in KINDS:
        yield KINDS[request.param](quick, "name")
        return
    with RedisServer() as second, RedisServer() as third:
        others = [connect(one.url, watchdog_lease=LEASE_S) for one in (second, third)]
        yield fastlock.RedLock("name", [quick, *others])


@pytest.mark.parametrize("kind", KINDS)
def test_a_nested_block_on_a_non_reentrant_lock_raises_at_once(server, connect, admin, kind):
    lock = KINDS[kind](connect(server.url, watchdog_lease=3600), "name", reentrant=False)
    for block in (lambda: lock, lock.lock):
        with block() as hold:
            with hopeless(), lock:
                pass
            assert lock.try_lock(wait=0.01) is None
            assert hold.held
    wait_until(lambda: not admin.exists("name", "other"))


@pytest.mark.parametrize("kind", KINDS)
def test_so_does_a_nested_async_block(server, kind):
    async def main():
        async with fastlock.asyncio.Client(server.url, watchdog_lease=3600) as client:
            lock = KINDS[kind](client, "name", reentrant=False)
            async with lock:
                with hopeless():
                    await lock.lock()
            async with lock.lock():
                with hopeless():
                    await lock.lock()
            async with await lock.lock():
                with hopeless():
                    await lock.lock()

    asyncio.run(main())


def test_so_do_the_sides_of_a_read_write_lock_that_conflict(client):
    sides = client.get_read_write_lock("name", reentrant=False)
    with sides.read, sides.read, hopeless():
        sides.write.lock()
    with sides.write, hopeless():
        sides.read.lock()


def test_so_does_an_exclusive_function_that_calls_itself(client):
    @client.exclusive("name", wait=None)
    def recurse():
        recurse()

    with hopeless():
        recurse()


def test_another_context_on_the_same_stack_raises(any_lock):
    with any_lock as hold:
        with hopeless():
            contextvars.copy_context().run(any_lock.lock)
        assert hold.held
    assert any_lock.try_lock(wait=10)


def test_another_client_on_the_same_stack_raises(server, connect, client):
    prefixed = connect(server.url, prefix="na", watchdog_lease=LEASE_S)
    with client.get_lock("name"), hopeless():
        prefixed.get_lock("me").lock()
    assert figure(prefixed, "lock_wait_queue_size") == 0


@pytest.mark.parametrize("limit", [{"lease": 0.3}, {"max_hold": 0.1}])
def test_a_hold_that_ends_by_itself_is_waited_for(quick, limit):
    lock = quick.get_lock("name", reentrant=False)
    with pytest.raises(fastlock.LockLost), lock.lock(**limit):
        assert lock.lock().held


def test_a_wait_that_can_be_interrupted_is_only_logged(quick, caplog):
    lock, interrupt = quick.get_lock("name", reentrant=False), fastlock.Interrupt()
    in_thread(lambda: wait_until(lambda: LOGGED in caplog.text) and interrupt.set())
    with lock, pytest.raises(Interrupted):
        lock.lock(interrupt=interrupt)


def test_a_suspended_block_can_be_left_by_another_thread(quick, caplog):
    lock = quick.get_lock("name", reentrant=False)

    def suspended():
        with lock:
            yield

    generator = suspended()
    next(generator)
    in_thread(lambda: wait_until(lambda: LOGGED in caplog.text) and generator.close())
    assert lock.lock().held


def test_a_task_can_outlast_the_block_in_which_its_loop_runs(server, quick, caplog):
    async def wait():
        async with fastlock.asyncio.Client(server.url, watchdog_lease=LEASE_S) as client:
            return (await client.get_lock("name").lock()).held

    loop = asyncio.new_event_loop()
    with quick.get_lock("name"):
        waiting = loop.create_task(wait())
        loop.run_until_complete(asyncio.to_thread(wait_until, lambda: LOGGED in caplog.text))
    assert loop.run_until_complete(waiting)
    loop.close()


def test_a_long_wait_is_logged_once_with_both_places(any_lock, quick, caplog):
    def wait():
        threading.current_thread().name = "waiter"
        with any_lock:
            pass

    with any_lock:
        waiting = in_thread(wait)
        wait_until(lambda: LOGGED in caplog.text)
        wait_for_renewals(quick, 4)
    waiting.result(10)
    [message] = logged_waits(caplog)
    assert message.startswith("thread 'waiter' has waited")
    assert f"at {__file__}:{wait.__code__.co_firstlineno + 2} for lock 'name'" in message
    assert f"thread {threading.current_thread().name!r}, whose `with` block is at" in message


def test_a_wait_behind_another_server_or_process_is_not_logged(quick, admin, connect, caplog):
    admin.hset("name", "another process", 1)
    admin.expire("name", 100)
    with RedisServer() as other, connect(other.url).get_lock("name"), quick.get_lock("clock"):
        waiting = in_thread(quick.get_lock("name").lock)
        wait_for_waiters(quick)
        wait_for_renewals(quick, 3)
        admin.delete("name")
        waiting.result(10).unlock()
    assert not logged_waits(caplog)


def test_through_to_thread(quick, caplog):
    lock = quick.get_lock("name")

    async def main():
        asyncio.current_task().set_name("holder")
        with lock:
            waiting = asyncio.create_task(asyncio.to_thread(lambda: lock.lock().unlock()))
            await asyncio.to_thread(wait_until, lambda: LOGGED in caplog.text)
        await waiting

    asyncio.run(main())
    assert "taken by task 'holder'" in caplog.text


@pytest.mark.parametrize("kind", ["plain", "fair"])
@pytest.mark.parametrize("holder", ["middleware", "dependency"])
def test_through_fastapi(server, quick, caplog, holder, kind):
    client, app = fastlock.asyncio.Client(server.url, watchdog_lease=LEASE_S), FastAPI()
    lock = KINDS[kind](client, "name")

    async def middleware(request, call_next):
        async with lock:
            return await call_next(request)

    def dependency():
        with KINDS[kind](quick, "name"):
            yield

    if holder == "middleware":
        app.middleware("http")(middleware)

    @app.get("/", dependencies=[Depends(dependency)] if holder == "dependency" else [])
    async def endpoint():
        async with lock:
            pass

    async def main():
        transport = httpx.ASGITransport(app)
        async with client, httpx.AsyncClient(transport=transport, base_url="http://app") as http:
            request = asyncio.create_task(http.get("/"))
            await asyncio.to_thread(wait_until, lambda: LOGGED in caplog.text)
            request.cancel()
            await asyncio.wait([request])

    asyncio.run(main())
    assert logged_waits(caplog)[0].count(f"at {__file__}:") == 2


def test_the_clients_max_hold_is_the_default_of_its_calls(server, connect, admin):
    client = connect(server.url, watchdog_lease=LEASE_S, max_hold=0.1)
    kept = client.get_lock("kept").lock(max_hold=math.inf)
    holds = [client.get_lock("a").lock(), client.get_multi_lock("b", "c").lock()]
    holds += client.try_lock_many(["d"])
    wait_until(lambda: admin.keys() == [b"kept"])
    assert kept.held
    assert not any(hold.held for hold in holds)
    with pytest.raises(ValueError, match="max_hold"):
        fastlock.Client(server.url, max_hold=-1)
