"""The plain lock. Its busiest verbs have scripts of their own, which build no table per lock."""

from fastlock._core import Kind, Operand, Verb
from fastlock._kinds.definition import FIELD_UPKEEP, INSPECT, LOCK_CHANNEL, Script, action, define

HAND_OVER = Script(
    ("lua/token.lua", "plain_hand_over.lua"),
    (Operand.FIELD, Operand.LEASE_MS, Operand.PREDECESSOR, Operand.TOKEN_TTL_MS),
)
SCRIPTS = {
    **FIELD_UPKEEP,
    Verb.ACQUIRE: Script(("plain_acquire.lua",), (Operand.FIELD, Operand.LEASE_MS)),
    Verb.RELEASE: Script(
        ("lua/announce.lua", "plain_release.lua"), (Operand.FIELD, Operand.CHANNEL)
    ),
    Verb.HAND_OVER: HAND_OVER,
    Verb.LINGER: action("plain.lua", "linger", Operand.FIELD, Operand.LEASE_MS),
    Verb.INSPECT: INSPECT,
    Verb.FORCE: action("plain.lua", "force", Operand.FINGERPRINT, Operand.CHANNEL),
}

PLAIN = define(
    Kind("plain", LOCK_CHANNEL, strength=1, queues_locally=True),
    SCRIPTS,
    fenced={
        Verb.ACQUIRE: action("plain.lua", "acquire", Operand.FIELD, Operand.LEASE_MS).fenced(),
        Verb.HAND_OVER: HAND_OVER.fenced(),
    },
)
