"""Tells the core which Lua script carries each verb of each kind of lock."""

from functools import cache
from hashlib import sha1
from importlib.resources import files

from fastlock._core import Kind, Verb, define_script

TOKEN_KEY = "redisson_lock_token:"
FAIR_KEYS = ("redisson_lock_queue:", "redisson_lock_timeout:", "fastlock_fair_pulse:")
CLAIM_KEYS = ("fastlock_write_claim:",)

# A letter per argument: Field, Lease, Detail, Other field, Will wait, Channel.
ARGUMENTS_OF_AN_ACTION = "FLDOWC"


@cache
def _source(*parts: str) -> bytes:
    """The files joined. Comments are left out, so that rewording one keeps the digest."""
    folder = files("fastlock") / "lua"
    text = "".join((folder / f"{part}.lua").read_text() for part in ("hash", *parts))
    lines = (line.strip() for line in text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("--")).encode()


HAND_OVER = _source("token", "hand_over")


def _define(
    kind: Kind, verb: Verb, source: bytes, arguments: str, action: str = "", *keys: str
) -> None:
    define_script(
        kind,
        verb,
        source=source,
        sha=sha1(source, usedforsecurity=False).hexdigest().encode(),
        action=action.encode(),
        helper_prefixes=[key.encode() for key in keys],
        arguments=arguments.encode(),
    )


def _action(kind: Kind, verb: Verb, file: str, action: str, *keys: str) -> None:
    source = _source("announce", "token", "common", file)
    _define(kind, verb, source, ARGUMENTS_OF_AN_ACTION, action, *keys)


def _action_of(verb: Verb) -> str:
    shared = {Verb.LEAVE: "recount", Verb.REENTER: "recount", Verb.EXTEND: "renew"}
    return shared.get(verb, verb.name.lower())


def define_scripts() -> None:
    # The plain lock's scripts are the default. They name only the lock's own key, so holds are
    # renewed even while their slot migrates.
    for kind in Kind:
        _define(kind, Verb.ACQUIRE, _source("acquire"), "FL")
        _define(kind, Verb.RELEASE, _source("announce", "release"), "FC")
        _define(kind, Verb.RENEW, _source("renew"), "FL")
        _define(kind, Verb.EXTEND, _source("renew"), "FL")
        _define(kind, Verb.HAND_OVER, HAND_OVER, "FLOD")
        for verb in (Verb.LINGER, Verb.LEAVE, Verb.REENTER, Verb.INSPECT, Verb.FORCE):
            _action(kind, verb, "plain", _action_of(verb))

    _action(Kind.STRIPE, Verb.ACQUIRE, "plain", "acquire_any")
    _action(Kind.FENCED, Verb.ACQUIRE, "plain", "acquire", TOKEN_KEY)
    _define(Kind.FENCED, Verb.HAND_OVER, HAND_OVER, "FLOD", "", TOKEN_KEY)

    for verb in (Verb.ACQUIRE, Verb.RELEASE, Verb.FORCE):
        token_key = [TOKEN_KEY] if verb is Verb.ACQUIRE else []
        action = verb.name.lower()
        _action(Kind.FAIR, verb, "fair", action, *FAIR_KEYS)
        _action(Kind.FENCED_FAIR, verb, "fair", action, *FAIR_KEYS, *token_key)
        _action(Kind.WRITE, verb, "read_write", f"write_{action}", *CLAIM_KEYS)
        _action(Kind.FENCED_WRITE, verb, "read_write", f"write_{action}", *CLAIM_KEYS, *token_key)
    for kind in (Kind.WRITE, Kind.FENCED_WRITE):
        _action(kind, Verb.INSPECT, "read_write", "write_inspect", *CLAIM_KEYS)
    for verb in (
        Verb.ACQUIRE,
        Verb.RELEASE,
        Verb.RENEW,
        Verb.EXTEND,
        Verb.LEAVE,
        Verb.REENTER,
        Verb.INSPECT,
        Verb.FORCE,
    ):
        _action(Kind.READ, verb, "read_write", f"read_{_action_of(verb)}", *CLAIM_KEYS)
