"""`unlock()` by somebody who does not hold the lock."""

import asyncio
import threading
from contextvars import Context

import pytest

import fastlock
from fastlock import NotOwner
from tests.support.kinds import KINDS
from tests.support.programs import in_thread

ADVICE = r"another owner in this process .*hold\.unlock\(\)"


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_another_owner_in_this_process_is_pointed_to_the_hold(client, make):
    lock = make(client, "job")
    hold = lock.lock()
    with pytest.raises(NotOwner, match=ADVICE) as caught:
        in_thread(lock.unlock).result(10)
    assert f"thread {threading.current_thread().name!r}" in str(caught.value)
    in_thread(hold.unlock).result(10)
    assert not lock.is_locked()


@pytest.mark.parametrize("kind", ["plain", "multi", "semaphore"])
def test_so_is_a_notebooks_next_cell_after_the_first_has_been_forgotten(client, kind):
    lock = KINDS[kind](client, "job")
    hold = Context().run(lock.lock)
    client._session().drop_ended_owners()
    with pytest.raises(NotOwner, match=ADVICE):
        lock.unlock()
    hold.unlock()


def test_so_is_another_task(server):
    lock = fastlock.asyncio.Client(server.url).get_lock("job")

    async def cell(call):
        return await call()

    hold = asyncio.run(cell(lock.lock))
    with pytest.raises(NotOwner, match=ADVICE):
        asyncio.run(cell(lock.unlock))
    asyncio.run(cell(hold.unlock))


def test_so_is_the_next_cell_of_one_that_kept_no_hold(client):
    lock = client.get_lock("job")
    Context().run(lock.lock)
    client._session().drop_ended_owners()
    with pytest.raises(NotOwner, match=ADVICE) as caught:
        lock.unlock()
    assert "left to expire" in str(caught.value)


def test_no_other_owner_is_made_up(client, admin):
    pair = client.get_read_write_lock("both")
    client.get_lock("free").lock().unlock()
    admin.hset("job", "somebody", 1)
    with pair.write:
        for lock in (client.get_lock("job"), client.get_lock("free"), pair.read):
            with pytest.raises(NotOwner, match=r"is not held by the caller$"):
                lock.unlock()
