"""Writes fastlock/_base/command_table.py from what real servers answer to COMMAND.

Give it the folder of each server's `redis-server`, for Redis 6.2, 7, 8 and Valkey:

    python -m tests.support.command_table .tools/matrix/*/server/bin /usr/bin
"""

import os
import sys
from pathlib import Path
from unittest.mock import patch

from fastlock.testing import RedisServer
from tests.support.replication import ask

TABLE = Path(__file__).parents[2] / "fastlock/_base/command_table.py"
HOW_TO_REGENERATE = (
    "regenerate fastlock/_base/command_table.py: run `python -m tests.support.command_table` with "
    "the folder of this server's executable, and those of the servers that the table's head lists"
)

# What COMMAND does not tell.
LEFT_OUT = {
    *("SORT", "SORT_RO", "GEORADIUS", "GEORADIUSBYMEMBER", "STRALGO"),  # Options name further keys.
    *("MOVE", "MIGRATE", "RESTORE-ASKING"),  # They are about another database or server.
    "MEMORY",  # Most of it is administration.
    "CLUSTERSCAN",  # Its cursor is routed as a key, but is none.
}
# A message that is sent again arrives twice, so these two count as writes.
WITHOUT_DATA = {"PUBLISH": True, "SPUBLISH": True, "TIME": False}
# fastlock/_base/commands.py finds their keys, and refuses the option that would block.
STREAM_READS = {"XREAD", "XREADGROUP"}

REFUSED_FLAGS = {"admin", "module", "noscript", "@blocking", "@scripting"}


def _fields(pairs):
    return dict(zip(pairs[::2], pairs[1::2], strict=True))


def _counted_keys(name, key_specs):
    """Where the number of keys is, and the step between the keys that follow it."""
    *fixed, counted = map(_fields, key_specs)
    begin, find = _fields(counted["begin_search"]), _fields(counted["find_keys"])
    is_understood = (
        len(fixed) <= 1
        and all(_fields(one["begin_search"])["spec"] == ["index", 1] for one in fixed)
        and (begin["type"], find["type"]) == ("index", "keynum")
        and find["spec"][:4] == ["keynumidx", 0, "firstkey", 1]
    )
    assert is_understood, (
        f"the keys of {name} are placed in a new way: teach fastlock/_base/commands.py, or add it "
        f"to LEFT_OUT in tests/support/command_table.py; then {HOW_TO_REGENERATE}"
    )
    return _fields(begin["spec"])["index"], _fields(find["spec"])["keystep"]


def _rule_of(name, row):
    """A row of the table, or None if a hold may not run it. Redis 6.2 does not say where keys
    that move are, so there such a row lacks its last two numbers."""
    _, _, flags, first, last, step, categories, *newer = row
    _, key_specs, subcommands = newer or (None, None, None)
    if name in WITHOUT_DATA:
        return WITHOUT_DATA[name], first, last, step, 0, 0
    if name in STREAM_READS:
        return "write" in flags, 0, 0, 0, 0, 0
    if name in LEFT_OUT or REFUSED_FLAGS & {*flags, *categories}:
        return None
    if subcommands:
        rules = {_rule_of(name, one) for one in subcommands if not one[0].endswith("|help")}
        return rules.pop() if len(rules) == 1 else None
    if not {"readonly", "write"} & set(flags):
        return None
    rule = "write" in flags, first, last, step
    if "movablekeys" in flags:
        return rule if key_specs is None else (*rule, *_counted_keys(name, key_specs))
    return (*rule, 0, 0) if first else None


def rules_of(server):
    """For every command that the server has."""
    return {row[0].upper(): _rule_of(row[0].upper(), row) for row in ask(server, "COMMAND")}


def agrees(rule, row):
    return rule is not None and rule == row[: len(rule)]


def _read(folder):
    path = os.pathsep.join([os.path.abspath(folder), os.environ["PATH"]])
    with patch.dict(os.environ, PATH=path), RedisServer() as server, server.redis() as connection:
        info = connection.info("server")
        product = "valkey" if "valkey_version" in info else "redis"
        return f"{product.title()} {info[f'{product}_version']}", rules_of(server)


def table_text(by_server):
    lines = []
    for name in sorted({name for rules in by_server.values() for name in rules}):
        told = {server: rules[name] for server, rules in by_server.items() if name in rules}
        if any(told.values()):
            row = max(filter(None, told.values()), key=len)
            assert len(row) == 6, f"only a server from Redis 7 on says where {name}'s keys are"
            assert all(agrees(one, row) for one in told.values()), f"{name} differs: {told}"
            lines.append(f'    b"{name}": {row},\n')
    return (
        '"""Written by `python -m tests.support.command_table`, from the COMMAND output of:\n\n'
        + "".join(f"- {server}\n" for server in sorted(by_server))
        + '"""\n\n'
        "# Whether it writes; the places of its first and last key, and the step between them;\n"
        "# the place of a number of further keys, which follow it, and their step. 0 is for none.\n"
        "TABLE: dict[bytes, tuple[bool, int, int, int, int, int]] = {\n" + "".join(lines) + "}\n"
    )


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    TABLE.write_text(table_text(dict(map(_read, sys.argv[1:]))))
