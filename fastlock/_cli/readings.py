"""Runs readings of locks on a direct connection, many at once. They need only the right to read."""

from collections.abc import Mapping
from typing import Any

import redis
from redis.exceptions import AskError, NoPermissionError

from fastlock._kinds.census import LockInfo, Reading
from fastlock._topology.errors import CommandDenied
from fastlock._topology.masters import Connection
from fastlock._types import Command


def read_all(
    connection: Connection, readings: Mapping[bytes, Reading[LockInfo | None]]
) -> dict[bytes, LockInfo]:
    """Each step of all of them is one round trip."""
    found: dict[bytes, LockInfo] = {}
    replies: dict[bytes, Any] = dict.fromkeys(readings)
    while replies:
        asked: dict[bytes, list[Command]] = {}
        for key, its_replies in replies.items():
            try:
                asked[key] = readings[key].send(its_replies)
            except StopIteration as end:
                if end.value:
                    found[key] = end.value
        commands = [command for batch in asked.values() for command in batch]
        in_order = zip(commands, connection.pipeline(commands), strict=True)
        replies = {
            key: [_value(connection, *next(in_order)) for _ in batch]
            for key, batch in asked.items()
        }
    return found


def _value(connection: Connection, command: Command, reply: Any) -> Any:
    if not isinstance(reply, redis.ResponseError):
        return reply
    if command[0] != "TIME" and not _concerns_the_key(reply):
        raise CommandDenied(f"{connection.endpoint} said: {reply}")
    return None


def _concerns_the_key(error: redis.ResponseError) -> bool:
    """It has moved, has another type or is not this user's."""
    if isinstance(error, NoPermissionError):
        return "to run" not in str(error)
    return isinstance(error, AskError) or str(error).startswith(("WRONGTYPE", "MOVED", "ASK"))
