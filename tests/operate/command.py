"""Runs the `fastlock` command as a user would."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[2]
FASTLOCK = (sys.executable, "-m", "fastlock")
SETTINGS = ("FASTLOCK_URL", "FASTLOCK_METRICS_DIR", "PROMETHEUS_MULTIPROC_DIR")


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name not in SETTINGS}
    return {**inherited, "PYTHONPATH": str(ROOT), **variables}


def fastlock(*arguments, env=None, **options):
    return subprocess.run(
        [*FASTLOCK, *map(str, arguments)],
        env=environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=100,
        **options,
    )


def assert_one_line(stderr, *phrases):
    assert stderr.startswith("fastlock: ") and stderr.count("\n") == 1, stderr
    for phrase in phrases:
        assert phrase in stderr


@contextmanager
def running(module, *arguments, env, **options):
    """A server of some kind, which is ended together with its workers."""
    with subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env=environment(**env),
        cwd=ROOT,
        start_new_session=True,
        **options,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def web_server(module, *arguments, env):
    """gunicorn or uvicorn on a free port. Gives an HTTP client."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        place = ("--fd", fd) if module == "uvicorn" else ("--bind", f"fd://{fd}")
        with (
            running(module, *place, *arguments, env=env, pass_fds=[fd]),
            httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}",
                headers={"Connection": "close"},
                timeout=60,
                trust_env=False,
            ) as http,
        ):
            yield http


def celery_worker(app, *arguments, env):
    quiet = ("--without-mingle", "--without-gossip", "--without-heartbeat")
    return running("celery", "-A", app, "worker", *quiet, *arguments, env=env)
