"""How a kind of lock is described to the core."""

import os
from collections.abc import Mapping
from functools import cache
from hashlib import sha1
from typing import NamedTuple

from fastlock._core import Kind, Operand, Verb

LOCK_CHANNEL = "redisson_lock__channel:"
TOKEN_KEY = "redisson_lock_token:"
# An owner in a lock's hash. Written so that Lua and `re` read it alike.
OWNER_PATTERN = "[-]".join(["[0-9a-fA-F]+"] * 5) + ":[-]?[0-9]+"

# Of every kind that is defined, for whatever has to cover them all.
channel_prefixes: dict[str, None] = {}
helper_key_prefixes: dict[str, None] = {}

_LUA_OF_OPERAND = {Operand.LEASE_MS: "tonumber({})", Operand.WILL_WAIT: "{} == '1'"}


@cache
def _read(path: str) -> str:
    """Comments are left out, so that rewording one keeps the digest."""
    with open(os.path.join(os.path.dirname(__file__), path)) as file:
        return "\n".join([line for line in map(str.strip, file) if line and line[:2] != "--"])


class Script(NamedTuple):
    """One call carries any number of operations, and answers an integer for each.

    KEYS has, per operation, the lock's key and then its helper keys. ARGV has, per operation, the
    operands; then the publishing mode, if there is a CHANNEL among them; then the action, if any.
    """

    files: tuple[str, ...]  # Joined, after lua/hash.lua.
    operands: tuple[Operand, ...]
    keys: tuple[tuple[str, str], ...] = ()  # The name and the prefix of each helper key.
    action: str = ""  # See `action`. Without one, the files read KEYS and ARGV themselves.

    def fenced(self) -> "Script":
        """The same, for a script that makes a new holder and must give it a token."""
        operands = tuple(dict.fromkeys([*self.operands, Operand.TOKEN_TTL_MS]))
        return self._replace(operands=operands, keys=(*self.keys, ("token_key", TOKEN_KEY)))

    def source(self) -> bytes:
        parts = [_read(path) for path in ("lua/hash.lua", *self.files)]
        if self.action:
            parts = [f"local OWNER = '^{OWNER_PATTERN}'", *parts, self._run_action()]
        return "\n".join(parts).encode()

    def _run_action(self) -> str:
        keys = [
            f"{name} = KEYS[key + {at}]" for at, name in enumerate(["name", *dict(self.keys)], 1)
        ]
        operands = [
            f"{one.name.lower()} = {_LUA_OF_OPERAND.get(one, '{}').format(f'ARGV[arg + {at}]')}"
            for at, one in enumerate(self.operands, 1)
        ]
        unpack = f"function(key, arg) return {{{', '.join(keys + operands)}}} end"
        return f"return run({len(keys)}, {len(operands)}, {unpack})"


def action(
    files: str, name: str, *operands: Operand, keys: Mapping[str, str] | None = None
) -> Script:
    """A script that calls `actions.<name>(op)`, per operation.

    That function is in lua/common.lua or in one of `files`, which are separated by spaces.
    `op` has `name`, each helper key by its name, and each operand by its name in lower case.
    """
    shared = ("lua/announce.lua", "lua/token.lua", "lua/common.lua")
    return Script((*shared, *files.split()), operands, tuple((keys or {}).items()), name)


_RENEW = Script(("lua/renew.lua",), (Operand.FIELD, Operand.LEASE_MS))
_RECOUNT = action("", "recount", Operand.FIELD, Operand.LEASE_MS, Operand.DEPTH)

# For a kind whose hold is just one field of the lock's hash. These name only the lock's own key, so
# such holds are renewed even while their slot migrates.
FIELD_UPKEEP = {
    Verb.RENEW: _RENEW,
    Verb.EXTEND: _RENEW,
    Verb.REENTER: _RECOUNT,
    Verb.LEAVE: _RECOUNT,
}
INSPECT = action("", "inspect")


@cache
def _source_and_sha(script: Script) -> tuple[bytes, bytes]:
    source = script.source()
    return source, sha1(source, usedforsecurity=False).hexdigest().encode()


def define(
    kind: Kind, scripts: Mapping[Verb, Script], fenced: Mapping[Verb, Script] | None = None
) -> Kind:
    """Give a kind its scripts. With `fenced=True` it uses those of `fenced` in their place.

    A verb that has no script is an error, except that HAND_OVER is then never tried.
    """
    if missing := {Verb.ACQUIRE, Verb.RENEW, Verb.RELEASE} - scripts.keys():
        raise ValueError(f"the {kind.name} lock needs a script for {min(missing).name}")
    channel_prefixes[kind.channel_prefix] = None
    variants = {False: scripts, True: {**scripts, **fenced} if fenced else {}}
    for is_fenced, by_verb in variants.items():
        for verb, script in by_verb.items():
            source, sha = _source_and_sha(script)
            prefixes = [prefix for _, prefix in script.keys]
            helper_key_prefixes.update(dict.fromkeys(prefixes))
            kind.set_script(
                verb,
                is_fenced,
                source=source,
                sha=sha,
                action=script.action.encode(),
                key_prefixes=[prefix.encode() for prefix in prefixes],
                operands=list(script.operands),
            )
    return kind
