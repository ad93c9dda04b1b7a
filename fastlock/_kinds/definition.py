"""How a kind of lock is described to the core."""

import copyreg
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

from fastlock._core import Kind, Operand, Verb, lock_channel, tagged, twin_suffix
from fastlock._kinds.linker import body_in, link, read_files

LOCK_CHANNEL = lock_channel
# An owner in a lock's hash. Written so that Lua and `re` read it alike.
OWNER_PATTERN = "[-]".join(["[0-9a-fA-F]+"] * 5) + ":[-]?[0-9]+"

WAIT_QUEUE_KEY = "fastlock_wait:"
# A semaphore's record of its limit. ACLs that allow the wait queues' keys allow it too.
LIMIT_KEY = f"{WAIT_QUEUE_KEY}permit_limit:"
FORCE_KEY = f"{WAIT_QUEUE_KEY}force:"  # Lasts from the first call of a force_unlock to the second.
DEFAULT_IDLE_TTL_MS = 7 * 24 * 3600 * 1000
# What the Lua files may use of the above, by the name that it has there.
_LUA_CONSTANTS = {
    "OWNER": f"'^{OWNER_PATTERN}'",
    "LOCK_CHANNEL": repr(LOCK_CHANNEL),
    "TWIN_SUFFIX": repr(twin_suffix),
    "FORCE_KEY": repr(FORCE_KEY),
    "LIMIT_KEY": repr(LIMIT_KEY),
    "DEFAULT_IDLE_TTL_MS": repr(str(DEFAULT_IDLE_TTL_MS)),
}

kinds: dict[str, Kind] = {}  # All that are defined, by name.

_LUA_OF_OPERAND = {
    Operand.LEASE_MS: "tonumber({})",
    Operand.WILL_WAIT: "{} == '1'",
    Operand.TAKES_WHOLE_OFFER: "{} == '1'",
}
ASKING = (Operand.FIELD, Operand.LEASE_MS, Operand.WILL_WAIT)
# What lua/offers.lua needs of a waiter.
JOINING = (*ASKING, Operand.ATTEMPT, Operand.TAKES_WHOLE_OFFER)


class HelperKey(NamedTuple):
    """The prefix, the lock's key with its braces, and the suffix."""

    prefix: str
    suffix: str = ""
    has_field: bool = False  # The hold's field follows.

    @property
    def is_unique(self) -> bool:
        """Whether no two names share it, as they can Redisson's."""
        return self.prefix.startswith((WAIT_QUEUE_KEY, NOTE_KEY.prefix))

    def of(self, key: bytes) -> bytes:
        return tagged(self.prefix.encode(), key, self.is_unique) + self.suffix.encode()


TOKEN_KEY = HelperKey("redisson_lock_token:")
NOTE_KEY = HelperKey("fastlock_note:", ":", has_field=True)


class Script(NamedTuple):
    """One call carries any number of operations, and answers an integer for each.

    KEYS has, per operation, the lock's key and then its helper keys. ARGV has, per operation, the
    operands; then the publishing mode, if there is a CHANNEL among them; then the action, if any.
    """

    files: tuple[str, ...]  # Linked, after lua/hash.lua.
    operands: tuple[Operand, ...]
    keys: tuple[tuple[str, HelperKey], ...] = ()  # With the name of each.
    action: str = ""  # See `action`. Without one, the last file is the script's body.
    commits: bool = False  # One operation, whose action follows a caller's commands.

    def fenced(self) -> "Script":
        """The same, for a script that makes a new holder and must give it a token."""
        operands = tuple(dict.fromkeys([*self.operands, Operand.TOKEN_TTL_MS]))
        return self._replace(operands=operands, keys=(*self.keys, ("token_key", TOKEN_KEY)))

    def committing(self) -> "Script":
        """The same, for a release that comes after the commands of lua/guarded.lua."""
        return self._replace(files=(*self.files, "lua/guarded.lua"), commits=True)

    def source(self) -> bytes:
        libraries = ["lua/hash.lua", *self.files]
        main = self._run_action() if self.action else body_in(libraries.pop())
        return link(libraries, main, _LUA_CONSTANTS).encode()

    def _run_action(self) -> str:
        names = ["name", *dict(self.keys)]
        fields = {name: f"keys[key + {at}]" for at, name in enumerate(names, 1)}
        for at, operand in enumerate(self.operands, 1):
            text = f"arguments[arg + {at}]"
            fields[operand.name.lower()] = _LUA_OF_OPERAND.get(operand, "{}").format(text)
            if operand is Operand.LEASE_MS:
                fields["lease_digits"] = text  # Redis is slow to format a number.
        start = "local keys, arguments, key, arg = KEYS, ARGV, 0, 0"
        op = f"{{{', '.join(f'{name} = {value}' for name, value in fields.items())}}}"
        if self.commits:
            return f"{start}\nreturn run_commands({len(self.operands) + 1}, {self.action}, {op})"
        # One table serves every operation, since making one costs as much as a command.
        return f"""{start}
local op = {op}
local answers = {self.action}(op)
if #keys == {len(names)} then return answers end
answers = {{answers}}
for index = 1, #keys / {len(names)} - 1 do
key, arg = index * {len(names)}, index * {len(self.operands)}
{"; ".join(f"op.{name} = {value}" for name, value in fields.items())}
answers[index + 1] = {self.action}(op)
end
return answers"""


