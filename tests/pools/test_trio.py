"""Trio is refused by name, and AnyIO on asyncio works."""

import asyncio

import anyio
import pytest
import trio

import fastlock
from fastlock import FastlockError


async def enter(context):
    async with context:
        pass


async def echo(hold, items):
    return items


CALLS = {
    "with lock": lambda client: enter(client.get_lock("job")),
    "with client": enter,
    "try_lock": lambda client: client.get_multi_lock("job", "other").try_lock(),
    "unlock": lambda client: client.get_lock("job").unlock(),
    "ping": lambda client: client.ping(),
    "nothing to wait for": lambda client: client.try_lock_many([]),
    "lead": lambda client: anext(client.lead("job")),
    "exclusive": lambda client: client.exclusive("job")(echo)(None, []),
    "batched": lambda client: client.batched()(echo)("job", 1),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_await_under_trio_names_it_and_takes_nothing(server, admin, call):
    async def main():
        await call(fastlock.asyncio.Client(server.url))

    with pytest.raises(FastlockError, match="under Trio"):
        trio.run(main)
    assert admin.keys() == []


def test_a_hold_from_asyncio_is_refused_too(server):
    hold = asyncio.run(fastlock.asyncio.Client(server.url).get_lock("job").lock(lease=30))
    with pytest.raises(FastlockError, match="under Trio"):
        trio.run(enter, hold)


def test_anyio_on_asyncio_works(server, admin):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client, client.get_lock("job"):
            return admin.exists("job")

    assert anyio.run(main, backend="asyncio") == 1


def test_the_blocking_client_works_in_trios_threads(client):
    def work():
        with client.get_lock("job") as hold:
            return hold.held

    assert trio.run(trio.to_thread.run_sync, work)
