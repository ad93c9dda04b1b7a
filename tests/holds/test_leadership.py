"""`client.lead` and `hold.wait_lost`."""

import asyncio
import queue
import threading

import pytest

import fastlock
from fastlock.testing import lose
from tests.support.observing import wait_for_renewals, wait_for_waiters
from tests.support.programs import in_thread
from tests.support.waiting import wait_until

PATIENCE_S = 30


def test_wait_lost_ends_with_a_release_a_lease_or_the_client(client):
    released, expiring, closed = (client.get_lock(name) for name in "abc")
    holds = released.lock(), expiring.lock(lease=0.2), client.get_multi_lock(closed, "d").lock()
    assert not any(hold.wait_lost(0) or hold.wait_lost(timeout=0.001) for hold in holds[::2])
    waits = [in_thread(hold.wait_lost) for hold in holds]
    holds[0].unlock()
    assert waits[0].result(PATIENCE_S) and waits[1].result(PATIENCE_S) and not waits[2].done()
    client.close()
    assert waits[2].result(PATIENCE_S)
    assert all(hold.wait_lost() for hold in holds)


def test_each_term_is_released_as_the_loop_goes_on_or_ends(client, admin):
    terms = []
    for term in client.lead("cron", label="pod-1"):
        assert not any(earlier.held for earlier in terms)
        terms.append(term)
        assert client.get_lock("cron").info().holders[0].label == "pod-1"
        if len(terms) == 2:
            lose(term)
            assert term.wait_lost(PATIENCE_S)
        if len(terms) == 3:
            break
    assert terms[0].token < terms[1].token < terms[2].token
    assert not admin.exists("cron")
    with pytest.raises(ZeroDivisionError):
        for _ in client.lead("cron"):
            raise ZeroDivisionError
    assert not admin.exists("cron")


def test_a_leader_that_steps_down_is_followed_by_the_standby(client, rival):
    ours, theirs = client.lead("cron"), rival.lead("cron")
    first = next(ours)
    standby = in_thread(next, theirs)
    wait_for_waiters(rival)
    again = in_thread(next, ours)
    assert standby.result(PATIENCE_S).token > first.token and not again.done()
    theirs.close()
    assert again.result(PATIENCE_S).held


def test_a_leader_outlasts_an_outage_and_the_clients_max_hold(server, connect):
    client = connect(server.url, watchdog_lease=0.6, timeout=0.1, max_hold=0.01)
    terms, stop, finished = queue.SimpleQueue(), fastlock.Interrupt(), threading.Event()

    def daemon():
        for term in client.lead("cron", interrupt=stop):
            terms.put(term)
            term.wait_lost()
        finished.set()

    server.stop()
    in_thread(daemon)
    for _ in range(2):
        timeouts = client.metrics().as_dict()["request_timeouts"]
        wait_until(lambda n=timeouts: client.metrics().as_dict()["request_timeouts"] > n + 1)
        server.start()
        term = terms.get(timeout=PATIENCE_S)
        wait_for_renewals(client, 2)
        server.stop()
        assert term.wait_lost(PATIENCE_S)
    stop.set()
    assert finished.wait(PATIENCE_S)


def test_an_interrupt_ends_a_term_and_a_candidacy_in_asyncio(server, admin):
    async def daemon(client, stop, led):
        async for term in client.lead("cron", interrupt=stop):
            led.append(term)
            while not await term.wait_lost(timeout=60):
                pass
            assert term.held  # It is released only once the loop goes on.

    async def main():
        stop, led = fastlock.Interrupt(), []
        async with fastlock.asyncio.Client(server.url) as client:
            both = asyncio.gather(daemon(client, stop, led), daemon(client, stop, led))
            await asyncio.to_thread(wait_for_waiters, client)
            await asyncio.to_thread(wait_until, lambda: led)
            stop.set()
            await both
            assert len(led) == 1 and not admin.exists("cron")

            async for _ in client.lead("cron"):
                break
            await asyncio.to_thread(wait_until, lambda: not admin.exists("cron"))

    asyncio.run(main())


def test_mistakes_are_raised(client, admin):
    with pytest.raises(ValueError, match="256 bytes"):
        client.lead("cron", label="é" * 129)
    admin.set("cron", 1)
    with pytest.raises(fastlock.NameInUse):
        next(client.lead("cron"))
