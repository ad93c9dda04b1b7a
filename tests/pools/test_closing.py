"""A rolling deploy: connecting at the start, and releasing at the end."""

import asyncio
import re
import signal
import threading

import pytest

import fastlock
from tests.operate.command import ROOT
from tests.support.kinds import kinds
from tests.support.programs import in_thread, program
from tests.support.waiting import wait_until

KINDS = kinds("plain", "fenced", "fair", "read", "write", "multi", "semaphore")


def test_ping_connects_or_says_why_not(server, admin, connect):
    async def ping_awaited():
        async with fastlock.asyncio.Client(server.url) as client:
            return await client.ping()

    client = connect(server.url, timeout=0.3)
    assert client.ping() is True and asyncio.run(ping_awaited()) is True
    assert any(one["name"].startswith("fastlock:") for one in admin.client_list())
    assert admin.dbsize() == 0
    server.stop()
    with pytest.raises(fastlock.Unavailable):
        client.ping()


def test_closing_releases_every_kind_and_tells_the_holders(server, client, rival):
    told = threading.Semaphore(0)
    locks = [make(client, name) for name, make in KINDS.items()]
    holds = [lock.lock(on_lost=lambda _: told.release(), label="work") for lock in locks]
    nested = locks[0].lock(), client.get_lock("fixed").lock(lease=600)
    many = client.try_lock_many([f"many:{number}" for number in range(5000)])
    client.close(release=True)
    assert not any(hold.held for hold in (*holds, *nested, *many))
    assert all(told.acquire(timeout=30) for _ in holds)
    assert not any(make(rival, name).is_locked() for name, make in KINDS.items())
    with server.redis() as admin:
        assert not admin.keys("many:*") + admin.keys("fixed") + admin.keys("fastlock_note:*")
    with pytest.raises(fastlock.LockLost):
        holds[0].unlock()


def test_it_passes_the_lock_to_another_process_and_not_to_a_local_waiter(client, rival):
    hold = client.get_lock("job").lock()
    local, remote = (in_thread(one.get_lock("job").lock, lease=60) for one in (client, rival))
    for one in (client, rival):
        wait_until(lambda one=one: one.metrics().as_dict()["lock_wait_queue_size"])
    client.close(release=True)
    assert isinstance(local.exception(30), fastlock.ClientClosed)
    assert remote.result(10).held and not hold.held


def test_it_leaves_tickets_min_hold_and_other_holders_alone(client, rival, admin):
    ticket = client.get_lock("passed").lock().detach(lease=600)
    hold = client.get_lock("taken").lock()
    admin.delete("taken")
    with rival.get_lock("taken"), pytest.raises(fastlock.LockLost):
        client.exclusive("tick", min_hold=600)(client.close)(release=True)
    assert admin.pttl("tick") > 500_000 and not hold.held
    assert rival.adopt(ticket).held


def test_with_asyncio(server, admin):
    async def main():
        client = fastlock.asyncio.Client(server.url)
        hold = await client.get_lock("job").lock()
        await client.close(release=True)
        return hold.held

    assert asyncio.run(main()) is False and not admin.exists("job")


def test_the_manuals_recipe_for_sigterm(server, admin):
    blocks = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/guides/production.md").read_text()
    )
    recipe = next(block for block in blocks if "SIGTERM" in block)
    work = """
import threading, time
def hold_for_ever():
    with client.get_lock("in a daemon thread"):
        held.set()
        time.sleep(600)
held = threading.Event()
threading.Thread(target=hold_for_ever, daemon=True).start()
with client.get_lock("in the main thread"):
    print(held.wait())
    time.sleep(600)
"""
    with program(recipe + work, url=server.url) as process:
        assert process.stdout.readline() == "True\n" and admin.dbsize() == 2
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 128 + signal.SIGTERM
    assert admin.dbsize() == 0
