"""Dials a server, and finds out what is at the other end."""

import os
import random
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from fastlock._topology.address import Endpoint
from fastlock._topology.dial import DirectConnection, is_transient
from fastlock._topology.errors import CommandDenied, HungUp
from fastlock._topology.server_info import ServerInfo
from fastlock._types import Command

# A proxy sends each probe to the shard of its key. With two equal shards, all of them reach the
# same one once in 2**63 times.
PROBE_COUNT = 64
PROBE_SCRIPT = "return redis.call('info', 'server'):match('run_id:(%x+)')"
PROBE_STEM = b"fastlock-probe"
HANG_UP_TRIALS = 3  # A server that was taken for a proxy would not be asked about its replicas.

_random = random.Random()  # Asking the system for each key would let go of the GIL as often.
os.register_at_fork(after_in_child=_random.seed)


class Handshake(NamedTuple):
    connection: DirectConnection
    info: ServerInfo  # Empty if the server does not give it.
    hangs_up: bool = False  # A proxy that closes the connection on any command with no key.
    probed: Sequence[object] = ()  # The replies to the probes that went with the INFO.

    def identify(self, prefix: bytes, *, prove: bool) -> tuple[str | None, bool]:
        """The server's id, and whether it is proven that this one server answers for every key.

        Without `prove` it takes one probe, and proves nothing.
        """
        run_id = self.info.get("run_id")
        count = PROBE_COUNT if prove and run_id else 1
        replies = self.probed[:count]
        if len(replies) < count:
            replies = self.connection.pipeline(_probes(prefix, count))
        if count > 1 and any(map(is_transient, replies)):
            # A server that has become busy refuses INFO too, unlike a proxy with one busy shard.
            asked = [("INFO", "server"), *_probes(prefix, count), ("INFO", "server")]
            first, *replies, last = self.connection.pipeline(asked)
            _raise_if_transient(self.connection, [first, last])
        probed = [
            one.decode(errors="replace") if isinstance(one, bytes) else None for one in replies
        ]
        return probed[0] or run_id, len(probed) > 1 and set(probed) == {run_id}


def _probes(prefix: bytes, count: int) -> list[Command]:
    """Only the first key is fixed."""
    suffixes = [b"", *(b":%x" % _random.getrandbits(64) for _ in range(count - 1))][:count]
    return [("EVAL", PROBE_SCRIPT, 1, prefix + PROBE_STEM + suffix) for suffix in suffixes]


def _raise_if_transient(connection: DirectConnection, replies: Sequence[object]) -> None:
    """What a handshake finds stands for as long as the connection, so it cannot rest on BUSY."""
    for reply in replies:
        with suppress(CommandDenied):
            connection.checked(reply)


def shake_hands(
    endpoint: Endpoint, timeout_s: float, name: str = "", prefix: bytes = b"", probe_count: int = 0
) -> Handshake:
    """The name and the probes share a round trip with INFO. The caller closes the connection."""
    ask = partial(_ask_info, endpoint, timeout_s, name, _probes(prefix, probe_count))
    with suppress(HungUp):
        return ask()
    if all(_hangs_up_on_info(endpoint, timeout_s) for _ in range(HANG_UP_TRIALS)):
        return Handshake(DirectConnection(endpoint, timeout_s), ServerInfo(), hangs_up=True)
    return ask()


def _hangs_up_on_info(endpoint: Endpoint, timeout_s: float) -> bool:
    """A server that is restarting hangs up too, but seldom right after it has answered a script."""
    with DirectConnection(endpoint, timeout_s) as connection:
        connection.pipeline(_probes(b"", 1))
        try:
            connection.pipeline([("INFO",)])
        except HungUp:
            return True
    return False


def _ask_info(endpoint: Endpoint, timeout_s: float, name: str, probes: list[Command]) -> Handshake:
    naming = [("CLIENT", "SETNAME", name)] if name else []
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(DirectConnection(endpoint, timeout_s))
        replies = connection.pipeline([("INFO",), *naming, *probes])
        _raise_if_transient(connection, replies[: 1 + len(naming)])
        on_failure.pop_all()
    info = ServerInfo(replies[0] if isinstance(replies[0], bytes) else b"")
    return Handshake(connection, info, probed=replies[1 + len(naming) :])
