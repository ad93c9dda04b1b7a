"""Dials a server, and finds out what is at the other end."""

import os
from contextlib import ExitStack, suppress
from typing import NamedTuple

from fastlock._topology.address import Endpoint
from fastlock._topology.dial import Command, DirectConnection
from fastlock._topology.errors import CommandDenied, HungUp
from fastlock._topology.server_info import ServerInfo

# A proxy sends each probe to the shard of its key. With two equal shards, all of them reach the
# same one once in 2**63 times.
PROBE_COUNT = 64
PROBE_SCRIPT = "return redis.call('info', 'server'):match('run_id:(%x+)')"
PROBE_STEM = b"fastlock-probe"


class Handshake(NamedTuple):
    connection: DirectConnection
    info: ServerInfo  # Empty if the server does not give it.
    hangs_up: bool = False  # A proxy that closes the connection on any command with no key.

    def probe(self, prefix: bytes, count: int) -> list[str | None]:
        """The run id of the server that gets each of `count` keys. Only the first key is fixed."""
        suffixes = [b"", *(b":" + os.urandom(8).hex().encode() for _ in range(count - 1))]
        replies = self.connection.pipeline([_probe(prefix, suffix) for suffix in suffixes])
        return [one.decode(errors="replace") if isinstance(one, bytes) else None for one in replies]

    def identify(self, prefix: bytes, *, prove: bool) -> tuple[str | None, bool]:
        """The server's id, and whether it is proven that this one server answers for every key.

        Without `prove` it takes one probe, and proves nothing.
        """
        run_id = self.info.get("run_id")
        probed = self.probe(prefix, PROBE_COUNT if prove and run_id else 1)
        return probed[0] or run_id, len(probed) > 1 and set(probed) == {run_id}


def _probe(prefix: bytes, suffix: bytes) -> Command:
    return ("EVAL", PROBE_SCRIPT, 1, prefix + PROBE_STEM + suffix)


def shake_hands(endpoint: Endpoint, timeout_s: float) -> Handshake:
    """The caller must close the connection."""
    with suppress(HungUp):
        return _ask_info(endpoint, timeout_s)
    # A server that is restarting hangs up too, but not right after it has answered a script.
    with DirectConnection(endpoint, timeout_s) as connection:
        connection.pipeline([_probe(b"", b"")])
        try:
            connection.pipeline([("INFO",)])
        except HungUp:
            return Handshake(DirectConnection(endpoint, timeout_s), ServerInfo(), hangs_up=True)
    return _ask_info(endpoint, timeout_s)


def _ask_info(endpoint: Endpoint, timeout_s: float) -> Handshake:
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(DirectConnection(endpoint, timeout_s))
        try:
            reply = connection.ask("INFO")
        except CommandDenied:
            reply = b""
        on_failure.pop_all()
    return Handshake(connection, ServerInfo(reply if isinstance(reply, bytes) else b""))
