"""A hold's commands ride out what passes within `timeout`, and hold up nobody else."""

import asyncio
import os
import signal
import time

import pytest

import fastlock
from fastlock import OutcomeUnknown, Unavailable
from fastlock.testing import RedisServer
from tests.faults.tools import PATIENCE_S, calls_of, frozen
from tests.support.observing import figure, wait_for_renewals
from tests.support.programs import finish, in_thread, program
from tests.support.proxy import Proxy
from tests.support.replication import REPLICATION_OPTIONS, Replicated, ask, replica_acknowledges
from tests.support.tls import TlsServer
from tests.support.waiting import wait_until

CALLS = {
    "execute": lambda hold: hold.execute("INCR", "total"),
    "commit": lambda hold: hold.commit(("INCR", "total"))[0],
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def warm_lock(client):
    """Its scripts are loaded, so that a fault strikes the call that runs."""
    with client.get_lock("job") as hold:
        hold.execute("GET", "warm-up")
        hold.commit()
    return client.get_lock("job")


@each_call
def test_a_silent_connection_is_kept_for_its_write_and_delays_nobody(call, proxy, connect, admin):
    client = connect(proxy.url, timeout=6)
    hold, fault = warm_lock(client).lock(), proxy.hold_request("total")
    result = in_thread(call, hold)
    fault.wait()
    with client.get_lock("other") as other:  # It is behind the write, until it is sent again.
        assert other.commit(("INCR", "others")) == [1]
    assert not result.done()
    fault.deliver()
    assert result.result(PATIENCE_S) == 1 and admin.get("total") == b"1"
    assert hold.held == (call is CALLS["execute"])
    wait_until(lambda: proxy.open_connections == 2)


@each_call
def test_the_same_over_tls(call, connect):
    with TlsServer() as server:
        client = connect(server.url, timeout=6)
        hold = warm_lock(client).lock()
        ask(server, "CLIENT", "PAUSE", 3600, "WRITE")
        assert call(hold) == 1
        client.get_lock("other").lock().unlock()
        assert figure(client, "reconnections") and ask(server, "GET", "total") == "1"


@each_call
def test_a_write_that_is_never_answered_names_the_cause(call, proxy, connect):
    hold = warm_lock(connect(proxy.url, timeout=1)).lock()
    proxy.swallow_reply("total", cut=False)
    with pytest.raises(OutcomeUnknown, match=r"no answer within 1 s|stopped answering"):
        call(hold)
    wait_until(lambda: proxy.open_connections == 2)


@pytest.mark.parametrize("replicas", ["auto", 1])
@each_call
def test_a_wait_that_falls_short_is_repeated(call, replicas, connect):
    with Replicated() as pair:
        client = connect(pair.url, timeout=6, watchdog_lease=120, replicas=replicas)
        hold, waits = warm_lock(client).lock(), calls_of(pair.master, "wait")
        with frozen(pair.replica):
            result = in_thread(call, hold)
            wait_until(lambda: calls_of(pair.master, "wait") >= waits + 2 or result.done())
        assert result.result(PATIENCE_S) == 1 and ask(pair.replica, "GET", "total") == "1"


@each_call
def test_a_replica_that_has_just_come_is_awaited(call, connect):
    with RedisServer(*REPLICATION_OPTIONS) as master:
        hold = warm_lock(connect(master.url, timeout=PATIENCE_S)).lock()
        following = ("--replicaof", master.host, str(master.port))
        with RedisServer(*REPLICATION_OPTIONS, *following) as replica:
            wait_until(lambda: replica_acknowledges(master) and hold.remaining < 28.5)
            assert call(hold) == 1 and ask(replica, "GET", "total") == "1"


@pytest.mark.parametrize("cut", [True, False], ids=["cut", "silent"])
def test_a_read_is_sent_again(cut, proxy, connect, admin):
    admin.set("total", 7)
    with warm_lock(connect(proxy.url)) as hold:
        proxy.swallow_reply("total", cut=cut)
        assert hold.execute("GET", "total") == b"7" and hold.held


def test_a_message_is_not_published_twice(proxy, connect):
    with warm_lock(connect(proxy.url)) as hold:
        proxy.swallow_reply("news")
        with pytest.raises(OutcomeUnknown, match="connection was closed"):
            hold.execute("PUBLISH", "news", 1)


@pytest.mark.parametrize("obstacle", ["no connection", "a refusal"])
def test_a_hold_is_renewed_until_its_commit_is_really_sent(obstacle, server, connect):
    with Proxy(server.port) as proxy:
        client = connect(proxy.url, watchdog_lease=1.5, timeout=4)
        hold = warm_lock(client).lock()
        if obstacle == "a refusal":
            for _ in range(100):
                proxy.replace_reply(b"-LOADING for now\r\n", "nothing")
        else:  # Only the command connection is lost, and no new one can be had.
            proxy.refuse()
            proxy.swallow_reply("inspect")
            with pytest.raises(Unavailable):
                client.get_lock("job").is_locked()
        with pytest.raises(Unavailable) as refusal:
            hold.commit(("INCRBY", "nothing", "x"))
        assert not isinstance(refusal.value, OutcomeUnknown)
        wait_for_renewals(client, 1)
        assert hold.held


@pytest.mark.skipif(not hasattr(os, "waitid"), reason="macOS has os.waitid from Python 3.13")
def test_nothing_is_sent_into_a_connection_that_was_closed_while_idle(server, admin):
    """As the process resumes, its caller is often quicker than the engine's thread to meet that."""
    source = """
        import os, signal, fastlock
        hold = fastlock.Client().get_lock("job").lock()
        for _ in range(20):
            os.kill(os.getpid(), signal.SIGSTOP)
            hold.execute("INCR", "total")
        """
    with program(source, url=server.url) as worker:
        while os.waitid(os.P_PID, worker.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == (
            os.CLD_STOPPED
        ):
            admin.client_kill_filter(_type="normal")
            time.sleep(0.002)  # A connection counts as idle after a millisecond.
            worker.send_signal(signal.SIGCONT)
        finish(worker)
    assert admin.get("total") == b"20"


@pytest.mark.parametrize("wait_s", [0.2, 2], ids=["before it is set aside", "after"])
def test_a_cancelled_write_cannot_undo_a_later_one(wait_s, proxy, connect, admin):
    async def main():
        async with fastlock.asyncio.Client(proxy.url) as client:
            hold, other = [await client.get_lock(name).lock() for name in ("job", "other")]
            late = proxy.hold_request("stale")
            writing = asyncio.ensure_future(hold.execute("SET", "total", "stale"))
            keeps_it_open = asyncio.ensure_future(other.execute("INCR", "others"))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(writing, wait_s)
            await client.get_lock("job").is_locked()  # Answered on the next connection.
            with pytest.raises(fastlock.LockLost):
                await hold.execute("SET", "total", "fresh")
            late.deliver()
            assert await keeps_it_open == 1

    warm_lock(connect(proxy.url))
    asyncio.run(main())


def test_a_second_silence_takes_no_time_from_the_first_write(proxy, connect):
    client = connect(proxy.url, timeout=6)
    first, second = warm_lock(client).lock(), client.get_lock("other").lock()
    early = proxy.hold_request("inspect")
    asking = in_thread(client.get_lock("job").is_locked)
    early.wait()
    wait_until(lambda: first.remaining < 27.5)  # Shortly before the connection is given up.
    writing = in_thread(first.execute, "INCR", "total")
    assert asking.result(PATIENCE_S)
    late = proxy.hold_request("others")
    writing_too = in_thread(second.execute, "INCR", "others")
    late.wait()
    assert client.get_lock("job").is_locked()  # Answered on a third connection.
    early.deliver(), late.deliver()
    assert (writing.result(PATIENCE_S), writing_too.result(PATIENCE_S)) == (1, 1)