Keys: TypeAlias = Mapping[str, HelperKey]


def action(files: str, name: str, *operands: Operand, keys: Keys | None = None) -> Script:
    """A script that calls the Lua function `<name>(op)`, per operation.

    That function is in lua/common.lua or in one of `files`, which are separated by spaces.
    `op` has `name`, each helper key by its name, and each operand by its name in lower case.
    """
    shared = ("lua/announce.lua", "lua/token.lua", "lua/common.lua")
    return Script((*shared, *files.split()), operands, tuple((keys or {}).items()), name)


def ticket_scripts(
    files: str = "", *operands: Operand, keys: Keys | None = None
) -> dict[Verb, Script]:
    """For a kind whose holds can be detached."""
    files, moving = f"{files} lua/tickets.lua", (Operand.FIELD, Operand.TICKET, *operands)
    return {
        Verb.DETACH: action(files, "detach", *moving, Operand.LEASE_MS, keys=keys),
        Verb.ADOPT: action(files, "adopt", *moving, Operand.LEASE_MS, keys=keys),
        Verb.RESTORE: action(files, "restore", *moving, Operand.TICKET_END_MS, keys=keys),
    }


def note_script(files: str = "", keys: Keys | None = None) -> Script:
    operands = (Operand.FIELD, Operand.LEASE_MS, Operand.HELD_MS, Operand.NOTE_TEXT)
    return action(
        f"{files} lua/note.lua", "note", *operands, keys={**(keys or {}), "note": NOTE_KEY}
    )


def queue_scripts(
    files: str,
    side: str,
    keys: Keys,
    *,
    acquire: tuple[Operand, ...] = (),
    release: tuple[Operand, ...] = (),
) -> dict[Verb, Script]:
    """The scripts of the actions `<side>_in_queue` and `<side>_to_queue`.

    They get what lua/offers.lua needs, and these further operands. A release may make a fenced
    holder of somebody else, so it always has the token key.
    """
    return {
        Verb.ACQUIRE_IN_QUEUE: action(
            files, f"{side}_in_queue", *JOINING, *acquire, Operand.CHANNEL, keys=keys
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

_RUN_COMMANDS = Script(("lua/token.lua", "lua/guarded.lua", "lua/execute.lua"), ())
_OF_EVERY_KIND = {Verb.EXECUTE: _RUN_COMMANDS, Verb.READ: _RUN_COMMANDS, Verb.NOTE: note_script()}
_COMMIT_OF_RELEASE = {Verb.RELEASE: Verb.COMMIT, Verb.RELEASE_TO_QUEUE: Verb.COMMIT_TO_QUEUE}
_GRANTING = (Verb.ACQUIRE, Verb.ACQUIRE_IN_QUEUE, Verb.ADOPT)


@cache
def _source_and_sha(script: Script) -> tuple[bytes, bytes]:
    from hashlib import sha1  # Slow to import, and a client has done that by now.

    source = script.source()
    return source, sha1(source, usedforsecurity=False).hexdigest().encode()


def define(
    kind: Kind, scripts: Mapping[Verb, Script], fenced: Mapping[Verb, Script] | None = None
) -> Kind:
    """Give a kind its scripts. Unless `fenced` is None it can be fenced, and then uses those first.

    A verb that has no script is an error, except that the wait queue's two and COMMIT are then
    never tried. A release that is an action also serves COMMIT.
    """
    if missing := {Verb.ACQUIRE, Verb.RENEW, Verb.RELEASE} - scripts.keys():
        raise ValueError(f"the {kind.name} lock needs a script for {min(missing).name}")
    commits = {
        commit: scripts[release].committing()
        for release, commit in _COMMIT_OF_RELEASE.items()
        if release in scripts and scripts[release].action
    }
    scripts = {**_OF_EVERY_KIND, **commits, **scripts}
    by_fencing = {False: scripts}
    if fenced is not None:
        granting = {**scripts, **fenced}
        tokened = {verb: granting[verb].fenced() for verb in _GRANTING if verb in granting}
        by_fencing[True] = {**scripts, **tokened}
    for script in scripts.values():
        read_files(["lua/hash.lua", *script.files])
    kind.link_with(partial(_linked, by_fencing))
    kinds[kind.name] = kind
    return kind


def _kind_named(name: str) -> Kind:
    return kinds[name]


copyreg.pickle(Kind, lambda kind: (_kind_named, (kind.name,)))


def _linked(by_fencing: Mapping[bool, Mapping[Verb, Script]]) -> list[tuple[Any, ...]]:
    """What Kind.link_with asks for."""
    return [
        (
            verb,
            fenced,
            *_source_and_sha(script),
            script.action.encode(),
            [
                (key.prefix.encode(), key.suffix.encode(), key.is_unique, key.has_field)
                for _, key in script.keys
            ],
            script.operands,
        )
        for fenced, scripts in by_fencing.items()
        for verb, script in scripts.items()
    ]
