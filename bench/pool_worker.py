"""A prefork pool whose single-threaded workers all take one name.

Usage: pool_worker.py CONTENDER URL PROCESSES. It is run as a file and imports nothing of the
benchmarks, so that it also works with an earlier release. Each line of input is a `Shift` as JSON,
and is answered by a line with each worker's `Turns`.
"""

import asyncio
import json
import logging
import multiprocessing
import os
import socket
import sys
import time
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from time import monotonic_ns
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from zlib import crc32

import hiredis

NAME = "hot"
LEASE_S = 30
COUNTER_BYTES = 8
SOLD = "{hot}:sold"
# By the whole pool. With more, the polls crowd out the turns; with fewer, the lock stands idle.
TUNED_POLLS_PER_SECOND = 4000


class Shift(NamedTuple):
    counter_path: str
    start_ns: int
    end_ns: int
    work_s: float  # Inside the lock.
    pause_s: float  # Between turns.
    sells: bool = False  # The counter is the key SOLD, and not the file.


class Turns(NamedTuple):
    waits_ns: list[int]  # Of every turn.
    in_time: int  # How many were won before the end.
    held_ns: int  # By those.
    cpu_s: float


class BareQueue:
    """The floor: a list of waiters and a channel each, with no timeouts, leases or replicas."""

    ACQUIRE = """if redis.call('set', KEYS[1], ARGV[1], 'nx') then return 1 end
        redis.call('rpush', KEYS[2], ARGV[1]) return 0"""
    RELEASE = """local first = redis.call('lpop', KEYS[2])
        if not first then return redis.call('del', KEYS[1]) end
        redis.call('set', KEYS[1], first) return redis.call('publish', first, '')"""

    def __init__(self, url: str) -> None:
        def pack(*words: str | bytes | int) -> bytes:
            return bytes(hiredis.pack_command(words))

        def call(script: str) -> bytes:
            self._commands.sendall(pack("SCRIPT", "LOAD", script))
            return pack(
                "EVALSHA", self._commands.recv(99).split()[1], 2, NAME, "queue", os.getpid()
            )

        address = urlsplit(url).hostname, urlsplit(url).port or 0
        self._commands, self._messages = (socket.create_connection(address) for _ in range(2))
        self._commands.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._acquire, self._release = call(self.ACQUIRE), call(self.RELEASE)
        self._messages.sendall(pack("SUBSCRIBE", os.getpid()))
        self._messages.recv(999)

    def __enter__(self) -> None:
        self._commands.sendall(self._acquire)
        if self._commands.recv(99) == b":0\r\n":
            self._messages.recv(999)

    def __exit__(self, *_: object) -> None:
        self._commands.sendall(self._release)
        self._commands.recv(99)


class AdvisoryLock:
    """PostgreSQL's, on a connection of its own. libpq's calls are quicker than a cursor's."""

    CALLS = ("advisory_lock", "try_advisory_lock", "advisory_unlock")

    def __init__(self, url: str, name: str) -> None:
        self._connection = import_module("psycopg").connect(url, autocommit=True)
        self.close = self._connection.close
        self._run = self._connection.pgconn.exec_prepared
        for call in self.CALLS:
            self._connection.execute(f"PREPARE {call} AS SELECT pg_{call}({crc32(name.encode())})")

    def __enter__(self) -> None:
        self._run(b"advisory_lock", None)

    def __exit__(self, *_: object) -> None:
        if self._run(b"advisory_unlock", None).get_value(0, 0) != b"t":
            raise AssertionError("the server did not have the lock")

    def try_lock(self) -> bool:
        return bool(self._run(b"try_advisory_lock", None).get_value(0, 0) == b"t")


class FixedLease:
    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> Any:
        self._hold = self._lock.lock(lease=10)
        return self._hold

    def __exit__(self, *_: object) -> None:
        self._hold.unlock()


