"""Finds the host and process behind a client's id, from the names of its connections."""

import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress

from fastlock._core import monotonic_ns
from fastlock._topology.address import Address
from fastlock._topology.dial import DirectConnection, as_text
from fastlock._topology.errors import CommandDenied, ServerError
from fastlock._topology.masters import Connection, Masters
from fastlock._types import SECOND

CONNECTION_NAME = re.compile(r" name=fastlock:([0-9a-f-]+):(\S*):([0-9]+) ")
ASK_AGAIN_NS = 10 * SECOND
MAX_REMEMBERED = 100_000


def host_name() -> str:
    """In the characters that a connection's name may have."""
    return re.sub(r"[^!-~]", "_", socket.gethostname())


def connection_name(client_id: str) -> str:
    return f"fastlock:{client_id}:{host_name()}:{os.getpid()}"


def processes_on(connection: DirectConnection) -> dict[str, tuple[str, int]]:
    """The host and pid of each connected client, by its id."""
    with suppress(CommandDenied):
        listing = as_text(connection.ask("CLIENT", "LIST"))
        return {id_: (host, int(pid)) for id_, host, pid in CONNECTION_NAME.findall(listing)}
    return {}


class ProcessDirectory:
    """Remembers the answers, since CLIENT LIST costs the server time for every connection."""

    def __init__(self, address: Address) -> None:
        self.known: dict[str, tuple[str, int]] = {}
        self._address = address
        self._asked_ns: dict[str, int] = {}

    def lacks(self, ids: set[str]) -> bool:
        """Whether to look them up now. Those that are not found are left alone for a while."""
        if len(self.known) + len(self._asked_ns) > MAX_REMEMBERED:
            self.known, self._asked_ns = {}, {}
        now_ns = monotonic_ns()
        due = [
            one
            for one in ids
            if one not in self.known
            and self._asked_ns.get(one, -ASK_AGAIN_NS) + ASK_AGAIN_NS <= now_ns
        ]
        self._asked_ns.update(dict.fromkeys(due, now_ns))
        return bool(due)

    def look_up(self, key: bytes, then: Callable[[], None]) -> None:
        """On the server that has this key. It blocks."""
        try:
            with suppress(ServerError), Connection(Masters(self._address).of(key)) as connection:
                self.known.update(processes_on(connection))
        finally:
            then()
