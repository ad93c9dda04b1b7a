"""A throwaway real PostgreSQL server, with its default durability."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from fastlock.testing._server import HOST, claim_port
from tests.support.tools import unavailable
from tests.support.waiting import wait_until

# Where it has no binary, as on free-threaded Python, it needs libpq.
psycopg = pytest.importorskip("psycopg", exc_type=ImportError)

NOBODY = 65534


@contextmanager
def postgres():
    """Gives its URL."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (debians and debians[-1])
    if not initdb:
        unavailable("PostgreSQL is not installed")
    account = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}  # It refuses root.
    with tempfile.TemporaryDirectory(prefix="fastlock-") as directory, claim_port() as claim:
        if account:
            os.chown(directory, NOBODY, NOBODY)
        port = claim.getsockname()[1]
        plain = {"PATH": os.environ["PATH"]}
        options = {"cwd": directory, "env": plain, "stdout": subprocess.DEVNULL, **account}
        creation = [initdb, "-D", "data", "-U", "shop", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(creation, check=True, **options)
        command = [Path(initdb).with_name("postgres"), "-D", "data", "-h", HOST, "-p", str(port)]
        with subprocess.Popen([*command, "-k", ""], stderr=subprocess.DEVNULL, **options) as server:
            try:
                url = f"postgresql://shop@{HOST}:{port}/postgres"
                wait_until(lambda: psycopg.connect(url), 60, ignore=psycopg.Error).close()
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)
