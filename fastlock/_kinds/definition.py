"""How a kind of lock is described to the core."""

from collections.abc import Mapping
from functools import cache
from hashlib import sha1
from typing import NamedTuple

from fastlock._core import Kind, Operand, Verb, lock_channel, twin_suffix
from fastlock._kinds.linker import body_in, link

LOCK_CHANNEL = lock_channel
TOKEN_KEY = "redisson_lock_token:"
# An owner in a lock's hash. Written so that Lua and `re` read it alike.
OWNER_PATTERN = "[-]".join(["[0-9a-fA-F]+"] * 5) + ":[-]?[0-9]+"

# Helper keys that begin with this are never shared by two names, as Redisson's can be.
WAIT_QUEUE_KEY = "fastlock_wait:"
# What the Lua files may use of the above, by the name that it has there.
_LUA_CONSTANTS = {
    "OWNER": f"'^{OWNER_PATTERN}'",
    "LOCK_CHANNEL": repr(LOCK_CHANNEL),
    "TWIN_SUFFIX": repr(twin_suffix),
}

# Of every kind that is defined, for whatever has to cover them all.
channel_prefixes: dict[str, None] = {}
helper_key_prefixes: dict[str, None] = {}

_LUA_OF_OPERAND = {Operand.LEASE_MS: "tonumber({})", Operand.WILL_WAIT: "{} == '1'"}


class Script(NamedTuple):
    """One call carries any number of operations, and answers an integer for each.

    KEYS has, per operation, the lock's key and then its helper keys. ARGV has, per operation, the
    operands; then the publishing mode, if there is a CHANNEL among them; then the action, if any.
    """

    files: tuple[str, ...]  # Linked, after lua/hash.lua.
    operands: tuple[Operand, ...]
    keys: tuple[tuple[str, str], ...] = ()  # The name and the prefix of each helper key.
    action: str = ""  # See `action`. Without one, the last file is the script's body.

    def fenced(self) -> "Script":
        """The same, for a script that makes a new holder and must give it a token."""
        operands = tuple(dict.fromkeys([*self.operands, Operand.TOKEN_TTL_MS]))
        return self._replace(operands=operands, keys=(*self.keys, ("token_key", TOKEN_KEY)))

    def source(self) -> bytes:
        libraries = ["lua/hash.lua", *self.files]
        main = self._run_action() if self.action else body_in(libraries.pop())
        return link(libraries, main, _LUA_CONSTANTS).encode()

    def _run_action(self) -> str:
        keys = [
            f"{name} = KEYS[key + {at}]" for at, name in enumerate(["name", *dict(self.keys)], 1)
        ]
        operands = [
            f"{one.name.lower()} = {_LUA_OF_OPERAND.get(one, '{}').format(f'ARGV[arg + {at}]')}"
            for at, one in enumerate(self.operands, 1)
        ]
        return f"""local answers = {{}}
for index = 0, #KEYS / {len(keys)} - 1 do
  local key, arg = index * {len(keys)}, index * {len(operands)}
  local answer = {self.action}({{{", ".join(keys + operands)}}})
  if #KEYS == {len(keys)} then return answer end
  answers[index + 1] = answer
end
return answers"""


def action(
    files: str, name: str, *operands: Operand, keys: Mapping[str, str] | None = None
) -> Script:
    """A script that calls the Lua function `<name>(op)`, per operation.

    That function is in lua/common.lua or in one of `files`, which are separated by spaces.
    `op` has `name`, each helper key by its name, and each operand by its name in lower case.
    """
    shared = ("lua/announce.lua", "lua/token.lua", "lua/common.lua")
    return Script((*shared, *files.split()), operands, tuple((keys or {}).items()), name)


def queue_scripts(
    files: str,
    side: str,
    keys: Mapping[str, str],
    *,
    acquire: tuple[Operand, ...] = (),
    release: tuple[Operand, ...] = (),
) -> dict[Verb, Script]:
    """The scripts of the actions `<side>_in_queue` and `<side>_to_queue`.

    They get what lua/offers.lua needs, and these further operands. A release may make a fenced
    holder of somebody else, so it always has the token key.
    """
    joining = (Operand.FIELD, Operand.LEASE_MS, Operand.WILL_WAIT, Operand.ATTEMPT, *acquire)
    return {
        Verb.ACQUIRE_IN_QUEUE: action(
            files, f"{side}_in_queue", *joining, Operand.CHANNEL, keys=keys
        ),
        Verb.RELEASE_TO_QUEUE: action(
            files,
            f"{side}_to_queue",
            *(Operand.FIELD, Operand.CHANNEL, *release),
            keys={**keys, "token_key": TOKEN_KEY},
        ),
    }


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

    A verb that has no script is an error, except that HAND_OVER and the wait queue's two are then
    never tried.
    """
    if missing := {Verb.ACQUIRE, Verb.RENEW, Verb.RELEASE} - scripts.keys():
        raise ValueError(f"the {kind.name} lock needs a script for {min(missing).name}")
    channel_prefixes[kind.channel_prefix] = None
    variants = {False: scripts, True: {**scripts, **fenced} if fenced else {}}
    for is_fenced, by_verb in variants.items():
        for verb, script in by_verb.items():
            source, sha = _source_and_sha(script)
            prefixes = [prefix for _, prefix in script.keys]
            unique = [prefix.startswith(WAIT_QUEUE_KEY) for prefix in prefixes]
            for prefix, is_unique in zip(prefixes, unique, strict=True):
                if not is_unique:
                    helper_key_prefixes[prefix] = None
            kind.set_script(
                verb,
                is_fenced,
                source=source,
                sha=sha,
                action=script.action.encode(),
                keys=list(zip(map(str.encode, prefixes), unique, strict=True)),
                operands=list(script.operands),
            )
    return kind
