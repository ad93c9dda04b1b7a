import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Annotated

import greenlet
import httpx
import pytest
from fastapi import Depends, FastAPI
from fastapi.concurrency import run_in_threadpool

from fastlock import LockLost, NotOwner
from tests.support.observing import figure
from tests.support.waiting import wait_until


def test_a_copied_context_is_another_owner(client):
    lock = client.get_lock("name")
    with lock:
        assert contextvars.copy_context().run(lock.try_lock) is None
        with pytest.raises(NotOwner):
            contextvars.copy_context().run(lock.unlock)


def test_the_next_request_on_a_pool_thread_does_not_reenter(client):
    lock = client.get_lock("name")
    with ThreadPoolExecutor(1) as pool:

        def request():
            return pool.submit(contextvars.copy_context().run, lock.try_lock, lease=100).result()

        assert request()
        assert not any(request() for _ in range(50))  # Contexts that reuse its address.


def test_tasks_that_share_a_context_are_separate_owners(client):
    lock, context = client.get_lock("name"), contextvars.copy_context()

    async def attempt():
        return lock.try_lock()

    async def main():
        return [await asyncio.create_task(attempt(), context=context) for _ in range(2)]

    first, second = asyncio.run(main())
    assert first.held
    assert second is None


def test_the_exit_of_a_lost_block_leaves_the_owners_newer_one_alone(client, admin):
    lock = client.get_lock("name")

    def suspended():
        with lock:
            yield

    generator = suspended()
    next(generator)
    admin.delete("name")
    with lock as hold:
        with pytest.raises(LockLost):
            next(generator)
        assert hold.held


def test_an_exit_that_cannot_tell_its_block_closes_the_oldest(client):
    lock, stack = client.get_read_write_lock("name").read, ExitStack()
    holds = [contextvars.Context().run(stack.enter_context, lock) for _ in range(2)]
    with lock as own:
        pass
    lock.__exit__(None, None, None)
    assert [hold.held for hold in (*holds, own)] == [False, True, False]


def test_a_greenlet_is_an_owner_until_it_ends(server, connect, admin):
    lock = connect(server.url, watchdog_lease=0.9).get_lock("name")
    with lock:
        assert greenlet.greenlet(lock.try_lock).switch() is None
    ended = greenlet.greenlet(lambda: bool(lock.lock()))
    assert ended.switch()
    wait_until(lambda: not admin.exists("name"))
    assert ended.dead


def test_a_fastapi_dependency_is_entered_and_left_on_different_threads(server, connect, admin):
    client = connect(server.url)
    lock, app = client.get_lock("name"), FastAPI()
    state = {"count": 0, "moved": 0}

    blockers = []

    def locked():
        entered_on, has_left = threading.get_ident(), threading.Event()
        with lock:
            yield has_left
            state["moved"] += threading.get_ident() != entered_on
            has_left.set()

    @app.get("/")
    async def increment(has_left: Annotated[threading.Event, Depends(locked)]):
        # This takes the pool's idle thread, which would otherwise also run the block's end.
        blockers.append(asyncio.create_task(run_in_threadpool(has_left.wait)))
        count = state["count"]
        await asyncio.sleep(0.001)
        state["count"] = count + 1

    async def main():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://app") as http:
            for _ in range(5):  # Fewer at once than the pool has threads.
                for response in await asyncio.gather(*(http.get("/") for _ in range(20))):
                    response.raise_for_status()
            await asyncio.gather(*blockers)

    asyncio.run(main())
    assert state["count"] == 100
    assert state["moved"] > 0
    assert not admin.keys()
    assert figure(client, "locks_held") == 0
