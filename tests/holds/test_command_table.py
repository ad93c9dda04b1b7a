"""The commands that a hold may run, against what the server under test says of them."""

import pytest

from fastlock._base.command_table import TABLE
from fastlock._base.commands import COMMANDS
from tests.support.command_table import HOW_TO_REGENERATE, agrees, rules_of, table_text
from tests.support.replication import ask

SAMPLES = {
    b"XGROUP": "DESTROY k0 g",
    b"OBJECT": "ENCODING k0",
    b"MSETEX": "2 k0 v k1 v EX 9",
    **dict.fromkeys([b"MSET", b"MSETNX"], "k0 v k1 v"),
    b"XINFO": "STREAM k0",
    b"BITOP": "AND k0 k1 k2",
    b"XREAD": "COUNT 1 STREAMS k0 k1 0 0",
    b"XREADGROUP": "GROUP g c NOACK STREAMS k0 k1 0 0",
    **dict.fromkeys([b"ZDIFFSTORE", b"ZINTERSTORE", b"ZUNIONSTORE"], "k0 2 k1 k2"),
    **dict.fromkeys([b"SINTERCARD", b"ZDIFF", b"ZINTER", b"ZINTERCARD", b"ZUNION"], "2 k0 k1"),
    **dict.fromkeys([b"LMPOP", b"ZMPOP"], "2 k0 k1 MIN"),
}


def test_the_table_agrees_with_the_server(server):
    rules = {name: rule for name, rule in rules_of(server).items() if name.encode() in TABLE}
    assert len(rules) > 120
    wrong = {name: rule for name, rule in rules.items() if not agrees(rule, TABLE[name.encode()])}
    assert not wrong, f"this server describes {wrong} otherwise: {HOW_TO_REGENERATE}"


def test_the_table_lacks_none_of_the_servers_commands(server):
    new = [name for name, rule in rules_of(server).items() if rule and name.encode() not in TABLE]
    assert not new, f"holds refuse this server's {sorted(new)}: {HOW_TO_REGENERATE}"


def test_the_keys_that_are_found_are_those_that_the_server_finds(server):
    described = {row[0].upper().encode(): row for row in ask(server, "COMMAND")}
    # SPUBLISH's channel only belongs to a slot as a key does.
    for name in COMMANDS.keys() & described.keys() - {b"TIME", b"PUBLISH", b"SPUBLISH"}:
        arity, (_, where) = described[name][1], COMMANDS[name]
        sample = " ".join(f"k{at}" for at in range(arity - 1 if arity > 0 else 2 - arity))
        words = [name, *SAMPLES.get(name, sample).encode().split()]
        keys = words[where] if isinstance(where, slice) else where(words)
        assert sorted(map(bytes.decode, keys)) == sorted(ask(server, "COMMAND", "GETKEYS", *words))


def test_a_message_is_never_sent_again():
    assert COMMANDS[b"PUBLISH"][0] and COMMANDS[b"SPUBLISH"][0]


def test_servers_that_disagree_make_no_table():
    reads, writes = (False, 1, 1, 1, 0, 0), (True, 1, 1, 1, 0, 0)
    with pytest.raises(AssertionError, match="GET differs"):
        table_text({"one": {"GET": reads}, "other": {"GET": writes}})


@pytest.mark.parametrize(
    "command",
    [("TOUCH", "a"), ("MSETEX", 1, "a", "job", "EX", 60), ("DELEX", "a"), ("DELIFEQ", "a", 1)],
    ids=lambda command: command[0],
)
def test_a_newer_command_runs(server, client, admin, command):
    if ask(server, "COMMAND", "INFO", command[0]) == [None]:
        pytest.skip("this server lacks it")
    admin.set("a", 1)
    with client.get_lock("job") as hold:
        assert hold.execute(*command) == 1
