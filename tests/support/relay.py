"""A loopback TCP link that can be slowed, silenced and cut. It knows nothing of the protocol."""

import contextlib
import queue
import socket
import threading
import time

from fastlock.testing._server import HOST, claim_port

_READ_BYTES = 1 << 20


def _spawn(target, *args):
    thread = threading.Thread(target=target, args=args, name="relay", daemon=True)
    thread.start()
    return thread


def _shut_down(sock, how=socket.SHUT_RDWR):
    with contextlib.suppress(OSError):
        sock.shutdown(how)


class Lane:
    """One direction of a connection: bytes, pauses and the end of stream, delivered in order."""

    def __init__(self, link, destination):
        self._link = link
        self._destination = destination
        self._steps = queue.SimpleQueue()

    def send(self, data):
        if data:
            self.then(lambda: self._destination.sendall(data))

    def pause_until(self, event):
        self.then(lambda: self._link.wait_for(event))

    def then(self, step):
        self._steps.put((time.monotonic() + self._link.relay.delay_s, step))

    def end(self):
        self.then(None)

    def deliver(self):
        while True:
            due, step = self._steps.get()
            if (early_s := due - time.monotonic()) > 0:
                time.sleep(early_s)
            self._link.wait_for(self._link.relay.flowing)
            if step is None:
                _shut_down(self._destination, socket.SHUT_WR)
                return
            # One side hanging up must not stop what is still on its way to the other.
            with contextlib.suppress(OSError):
                step()


class Link:
    """A client's connection and its twin to the server."""

    def __init__(self, relay, client, server):
        self.relay = relay
        self._client = client
        self._server = server
        self._is_cut = False
        self.to_server = Lane(self, server)
        self.to_client = Lane(self, client)

    def from_client(self, data):
        """Handle one read; an empty one is the end of the stream."""
        if data:
            self.to_server.send(data)
        else:
            self.to_server.end()

    def from_server(self, data):
        if data:
            self.to_client.send(data)
        else:
            self.to_client.end()

    def cut(self):
        self._is_cut = True
        _shut_down(self._client)
        _shut_down(self._server)

    def wait_for(self, event):
        while not (self._is_cut or event.wait(0.05)):
            pass

    def run(self):
        with self._client, self._server:
            for sock in (self._client, self._server):
                with contextlib.suppress(OSError):
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threads = [
                _spawn(self._read, self._server, self.from_server),
                _spawn(self.to_server.deliver),
                _spawn(self.to_client.deliver),
            ]
            self._read(self._client, self.from_client)
            for thread in threads:
                thread.join()

    def _read(self, source, handle):
        try:
            with contextlib.suppress(OSError):
                while data := source.recv(_READ_BYTES):
                    handle(data)
        finally:
            handle(b"")


class Relay:
    """Listens on a loopback port of its own and forwards to `target_port`, until closed."""

    link_class = Link

    def __init__(self, target_port):
        self.target_port = target_port
        self.delay_s = 0.0
        self.accepted = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self._claim = claim_port()
        self.port = self._claim.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        self._links = {}
        self._listener = None
        self.accept()

    @property
    def open_connections(self):
        return len(self._links)

    def delay(self, seconds):
        """Add this latency in each direction, so twice to a round trip."""
        self.delay_s = seconds

    def silence(self):
        """Pass nothing, not even a hang-up, on old connections or new. No byte is lost."""
        self.flowing.clear()

    def resume(self):
        self.flowing.set()

    def cut(self):
        """Close every connection, dropping whatever is undelivered."""
        for link in self._links.copy():
            link.cut()

    def refuse(self):
        """Refuse new connections. Open ones carry on."""
        listener, self._listener = self._listener, None
        if listener is not None:
            _shut_down(listener)
            self._acceptor.join()
            listener.close()

    def accept(self):
        if self._listener is None:
            self._listener = socket.create_server((HOST, self.port))
            # Only Linux wakes a blocked accept() on shutdown().
            self._listener.settimeout(0.05)
            self._acceptor = _spawn(self._accept_from, self._listener)

    def close(self):
        self.refuse()
        threads = self._links.copy().values()
        self.cut()
        for thread in threads:
            thread.join()
        self._claim.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _accept_from(self, listener):
        while self._listener is listener:
            try:
                client, _ = listener.accept()
            except OSError:
                continue
            self.accepted += 1
            try:
                server = socket.create_connection((HOST, self.target_port))
            except OSError:
                client.close()
                continue
            link = self.link_class(self, client, server)
            thread = threading.Thread(target=self._run, args=(link,), name="relay", daemon=True)
            self._links[link] = thread
            thread.start()

    def _run(self, link):
        try:
            link.run()
        finally:
            del self._links[link]
