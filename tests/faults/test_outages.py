"""One server that is down, silent, busy, full or wiped; and holders that stop."""

import asyncio
import contextlib
import statistics
import threading
import time

import pytest

import fastlock
import fastlock.asyncio
from fastlock.testing import RedisServer
from tests.faults.tools import (
    KINDS,
    PATIENCE_S,
    busy,
    calls_of,
    channel_of,
    eventually_lock,
    frozen,
    is_refusing,
    listeners,
    major_version,
    start_waiter,
)
from tests.support.observing import figure, wait_for_renewals
from tests.support.programs import in_thread, program
from tests.support.replication import ask
from tests.support.waiting import wait_until

HOLDER = """
    import sys, time, fastlock
    client = fastlock.Client(sys.argv[1], watchdog_lease=float(sys.argv[2]))
    holds = []
    for name in sys.argv[3:]:
        holds.append(client.get_lock(name).lock())
        time.sleep(0.02)  # Spreads the expiries.
    print("holding")
    sys.stdin.readline()
    print(holds[0].held)
"""


@contextlib.contextmanager
def down(server):
    server.stop()
    yield ""
    server.start()


@contextlib.contextmanager
def silent(server):
    with frozen(server):
        yield ""


@contextlib.contextmanager
def loading(server):
    if major_version(server) < 7:
        pytest.skip("Redis 6 cannot be made to answer often while it loads")
    ask(server, "EVAL", "for n = 1, 1000 do redis.call('set', n, string.rep('x', 2000)) end", 0)
    ask(server, "CONFIG", "SET", "rdbcompression", "no")
    ask(server, "SAVE")
    server.stop()
    server.start_loading()
    wait_until(lambda: is_refusing(server, "loading"))
    yield "loading"


class SlowLoader(RedisServer):
    def start_loading(self):
        """Return while the server reads its snapshot, at 3 ms a key."""
        self._READY = "loading rdb"
        self._options = (
            *("--key-load-delay", "3000"),
            *("--loading-process-events-interval-bytes", "1024"),
        )
        self.start()


@pytest.mark.parametrize("outage", [down, silent, loading, busy])
def test_an_outage_is_unavailable_and_service_returns(outage, connect):
    with SlowLoader() as server:
        connected, fresh = (connect(server.url, timeout=0.5).get_lock("job") for _ in range(2))
        eventually_lock(connected).unlock()
        with outage(server) as cause:
            for call in (connected.try_lock, fresh.lock):
                started = time.monotonic()
                with pytest.raises(fastlock.Unavailable, match=f"(?i){cause}|no answer"):
                    call()
                assert 0.45 < time.monotonic() - started < 5
        eventually_lock(connected).unlock()
        eventually_lock(fresh).unlock()


def test_an_outage_is_unavailable_in_asyncio_and_the_loop_runs_on(server):
    async def main():
        async with fastlock.asyncio.Client(server.url, timeout=0.5) as client:
            with frozen(server):
                attempt = asyncio.ensure_future(client.get_lock("job").try_lock())
                await asyncio.sleep(0)
                await asyncio.sleep(0)
                assert not attempt.done()
                with pytest.raises(fastlock.Unavailable):
                    await attempt

    asyncio.run(main())


@pytest.mark.parametrize("how", ["silent", "refused"])
def test_an_outage_shorter_than_half_the_lease_loses_nothing(how, proxy, connect):
    client = connect(proxy.url, watchdog_lease=4, timeout=1)
    holds = client.try_lock_many(map(str, range(50)))
    waiter = start_waiter(client, client.get_lock("0"))
    time.sleep(1)  # So that the outage covers a renewal.
    if how == "silent":
        proxy.silence()
    else:
        proxy.refuse()
        proxy.cut()
    time.sleep(1.8)
    proxy.resume()
    proxy.accept()
    wait_for_renewals(client, 50)
    client.unlock_many(holds)
    waiter.result(PATIENCE_S).unlock()


def test_a_longer_outage_tells_the_holder_while_it_lasts(proxy, connect):
    told = threading.Event()
    hold = connect(proxy.url, watchdog_lease=0.5).get_lock("job").lock(on_lost=lambda _: told.set())
    proxy.silence()
    assert told.wait(PATIENCE_S)
    assert not hold.held


def test_a_holder_stopped_past_its_lease_knows_at_once(server, rival):
    with program(HOLDER, server.url, "1", "job") as holder:
        assert holder.stdout.readline() == "holding\n"
        with frozen(holder, server):
            holder.stdin.write("\n")
            holder.stdin.flush()
            time.sleep(1)
        assert holder.stdout.readline() == "False\n"
    assert rival.get_lock("job").lock(wait=PATIENCE_S).held


