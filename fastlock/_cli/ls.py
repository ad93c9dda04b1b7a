"""List the locks that are held, and who holds them."""

import argparse
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fastlock._cli.common import glob_escaped, print_table
from fastlock._cli.find_locks import FoundLock, locks_among
from fastlock._cli.servers import Connection, Masters
from fastlock._topology.address_parser import address_of
from fastlock._topology.dial import as_text
from fastlock._topology.errors import CommandDenied

KEYS_PER_SCAN = 500
CONNECTION_NAME = re.compile(r" name=fastlock:([0-9a-f-]+):(\S*):([0-9]+) ")  # connection_name's.


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pattern", nargs="?", default="*", metavar="PATTERN", help="a glob, such as 'order:*'"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def _scan(connection: Connection, glob: bytes) -> Iterator[FoundLock]:
    cursor = b"0"
    while True:
        cursor, keys = connection.ask(
            "SCAN", cursor, "MATCH", glob, "COUNT", KEYS_PER_SCAN, "TYPE", "hash"
        )
        yield from locks_among(connection, keys)
        if cursor == b"0":
            return


def _processes(connection: Connection) -> dict[str, tuple[str, int]]:
    """The host and pid of each connected client, by its id."""
    with suppress(CommandDenied):
        listing = as_text(connection.ask("CLIENT", "LIST"))
        return {id_: (host, int(pid)) for id_, host, pid in CONNECTION_NAME.findall(listing)}
    return {}


def _record(lock: FoundLock, prefix: bytes, processes: dict[str, tuple[str, int]]) -> Any:
    holders = []
    for owner, count in sorted(lock.counts.items()):
        host, pid = processes.get(owner.partition(":")[0], (None, None))
        holders.append({"owner": owner, "count": count, "host": host, "pid": pid})
    return {
        "name": lock.key.removeprefix(prefix).decode(errors="backslashreplace"),
        "kind": lock.kind,
        "count": sum(lock.counts.values()),
        "remaining": lock.remaining_s,
        "holders": holders,
    }


def _row(record: Any) -> list[str]:
    holders = dict.fromkeys(
        f"{holder['host']} pid {holder['pid']}" if holder["pid"] else holder["owner"]
        for holder in record["holders"]
    )
    left = "no expiry" if record["remaining"] is None else f"{record['remaining']:.1f}s"
    return [record["name"], record["kind"], str(record["count"]), left, ", ".join(holders)]


def main(options: argparse.Namespace) -> int:
    prefix = os.fsencode(options.prefix)
    glob = os.fsencode(glob_escaped(options.prefix) + options.pattern)
    locks: dict[bytes, FoundLock] = {}  # By key, since SCAN may give one twice.
    processes: dict[str, tuple[str, int]] = {}
    for endpoint in Masters(address_of(options.url)).endpoints:
        with Connection(endpoint) as connection:
            locks.update((lock.key, lock) for lock in _scan(connection, glob))
            processes |= _processes(connection)
    records = [_record(locks[key], prefix, processes) for key in sorted(locks)]
    if options.json:
        print(json.dumps(records, indent=2))
    else:
        print_table([["NAME", "KIND", "COUNT", "LEFT", "HOLDER"], *map(_row, records)])
    return 0
