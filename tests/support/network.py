"""A private loopback network, in which each host has an address and can be cut off for real."""

import contextlib
import ctypes
import itertools
import os
import socket
import subprocess
import sys

from tests.support.tools import require, require_linux, unavailable

_CLONE_NEWNET = 0x40000000


class Network:
    """127.0.0.1 is nobody's host, so the test's own connections are never cut."""

    def __init__(self):
        self._numbers = itertools.count(2)

    def new_host(self):
        return f"127.0.0.{next(self._numbers)}"

    @contextlib.contextmanager
    def partition(self, hosts, other_hosts):
        """Drop every packet between the two groups. Neither end is told."""
        one, other = (f"{{ {', '.join(group)} }}" for group in (hosts, other_hosts))
        # Dropped on arrival, because a drop on the way out is reported to the sender.
        rules = f"""
            table ip partition {{
                chain input {{
                    type filter hook input priority 0
                    ip saddr {one} ip daddr {other} drop
                    ip saddr {other} ip daddr {one} drop
                }}
            }}
        """
        subprocess.run(["nft", "-f", "-"], input=rules, text=True, check=True)
        try:
            yield
        finally:
            subprocess.run(["nft", "delete", "table", "ip", "partition"], check=True)


@contextlib.contextmanager
def private_network():
    """Move this thread, with the threads and processes that it starts, to a new namespace."""
    require_linux("network namespaces")
    require("ip", "nft")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as original:
        if libc.unshare(_CLONE_NEWNET):
            unavailable(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield Network()
        finally:
            if libc.setns(original.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "cannot return to the original network")


def connect_from(host):
    """Make every later connection of this process come from `host`."""

    def bind_first(event, arguments):
        if event == "socket.connect" and arguments[0].family == socket.AF_INET:
            arguments[0].bind((host, 0))

    sys.addaudithook(bind_first)
