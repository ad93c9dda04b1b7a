"""The Redis commands that a hold may run: whether each writes, and which of its words are keys."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from fastlock._base.command_table import TABLE
from fastlock._errors import printable

Keys: TypeAlias = slice | Callable[[list[bytes]], list[bytes]]


def _counted_keys(fixed: slice, at: int, step: int, words: list[bytes]) -> list[bytes]:
    count = words[at] if len(words) > at else b""
    if not (count.isdigit() and len(count) < 10):
        raise ValueError(f"{words[0].decode()} needs the number of its keys before them")
    return words[fixed] + words[at + 1 : at + 1 + int(count) * step : step]


def _stream_keys(words: list[bytes]) -> list[bytes]:
    at = 1
    while at < len(words) and (option := words[at].upper()) != b"STREAMS":
        if option == b"BLOCK":
            raise ValueError(f"a hold cannot wait in {words[0].decode()}: leave BLOCK out")
        at += {b"GROUP": 3, b"NOACK": 1}.get(option, 2)
    keys_and_ids = words[at + 1 :]
    return keys_and_ids[: len(keys_and_ids) // 2]


def _copied_keys(words: list[bytes]) -> list[bytes]:
    if b"DB" in map(bytes.upper, words[3:]):
        raise ValueError("a hold cannot reach another database: leave DB out of COPY")
    return words[1:3]


# These have options that a hold must refuse.
_BY_OPTIONS: dict[bytes, Keys] = {
    b"XREAD": _stream_keys,
    b"XREADGROUP": _stream_keys,
    b"COPY": _copied_keys,
}


def _keys_at(first: int, last: int, step: int, count_at: int, counted_step: int) -> Keys:
    fixed = slice(first, last + 1 or None, step) if first else slice(0)
    return partial(_counted_keys, fixed, count_at, counted_step) if count_at else fixed


COMMANDS: dict[bytes, tuple[bool, Keys]] = {
    name: (row[0], _BY_OPTIONS.get(name) or _keys_at(*row[1:])) for name, row in TABLE.items()
}


def refusal_of(name: bytes) -> ValueError:
    """For a command that is not among COMMANDS."""
    shown = printable(name[:40].decode(errors="replace"))
    if name.startswith(b"B") and name[1:] in COMMANDS:
        return ValueError(f"a hold cannot wait in {shown}: write {shown[1:]}")
    if name in (b"MULTI", b"EXEC", b"WATCH"):
        return ValueError(f"a hold needs no {shown}: hold.commit runs its commands in one step")
    return ValueError(
        f"a hold cannot run {shown!r}: it runs only commands that read or write named keys, such "
        "as GET, HSET or RPUSH, so send this one through a Redis client"
    )


def foreign_key_error(key: bytes, lock_key: bytes) -> ValueError:
    shown, lock = (text.decode(errors="backslashreplace") for text in (key, lock_key))
    tag = lock.partition("{")[2].partition("}")[0] if "}" in lock.partition("{")[2] else ""
    if tag or "}" not in lock:
        advice = f"write {{{tag or lock}}} in the key, before any other braces"
    else:
        advice = "give both the same {tag}"
    return ValueError(
        f"key {shown!r} is not in the Cluster slot of lock {lock!r}: {printable(advice)}"
    )