def test_waiters_take_over_at_a_killed_holders_expiry(server, admin, rival, record_property):
    names = [f"job:{number}" for number in range(21)]

    def take(name):
        rival.get_lock(name).lock(wait=PATIENCE_S, lease=60)
        return time.monotonic()

    with program(HOLDER, server.url, "1.5", *names) as holder:
        assert holder.stdout.readline() == "holding\n"
        waiters = [in_thread(lambda name=name: take(name)) for name in names]
        wait_until(lambda: figure(rival, "lock_wait_queue_size") == len(names))
    expiries = [time.monotonic() + admin.pttl(name) / 1000 for name in names]
    delays_s = [one.result(PATIENCE_S) - at for one, at in zip(waiters, expiries, strict=True)]
    record_property("median_delay_ms", 1000 * statistics.median(delays_s))
    # Waiters that only polled, once a second, would be half a second late at the median.
    assert statistics.median(delays_s) < 0.25


@pytest.mark.parametrize("blow", ["SCRIPT FLUSH", "CLIENT KILL TYPE normal"])
def test_holds_survive(blow, server, connect):
    client = connect(server.url, watchdog_lease=2)
    holds = [make(client, kind).lock() for kind, make in KINDS.items()]
    for _ in range(2):
        ask(server, *blow.split())
        wait_for_renewals(client, len(holds) + 1)
    client.unlock_many(holds)


def test_a_full_server_refuses_new_locks_and_keeps_old_ones(server, admin, connect):
    client = connect(server.url, watchdog_lease=2)
    holds = [make(client, kind).lock() for kind, make in KINDS.items()]
    admin.config_set("maxmemory", 1)
    for kind, make in KINDS.items():
        with pytest.raises(fastlock.Unavailable, match="maxmemory"):
            make(client, f"new:{kind}").try_lock()
    wait_for_renewals(client, 2 * len(holds))
    client.unlock_many(holds)
    assert [key for key in admin.keys("*") if b"token" not in key or b"new" in key] == []


def test_a_restart_tells_the_holder_on_reconnecting(server, connect):
    told = threading.Event()
    lock = connect(server.url, watchdog_lease=600).get_lock("job")
    hold = lock.lock(on_lost=lambda _: told.set())
    server.stop()
    server.start()
    assert told.wait(PATIENCE_S)
    with pytest.raises(fastlock.LockLost):
        hold.unlock()


def test_a_deleted_key_tells_the_holder_by_the_next_renewal(server, admin, connect):
    client = connect(server.url, watchdog_lease=2)
    hold = client.get_lock("job").lock()
    admin.delete("job")
    wait_until(lambda: not hold.held)
    assert figure(client, "lock_losses_gone") == 1


class TestSubscriptionsAreRestored:
    @pytest.fixture
    def waiting(self, server, proxy, connect, rival):
        client = connect(proxy.url, timeout=1)
        hold = rival.get_lock("job").lock()
        waiter = start_waiter(client, client.get_lock("job"))
        self.await_listeners(server, 1)
        yield
        hold.unlock()
        waiter.result(PATIENCE_S).unlock()

    @staticmethod
    def await_listeners(server, count):
        wait_until(lambda: listeners(server, channel_of("job")) == count, PATIENCE_S)

    def test_after_a_kill(self, server, waiting):
        assert ask(server, "CLIENT", "KILL", "TYPE", "pubsub") == 1
        self.await_listeners(server, 1)

    def test_after_the_listening_connection_goes_silent(self, server, proxy, waiting):
        proxy.swallow_reply("PING", cut=False).wait()
        wait_until(lambda: calls_of(server, "subscribe") >= 2, PATIENCE_S)
        self.await_listeners(server, 1)

    def test_after_a_busy_server_turns_one_away(self, server, proxy, waiting, caplog):
        proxy.replace_reply(b"-BUSY Redis is busy running a script\r\n", "SUBSCRIBE")
        ask(server, "CLIENT", "KILL", "TYPE", "pubsub")
        wait_until(lambda: calls_of(server, "subscribe") >= 3, PATIENCE_S)
        assert "refused" not in caplog.text


@pytest.mark.parametrize("how", ["silent", "refused"])
def test_calls_that_failed_in_an_outage_do_not_queue_up(how, proxy, connect, admin):
    client = connect(proxy.url, timeout=0.2)
    eventually_lock(client.get_lock("job")).unlock()
    if how == "silent":
        proxy.silence()
    else:
        proxy.refuse()
        proxy.cut()
    batches, size = 6, 5000
    for batch in range(batches):
        with pytest.raises(fastlock.Unavailable):
            client.try_lock_many(f"many:{batch}:{number}" for number in range(size))
    proxy.cut()
    proxy.commands.clear()
    proxy.resume()
    proxy.accept()
    eventually_lock(client.get_lock("job")).unlock()
    sent = {arg for command in proxy.commands for arg in command.args if arg.startswith(b"many:")}
    assert len(sent) < batches * size / 2 if how == "silent" else not sent
    assert admin.keys("many:*") == []


def test_a_silent_dial_for_commands_does_not_hold_up_the_one_for_renewals(server, proxy, connect):
    client = connect(proxy.url, watchdog_lease=6, timeout=120)
    hold = client.get_lock("job").lock()
    wait_for_renewals(client, 1)
    proxy.swallow_reply("other")
    silent_dial = proxy.swallow_reply("SETNAME", cut=False)
    proxy.swallow_reply("job")
    in_thread(client.get_lock("other").is_locked)
    silent_dial.wait()
    wait_until(lambda: not hold.held or figure(client, "renewals") > 2)
    assert hold.held
