"""A program for PyInstaller to build. It takes each kind of lock on the server at FASTLOCK_URL."""

import asyncio
import os

import redis

import fastlock


def locks_of(interface):
    client = interface.Client()
    yield client.get_lock("plain", fenced=True)
    yield client.get_fair_lock("fair")
    yield from client.get_read_write_lock("both")
    yield client.get_semaphore("permits", 2)
    yield client.get_multi_lock("one", "two")
    yield client.get_striped_lock("striped", 4).for_key("key")
    yield interface.RedLock("majority", [client])


async def await_each():
    for lock in locks_of(fastlock.asyncio):
        async with lock:
            assert await lock.is_owned()


for lock in locks_of(fastlock):
    with lock:
        assert lock.is_owned()
asyncio.run(await_each())

with fastlock.Client() as client:
    lock = client.get_lock("job")
    hold = client.adopt(lock.lock(label="frozen").detach(lease=30))
    assert isinstance(lock.info(), fastlock.LockInfo)
    assert hold.commit(("INCR", "count")) == [1]
    assert client.exclusive("job")(lambda: "ran")() == "ran"
    assert client.batched()(lambda hold, items: items)("job", "item") == "item"
    with client.get_striped_lock("striped", 4).try_lock_any() as hold:
        assert hold.held

with fastlock.compat.Lock(redis.from_url(os.environ["FASTLOCK_URL"]), "compat"):
    print("locked")
