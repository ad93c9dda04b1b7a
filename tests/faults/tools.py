"""What the fault tests share."""

import asyncio
import contextlib
import os
import signal

import redis

import fastlock
import fastlock.asyncio
from tests.support.kinds import kinds
from tests.support.observing import figure
from tests.support.programs import in_thread
from tests.support.replication import ask
from tests.support.waiting import wait_until

PATIENCE_S = 30

KINDS = kinds(
    *("plain", "fenced", "fair", "write", "read", "multi", "striped"),
    fenced={"token_ttl": 600},
    fair={"fenced": True},
    write={"fenced": True},
)


def start_waiter(client, lock):
    """Return the future of a hold, once its caller has found the lock busy."""
    before = figure(client, "lock_wait_queue_size")
    future = in_thread(lambda: lock.lock(wait=2 * PATIENCE_S))
    wait_until(lambda: future.done() or figure(client, "lock_wait_queue_size") > before)
    assert not future.done(), future.result()
    return future


def eventually_lock(lock):
    return wait_until(lock.try_lock, PATIENCE_S, what="service", ignore=fastlock.Unavailable)


def listeners(server, channel, kind="NUMSUB"):
    return ask(server, "PUBSUB", kind, channel)[1]


def channel_of(name):
    return f"redisson_lock__channel:{{{name}}}"


def major_version(server):
    return int(ask(server, "INFO", "server").partition("redis_version:")[2].partition(".")[0])


def calls_of(server, command):
    """How often the server has run it."""
    line = ask(server, "INFO", "commandstats").partition(f"cmdstat_{command}:calls=")[2]
    return int(line.partition(",")[0] or 0)


@contextlib.contextmanager
def frozen(*processes):
    """As when a host dies: connections stay open, and nothing answers."""
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)


def locks_blocking(server, name, is_there):
    with fastlock.Client(server) as client:
        with client.get_lock(name):
            assert is_there()
        assert not is_there()


def locks_in_asyncio(server, name, is_there):
    async def main():
        async with fastlock.asyncio.Client(server) as client:
            async with client.get_lock(name):
                assert is_there()
            assert not is_there()

    asyncio.run(main())


def exercise(kind, client, rival, name):
    """Everything that a lock can ask of a server."""
    lock = KINDS[kind](client, name)
    opponent = KINDS["write" if kind == "read" else kind](rival, name)
    with lock.lock() as hold:
        with lock:
            assert lock.hold_count() == 2
        hold.extend(lease=60)
        assert lock.is_locked()
        assert lock.remaining() > 30
        assert opponent.try_lock(wait=0.01) is None
        waiter = start_waiter(rival, opponent)
    theirs = waiter.result(PATIENCE_S)
    successor = start_waiter(rival, opponent)
    theirs.unlock()
    last = successor.result(PATIENCE_S)
    assert opponent.force_unlock()
    assert not lock.is_locked()
    with contextlib.suppress(fastlock.LockLost):
        last.unlock()


def is_refusing(server, error):
    try:
        ask(server, "GET", "probe")
    except redis.RedisError as refusal:
        return error in str(refusal)


@contextlib.contextmanager
def busy(server):
    ask(server, "CONFIG", "SET", "lua-time-limit", 10)
    script = in_thread(lambda: ask(server, "EVAL", "while true do end", 0))
    wait_until(lambda: is_refusing(server, "BUSY"))
    yield "BUSY"
    ask(server, "SCRIPT", "KILL")
    assert script.exception(PATIENCE_S)
