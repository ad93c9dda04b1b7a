"""Finds the host and process behind a client's id, from the names of its connections."""

import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fastlock._base.types import SECOND
from fastlock._core import monotonic_ns
from fastlock._topology.address import Address, Endpoint
from fastlock._topology.dial import DirectConnection, as_text
from fastlock._topology.errors import ServerError
from fastlock._topology.masters import Masters

CONNECTION_NAME = re.compile(r"fastlock:([0-9a-f-]+):(\S*):([0-9]+)")
# The last command on a connection that renews locks is one of these. Redis 6 names no subcommand.
RENEWING_COMMANDS = {"eval", "evalsha", "wait", "info", "client", "client|setname"}
FIELD = re.compile(r"([^ =]+)=(\S*)")
NOT_IN_NAMES = re.compile(r"[^!-~]")
ASK_AGAIN_NS = 10 * SECOND
MAX_REMEMBERED = 100_000


def host_name() -> str:
    """In the characters that a connection's name may have."""
    return NOT_IN_NAMES.sub("_", socket.gethostname())


def connection_name(client_id: str) -> str:
    return f"fastlock:{client_id}:{host_name()}:{os.getpid()}"


class Attendance(NamedTuple):
    """Which clients are connected to one server."""

    processes: dict[str, tuple[str, int]]  # The host and pid of each, by its id.
    doubt: str | None  # Why there may be others.


def attendance_at(endpoint: Endpoint) -> Attendance:
    try:
        with DirectConnection(endpoint) as connection:
            listing = as_text(connection.ask("CLIENT", "LIST"))
    except ServerError as error:
        return Attendance({}, str(error))
    rows = [dict(FIELD.findall(line)) for line in listing.splitlines()]
    names = filter(None, (CONNECTION_NAME.fullmatch(row.get("name", "")) for row in rows))
    processes = {name[1]: (name[2], int(name[3])) for name in names}
    if not any(map(_is_asking, rows)):
        return Attendance(processes, f"{endpoint} does not list all its connections")
    # A client has no name if it may not set one, or comes through a proxy. A proxy's connection
    # carries other commands too, so that its last one clears it only where clients come directly.
    for row in filter(_is_anonymous, rows):
        if not processes or row.get("cmd") in RENEWING_COMMANDS:
            doubt = f"the connection from {row.get('addr')} to {endpoint} has no name"
            return Attendance(processes, doubt)
    return Attendance(processes, None)


def _is_asking(row: dict[str, str]) -> bool:
    """Only a command that is running has arguments in memory."""
    return row.get("cmd") in ("client", "client|list") and row.get("argv-mem") != "0"


def _is_anonymous(row: dict[str, str]) -> bool:
    """fastlock never gives a library's name, nor speaks RESP3."""
    is_library = row.get("lib-name") or row.get("resp") == "3"
    is_server = "S" in row.get("flags", "") or row.get("cmd") == "restore-asking"  # From MIGRATE.
    return not (row.get("name") or is_library or is_server or _is_asking(row))


class ProcessDirectory:
    """Remembers the answers, since CLIENT LIST costs the server time for every connection."""

    def __init__(self, address: Address) -> None:
        self.known: dict[str, tuple[str, int]] = {}
        self._address = address
        self._asked_ns: dict[str, int] = {}

    def claim_look_up(self, ids: set[str]) -> bool:
        """True if the caller is to look them up now. Nobody is told so again for a while."""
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
            with suppress(ServerError):
                self.known.update(attendance_at(Masters(self._address).of(key)).processes)
        finally:
            then()
