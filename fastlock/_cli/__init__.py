"""The `fastlock` command. A subcommand is a module with `describe(parser)` and `main(options)`."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from fastlock._cli import demo, doctor, ls, run, unlock
from fastlock._cli.common import Failure, complain
from fastlock._errors import FastlockError, NameInUse, UnsafeServer
from fastlock._topology.errors import ServerError

SUBCOMMANDS = {"run": run, "ls": ls, "unlock": unlock, "doctor": doctor, "demo": demo}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # A misplaced URL is quoted in the message, and may have a password in it.
        words = ("<URL>" if "://" in word else word for word in message.split(" "))
        raise Failure(f"{' '.join(words)} (see '{self.prog} --help')", os.EX_USAGE)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="fastlock", description="Distributed locks on Redis.")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, module in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        default = "a private server" if module is demo else "$FASTLOCK_URL, then localhost"
        subparser.add_argument("--url", help=f"the Redis URL (default: {default})")
        subparser.add_argument("--prefix", default="", help="text that goes before every name")
        module.describe(subparser)

    if arguments and arguments[0].startswith(("--url", "--prefix")):
        parser.error("--url and --prefix go after the subcommand")
    command: list[str] = []
    if arguments[:1] == ["run"]:
        # Cut off here, because argparse would drop a second "--" from the command.
        cut = arguments.index("--") if "--" in arguments else len(arguments)
        arguments, command = arguments[:cut], arguments[cut + 1 :]
        if not command and {"-h", "--help"}.isdisjoint(arguments):
            parser.error("no command to run: write 'fastlock run NAME -- COMMAND...'")
    return parser.parse_args(arguments, argparse.Namespace(command=command))


def _status_of(error: Exception) -> int:
    match error:
        case Failure():
            return error.status
        case ValueError():
            return os.EX_USAGE
        case NameInUse():
            return os.EX_DATAERR
        case UnsafeServer():
            return os.EX_CONFIG
        case FastlockError() | ServerError():
            return os.EX_UNAVAILABLE
    return os.EX_OSERR


def main(arguments: Sequence[str] | None = None) -> int:
    logging.getLogger("fastlock").setLevel(logging.ERROR)  # A failure is told once, below.
    try:
        options = _parse(list(sys.argv[1:] if arguments is None else arguments))
        status: int = SUBCOMMANDS[options.subcommand].main(options)
        print(end="", flush=True)
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        return 128 + signal.SIGPIPE
    except (Failure, FastlockError, ServerError, ValueError, OSError) as error:
        complain(str(error).replace("allow_eviction=True", "--allow-eviction"))
        return _status_of(error)
