"""What no client of these scripts can beat: the real client's bytes, replayed on a bare socket."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic_ns
from urllib.parse import urlsplit

import fastlock
from bench.loops import names, run_threads
from bench.rounds import NotALock, Runner
from bench.settings import HOST, Setting
from tests.support.proxy import Proxy
from tests.support.resp import Framer, encode


def _record(port: int | None, count: int) -> tuple[list[bytes], list[bytes]]:
    """Return the commands that take `count` locks, and those that release them."""
    wanted = names(count)
    keys = {name.encode() for name in wanted}

    def sent() -> list[bytes]:
        commands = [encode(*one.args) for one in proxy.commands if not keys.isdisjoint(one.args)]
        proxy.commands.clear()
        return commands

    # The proxy is slow, and the timeout is no part of what is sent.
    with Proxy(port) as proxy, fastlock.Client(proxy.url, timeout=30) as client:
        with client.get_lock("loads the scripts"):
            pass
        holds = client.try_lock_many(wanted) if count > 1 else [client.get_lock(*wanted).lock()]
        acquiring = sent()
        client.unlock_many(holds)
        return acquiring, sent()


def _rehearse(connection: socket.socket, commands: list[bytes]) -> Callable[[], None]:
    """Send `commands`, and return a call that sends them again and expects the same replies."""
    request, framer = b"".join(commands), Framer()
    connection.sendall(request)
    replies: list[bytes] = []
    while len(replies) < len(commands):
        replies += [reply for reply, _ in framer.feed(connection.recv(1 << 16))]
    expected = b"".join(replies)
    size, send, receive = len(expected), connection.sendall, connection.recv
    whole = int(socket.MSG_WAITALL)

    def exchange() -> None:
        send(request)
        if receive(size, whole) != expected:
            raise NotALock("the replayed commands were answered differently")

    return exchange


@contextmanager
def bare_socket(setting: Setting, count: int) -> Iterator[Runner]:
    """With one name this is the round-trip floor, and with many the server's ceiling."""
    port = urlsplit(setting.url).port
    acquiring, releasing = _record(port, count)
    with socket.create_connection((HOST, port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        acquire, release = _rehearse(connection, acquiring), _rehearse(connection, releasing)

        def work(deadline_ns: int) -> list[int]:
            waits_ns: list[int] = []
            while (began_ns := monotonic_ns()) < deadline_ns or not waits_ns:
                acquire()
                waits_ns.append(monotonic_ns() - began_ns)
                release()
            return waits_ns

        yield lambda seconds: run_threads([work], seconds).as_round(count)