def lock_maker(contender: str, url: str, processes: int = 1) -> Callable[[], Any]:
    """Imports before the fork, and connects after it."""
    if contender == "floor":
        return lambda: BareQueue(url)
    if contender == "postgresql":
        import_module("psycopg")
        return lambda: AdvisoryLock(url, NAME)
    if contender == "fastlock gevent":
        from gevent import monkey

        monkey.patch_socket()
    import redis
    import redis_lock

    import fastlock

    logging.getLogger("redis_lock").setLevel(logging.ERROR)
    server = redis.Redis.from_url(url, socket_timeout=2 * LEASE_S)
    tuned_poll_s = processes / TUNED_POLLS_PER_SECOND
    return {
        "redis-py": lambda: server.lock(NAME, timeout=LEASE_S),
        "redis-py tuned": lambda: server.lock(NAME, timeout=LEASE_S, sleep=tuned_poll_s),
        "python-redis-lock": lambda: redis_lock.Lock(server, NAME, expire=LEASE_S),
        "fastlock fair": lambda: fastlock.Client(url).get_fair_lock(NAME),
        "fastlock write": lambda: fastlock.Client(url).get_read_write_lock(NAME).write,
        "fastlock semaphore": lambda: fastlock.Client(url).get_semaphore("permit", 1),
        "fastlock fenced": lambda: fastlock.Client(url).get_lock(NAME, fenced=True),
        "fastlock lease=10": lambda: FixedLease(fastlock.Client(url).get_lock(NAME)),
        "fastlock asyncio": lambda: fastlock.asyncio.Client(url).get_lock(NAME),
    }.get(contender, lambda: fastlock.Client(url).get_lock(NAME))


class Worker:
    """Changes a counter by reading and then writing it, so that only the lock keeps it exact."""

    def __init__(self, shift: Shift, counter_fd: int, store: Any) -> None:
        self._shift, self._counter_fd, self._store = shift, counter_fd, store
        self._waits_ns: list[int] = []
        self._in_time = self._held_ns = 0
        time.sleep(max(0, shift.start_ns - monotonic_ns()) / 1e9)
        self._cpu_s = time.process_time()

    def _count(self) -> None:
        value = int.from_bytes(os.pread(self._counter_fd, COUNTER_BYTES, 0))
        if self._shift.work_s:
            time.sleep(self._shift.work_s)
        os.pwrite(self._counter_fd, (value + 1).to_bytes(COUNTER_BYTES), 0)

    def _sell(self, hold: Any) -> None:
        if self._store:
            self._store.set(SOLD, int(self._store.get(SOLD) or 0) + 1)
        else:
            hold.commit(("SET", SOLD, int(hold.execute("GET", SOLD) or 0) + 1))

    def _use(self, asked_ns: int, hold: Any = None) -> None:
        won_ns = monotonic_ns()
        if self._shift.sells:
            self._sell(hold)
        else:
            self._count()
        self._waits_ns.append(won_ns - asked_ns)
        if won_ns < self._shift.end_ns:
            self._in_time += 1
            self._held_ns += monotonic_ns() - won_ns

    def run(self, lock: Any) -> None:
        while (asked_ns := monotonic_ns()) < self._shift.end_ns or not self._waits_ns:
            with lock as hold:
                self._use(asked_ns, hold)
            if self._shift.pause_s:
                time.sleep(self._shift.pause_s)

    async def run_awaited(self, lock: Any) -> None:
        while (asked_ns := monotonic_ns()) < self._shift.end_ns or not self._waits_ns:
            async with lock:
                self._use(asked_ns)
            if self._shift.pause_s:
                time.sleep(self._shift.pause_s)

    def turns(self) -> Turns:
        cpu_s = time.process_time() - self._cpu_s
        return Turns(self._waits_ns, self._in_time, self._held_ns, cpu_s)


def serve(make_lock: Callable[[], Any], store: Any, parent: Connection) -> None:
    lock = make_lock()
    while shift := parent.recv():
        with open(shift.counter_path, "r+b") as counter:
            worker = Worker(shift, counter.fileno(), store)
            if hasattr(lock, "__enter__") and "asyncio" not in type(lock).__module__:
                worker.run(lock)
            else:
                asyncio.run(worker.run_awaited(lock))
        parent.send(worker.turns())


def main(contender: str, url: str, processes: str) -> None:
    make_lock = lock_maker(contender, url, int(processes))
    has_store = contender not in ("fastlock", "postgresql")
    store = import_module("redis").Redis.from_url(url) if has_store else None
    fork = multiprocessing.get_context("fork")
    pipes = []
    for _ in range(int(processes)):
        ours, theirs = fork.Pipe()
        os.set_blocking(ours.fileno(), True)  # gevent's sockets are not.
        os.set_blocking(theirs.fileno(), True)
        fork.Process(target=serve, args=(make_lock, store, theirs), daemon=True).start()
        theirs.close()
        pipes.append(ours)
    for line in sys.stdin:
        for pipe in pipes:
            pipe.send(Shift(*json.loads(line)))
        print(json.dumps([pipe.recv() for pipe in pipes]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
