"""What some tests need of the machine."""

import os
import shutil
import socket
import sys

import pytest

# ci/portability sets this for a build that takes the branches of other systems.
USES_LINUX = sys.platform == "linux" and not os.environ.get("FASTLOCK_TEST_PORTABLE")


def unavailable(reason):
    """Skip the calling test. With CI=true, fail it instead."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*programs):
    """Stop the calling test unless all `programs` are on PATH."""
    if missing := [program for program in programs if shutil.which(program) is None]:
        unavailable(f"not on PATH: {', '.join(missing)}")


def require_linux(what):
    """Skip the calling test on other systems, even with CI=true."""
    if sys.platform != "linux":
        pytest.skip(f"only Linux has {what}")


def require_address(host):
    """Skip the calling test unless `host` is this machine's. macOS has one loopback address."""
    try:
        socket.create_server((host, 0)).close()
    except OSError:
        pytest.skip(f"{host} is not an address of this machine")
