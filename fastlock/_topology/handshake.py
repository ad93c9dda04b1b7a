"""Dials a server, and finds out what is at the other end.

A proxy may send a script to the shard of its first key, by hash or by prefix, and never answer
CROSSSLOT. No sample of keys can rule that out. So names share a call only where the other end
answers for this very connection as one server does, and shows no sign of such a proxy:

- INFO gives a role, and a script with no key runs.
- HELLO names Redis or Valkey and gives an id. With no HELLO, WAIT or CLIENT GETNAME answers.
- No probe script, of many with scattered keys, reaches another server. They write nothing.
"""

import os
import random
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from redis.exceptions import MovedError, NoPermissionError

from fastlock._base.types import Command
from fastlock._topology.address import Endpoint
from fastlock._topology.dial import DirectConnection, as_record, is_transient
from fastlock._topology.errors import CommandDenied, HungUp
from fastlock._topology.server_info import ServerInfo

# The probes catch a proxy that hashes keys and passes every other command to one shard. With two
# equal shards, all of them reach the same one once in 2**63 times.
PROBE_COUNT = 64
PROBE_SCRIPT = "return redis.call('info', 'server'):match('run_id:(%x+)')"
PROBE_STEM = b"fastlock-probe"
HANG_UP_TRIALS = 3  # A server that was taken for a proxy would not be asked about its replicas.
QUESTIONS: list[Command] = [("INFO",), ("HELLO", 2), ("EVAL", "return 1", 0)]
SERVER_NAMES = ("redis", "valkey")  # In HELLO.

_random = random.Random()  # Asking the system for each key would let go of the GIL as often.
os.register_at_fork(after_in_child=_random.seed)


class Handshake(NamedTuple):
    connection: DirectConnection
    info: ServerInfo  # Empty if the server does not give it.
    hello: dict[str, Any]  # Empty if the server does not give it.
    keyless: object = None  # The reply to a script with no key, which a proxy cannot route.
    hangs_up: bool = False  # A proxy that closes the connection on any command with no key.
    probed: Sequence[object] = ()  # The replies to the probes that went with the INFO.

    @property
    def runs_keyless_scripts(self) -> bool:
        return self.keyless == 1

    @property
    def is_proxy(self) -> bool:
        """Whether it plainly is one. A managed server may hide its role or want a key, not both."""
        hides_role = "role" not in self.info if self.info else not self.hello
        wants_key = not (self.runs_keyless_scripts or isinstance(self.keyless, NoPermissionError))
        return (hides_role and wants_key) or "proxy" in str(self.hello.get("server"))

    @property
    def is_cluster_node(self) -> bool:
        """Envoy says that it is one, and names the nodes behind it, which may be off limits."""
        return not self.is_proxy and (
            self.info.is_cluster_node
            or self.hello.get("mode") == "cluster"
            or (self.runs_keyless_scripts and any(type(one) is MovedError for one in self.probed))
        )

    def server_id(self, prefix: bytes) -> str | None:
        """Behind a proxy it is that of one key's shard, whichever shard answered INFO."""
        (reply,) = self.probed[:1] or self.connection.pipeline(_probes(prefix, 1))
        return _run_id_in(reply) or self.info.get("run_id")

    def prove_one_server(self, prefix: bytes) -> bool:
        """Whether a call's keys are sure to be on one server, unless it answers CROSSSLOT."""
        if self.is_cluster_node:
            return True
        known, run_id = self.connection.endpoint.is_sharded_by_run_id, self.info.get("run_id")
        if self.is_proxy:
            known[None] = True  # Its run_id is a shard's, to which the address may come to lead.
            return False
        if self._reach_another_server(self.probed):
            known[run_id] = True
        elif run_id not in known and (is_sharded := self._probe(prefix)) is not None:
            known[run_id] = is_sharded
        return known.get(run_id) is False and self._answers_as_a_server()

    def _answers_as_a_server(self) -> bool:
        if "role" not in self.info or not self.runs_keyless_scripts:
            return False
        if self.hello and self.hello.get("server") not in SERVER_NAMES:
            return False
        if self.hello.get("id"):
            return True
        # Without HELLO, these show that it keeps this connection's writes, or its name.
        replies = self.connection.pipeline([("WAIT", 0, 1), ("CLIENT", "GETNAME")])
        _raise_if_transient(self.connection, replies)
        return isinstance(replies[0], int) or isinstance(replies[1], bytes)

    def _probe(self, prefix: bytes) -> bool | None:
        """Whether the probes reach another server than INFO did. None if it may be a sick shard.

        If all are refused they show nothing, as on Redis Enterprise, where no script may call INFO.
        """
        replies = self.probed
        if len(replies) < PROBE_COUNT or any(map(is_transient, replies)):
            # A server that has become busy refuses INFO too, unlike a proxy with one busy shard.
            asked = [("INFO", "server"), *_probes(prefix, PROBE_COUNT), ("INFO", "server")]
            first, *replies, last = self.connection.pipeline(asked)
            _raise_if_transient(self.connection, [first, last])
        if self._reach_another_server(replies):
            return True
        allowed = [one for one in replies if not isinstance(one, NoPermissionError)]
        is_mixed = len(set(map(_run_id_in, allowed))) > 1
        return None if is_mixed or any(map(is_transient, replies)) else False

    def _reach_another_server(self, replies: Sequence[object]) -> bool:
        return not set(map(_run_id_in, replies)) <= {self.info.get("run_id"), None}


def _run_id_in(reply: object) -> str | None:
    return reply.decode(errors="replace") if isinstance(reply, bytes) else None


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
    """All the questions, and the name, share one round trip. The caller closes the connection."""
    ask = partial(_ask, endpoint, timeout_s, name, _probes(prefix, probe_count))
    with suppress(HungUp):
        return ask()
    if all(_hangs_up_on_questions(endpoint, timeout_s) for _ in range(HANG_UP_TRIALS)):
        return Handshake(DirectConnection(endpoint, timeout_s), ServerInfo(), {}, hangs_up=True)
    return ask()


def _hangs_up_on_questions(endpoint: Endpoint, timeout_s: float) -> bool:
    """A server that is restarting hangs up too, but seldom right after it has answered a script."""
    with DirectConnection(endpoint, timeout_s) as connection:
        connection.pipeline(_probes(b"", 1))
        try:
            connection.pipeline(QUESTIONS)
        except HungUp:
            return True
    return False


def _ask(endpoint: Endpoint, timeout_s: float, name: str, probes: list[Command]) -> Handshake:
    questions = [*QUESTIONS, ("CLIENT", "SETNAME", name)] if name else QUESTIONS
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(DirectConnection(endpoint, timeout_s))
        replies = connection.pipeline([*questions, *probes])
        _raise_if_transient(connection, replies[: len(questions)])
        on_failure.pop_all()
    info, hello, keyless, *_ = replies
    return Handshake(
        connection,
        ServerInfo(info if isinstance(info, bytes) else b""),
        as_record(hello) if isinstance(hello, list) else {},
        keyless,
        probed=replies[len(questions) :],
    )
