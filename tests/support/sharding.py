"""Proxies that spread keys over two servers, and send a script to the shard of its first key."""

import contextlib
import socket
import subprocess
import zlib

import redis

from fastlock.testing._server import HOST, RedisServer, claim_port
from tests.support.relay import Link, Relay
from tests.support.replication import Topology, ask
from tests.support.resp import Framer
from tests.support.tools import require

# Where the first key stands, in each command that has one.
_KEY_POSITIONS = {b"EVAL": 3, b"EVALSHA": 3, b"GET": 1, b"SET": 1, b"DEL": 1, b"EXISTS": 1}
_PORT_SCRIPT = b"return tonumber(redis.call('info', 'server'):match('tcp_port:(%d+)'))"


class _Sharded(Topology):
    """`shards` are the servers behind `url`."""

    def __init__(self, *options):
        self._options = options

    def shard_of(self, key):
        """Found by sending a script for that key through the proxy."""
        # A bare socket, since a proxy may hang up on the greeting that redis-py sends.
        words = [b"EVAL", _PORT_SCRIPT, b"1", key.encode() if isinstance(key, str) else key]
        request = b"*4\r\n" + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
        try:
            with socket.create_connection((HOST, self.port), timeout=30) as front:
                front.sendall(request)
                with front.makefile("rb") as replies:
                    reply = replies.readline()
        except OSError as error:
            raise redis.ConnectionError(str(error)) from error
        if not reply.startswith(b":"):
            raise redis.ConnectionError(f"the proxy answered {reply!r}")
        return next(shard for shard in self.shards if shard.port == int(reply[1:]))

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}"

    def _build(self):
        self.shards = [self._own(RedisServer(*self._options)) for _ in range(2)]
        self.port = self._start_proxy()

    def _healthy(self):
        reached = {self.shard_of(f"{number * 7919}:key") for number in range(40)}
        return len(reached) == len(self.shards) and all(ask(one, "PING") for one in self.shards)


class _RoutingLink(Link):
    """Passes on one request at a time, so that replies keep their order."""

    def __init__(self, relay, client, server):
        super().__init__(relay, client, server)
        self._requests = Framer()
        self._backends = {}

    def from_client(self, data):
        for request, words in self._requests.feed(data):
            try:
                self.to_client.send(self._answer(request, words))
            except OSError:
                self.to_client.send(b"-upstream failure\r\n")
        if not data:
            for backend in self._backends.values():
                backend.close()
            self.to_server.end()

    def from_server(self, data):
        """The relay's own connection to the first shard carries nothing."""
        if not data:
            self.to_client.end()

    def _answer(self, request, words):
        shards, position = self.relay.shards, _KEY_POSITIONS.get(words[0].upper())
        if position and position < len(words):
            return self._forward(shards[zlib.crc32(words[position]) % len(shards)], request)
        if self.relay.passes_info and not words[0].upper().endswith(b"SUBSCRIBE"):
            return self._forward(shards[0], request)
        return b"-ERR unknown command\r\n"

    def _forward(self, shard, request):
        backend = self._backends.pop(shard, None) or socket.create_connection((HOST, shard.port))
        replies, framer = [], Framer()
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(backend)
            backend.sendall(request)
            while not replies:
                if not (data := backend.recv(65536)):
                    raise ConnectionResetError
                replies = framer.feed(data)
            on_failure.pop_all()
        self._backends[shard] = backend
        return replies[0][0]


class ShardingProxy(_Sharded):
    """Never answers CROSSSLOT, as Envoy does not.

    With `passes_info`, commands without a key go to the first shard, so it looks like one server.
    """

    def __init__(self, *options, passes_info=False):
        super().__init__(*options)
        self._passes_info = passes_info

    def _start_proxy(self):
        self.relay = self._own(Relay(self.shards[0].port))
        self.relay.link_class = _RoutingLink
        self.relay.shards, self.relay.passes_info = self.shards, self._passes_info
        return self.relay.port


class Twemproxy(_Sharded):
    """It hangs up on a command that it does not know."""

    def _start_proxy(self):
        require("nutcracker")
        port, statistics_port = (self._own(claim_port()).getsockname()[1] for _ in range(2))
        config = self.shards[0].directory / "nutcracker.yml"
        config.write_text(
            f"locks:\n  listen: {HOST}:{port}\n  redis: true\n  hash: murmur\n  servers:\n"
            + "".join(f"    - {HOST}:{shard.port}:1\n" for shard in self.shards)
        )
        command = ["nutcracker", "-c", config, "-o", config.with_suffix(".log")]
        process = self._own(subprocess.Popen([*command, "-a", HOST, "-s", str(statistics_port)]))
        self._resources.callback(process.kill)
        return port
