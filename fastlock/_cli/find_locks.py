"""Tells locks from other keys, and describes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import redis
from redis.exceptions import AskError, NoPermissionError

from fastlock._cli.servers import Connection
from fastlock._core import tagged
from fastlock._kinds import fair
from fastlock._kinds.definition import OWNER_PATTERN
from fastlock._kinds.read_write import WRITER_SUFFIX
from fastlock._topology.dial import Command
from fastlock._topology.errors import CommandDenied

OWNER = re.compile(f"{OWNER_PATTERN}({WRITER_SUFFIX})?".encode())
MODES = (b"read", b"write")


@dataclass(frozen=True)
class FoundLock:
    key: bytes
    kind: str  # plain, fair, read or write. A fair lock looks plain until somebody queues for it.
    counts: dict[str, int]  # By owner.
    remaining_s: float | None  # None: it never expires.


def locks_among(connection: Connection, keys: Sequence[bytes]) -> list[FoundLock]:
    """In two round trips. Of a user's large hash only the size and one field are read."""
    outlines = _ask_about(connection, [[("HLEN", key), ("HGET", key, "mode")] for key in keys])
    candidates = [
        key for key, (size, mode) in zip(keys, outlines, strict=True) if size == 1 or mode in MODES
    ]
    queue_prefix = fair.KEYS["queue"].encode()
    details = _ask_about(
        connection,
        [
            [("HSCAN", key, 0), ("PTTL", key), ("EXISTS", tagged(queue_prefix, key))]
            for key in candidates
        ],
    )
    found = []
    for key, (page, left_ms, queued) in zip(candidates, details, strict=True):
        fields = _lock_fields(connection, key, page)
        mode = fields.pop(b"mode", b"fair" if queued else b"plain")
        if fields and left_ms not in (None, -2):
            counts = {owner.decode(): int(count) for owner, count in fields.items()}
            remaining_s = None if left_ms == -1 else left_ms / 1000
            found.append(FoundLock(key, mode.decode(), counts, remaining_s))
    return found


def _lock_fields(connection: Connection, key: bytes, page: Any) -> dict[bytes, bytes]:
    """The whole hash, or nothing as soon as one field shows that it is not a lock."""
    fields: dict[bytes, bytes] = {}
    while page:
        cursor, flat = page
        for name, value in zip(flat[::2], flat[1::2], strict=True):
            is_holder = OWNER.fullmatch(name) and value.isdigit() and len(value) < 20
            if not (is_holder or (name == b"mode" and value in MODES)):
                return {}
            fields[name] = value
        if cursor == b"0":
            break
        ((page,),) = _ask_about(connection, [[("HSCAN", key, cursor, "COUNT", 1000)]])
    return fields


def _ask_about(connection: Connection, batches: list[list[Command]]) -> list[list[Any]]:
    """A key that has moved, has another type or is not this user's gives None."""
    replies = connection.pipeline([command for batch in batches for command in batch])
    for index, reply in enumerate(replies):
        if isinstance(reply, redis.ResponseError):
            if not _concerns_the_key(reply):
                raise CommandDenied(f"{connection.endpoint} said: {reply}")
            replies[index] = None
    in_order = iter(replies)
    return [[next(in_order) for _ in batch] for batch in batches]


def _concerns_the_key(error: redis.ResponseError) -> bool:
    if isinstance(error, NoPermissionError):
        return "to run" not in str(error)
    return isinstance(error, AskError) or str(error).startswith(("WRONGTYPE", "MOVED", "ASK"))
