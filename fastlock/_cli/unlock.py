"""Break a lock, whoever holds it, and wake its waiters."""

import argparse
import os

from fastlock._blocking import Client
from fastlock._cli.common import Failure
from fastlock._cli.find_locks import locks_among
from fastlock._cli.servers import Connection, Masters
from fastlock._errors import NameInUse
from fastlock._topology.address_parser import address_of


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the lock's name, which is not a pattern")
    parser.add_argument("--force", action="store_true", help="required: the holder may be at work")


def main(options: argparse.Namespace) -> int:
    name = options.name
    if not options.force:
        raise Failure(f"the holder of {name!r} may still be at work: add --force", os.EX_USAGE)
    with Client(options.url, prefix=options.prefix, allow_eviction=True) as client:
        # The waiters of each kind listen on a channel of their own.
        sides = client.get_read_write_lock(name)
        locks = {"read": sides.read, "write": sides.write, "fair": client.get_fair_lock(name)}
        key = (options.prefix + name).encode()
        with Connection(Masters(address_of(options.url)).of(key)) as connection:
            kind = next((found.kind for found in locks_among(connection, [key])), "plain")
        try:
            broken = locks.get(kind, client.get_lock(name)).force_unlock()
        except NameInUse:
            problem = f"{name!r} is a key that is not a lock, so it was left alone"
            raise Failure(problem, os.EX_DATAERR) from None
    if not broken:
        raise Failure(f"{name!r} is not locked")
    print(f"unlocked {name!r}")
    return 0
