"""A throwaway real Redis server."""

import atexit
import contextlib
import itertools
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"

# Below every system's ephemeral range, as is the Cluster bus at port + 10,000, so no outgoing
# connection takes the port of a stopped server.
_PORTS = range(10_000, 20_000)
_PORT_ATTEMPTS = 10
_START_TIMEOUT_S = 30
_PASSWORD_OPTION = re.compile(r"--.*(pas|auth$)")

# Leads the server's process group. Its input ends when the creator does, even by SIGKILL.
_REAPER = 'trap "" HUP; read -r _; rm -rf -- "$1"; kill -s KILL 0'

reserved_places: set[str] = set()  # The host:port of each server of this process.


def claim_port() -> socket.socket:
    """Return a UDP socket whose port number is free for TCP.

    While the socket is open no other caller, in any process, is given that number, even when
    nothing listens on it.
    """
    # The system's generator, because parallel tests often seed the shared one alike.
    for port in random.SystemRandom().sample(_PORTS, 200):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((HOST, port))
            socket.create_server((HOST, port)).close()
        except OSError:
            claim.close()
        else:
            return claim
    raise RuntimeError(f"found no free port on {HOST} from {_PORTS[0]} to {_PORTS[-1]}")


def _find_executable() -> str:
    executable = shutil.which("redis-server") or shutil.which("valkey-server")
    if executable is None:
        raise FileNotFoundError(
            "neither redis-server nor valkey-server is on PATH; install one, for example with "
            "'apt-get install redis-server' or 'brew install redis'"
        )
    return executable


class _PortTaken(RuntimeError):
    """Another program listens on the server's port."""


class RedisServer:
    """A private server on a free loopback port, with no persistence.

    `options` are the server's own, as in ``RedisServer("--maxmemory", "10mb")``. The server ends
    with its `with` block or with the process that started it. A forked child cannot stop it.
    """

    host: str = HOST
    port: int
    directory: Path

    # Readiness is read from the log: that needs no password, and another program on the port
    # cannot be mistaken for this server.
    _READY = "ready to accept connections"

    def __init__(self, *options: str) -> None:
        self._options = options
        self._process: subprocess.Popen[bytes] | None = None
        self._cleanup: contextlib.ExitStack | None = None
        self._creator_pid = os.getpid()

    @property
    def url(self) -> str:
        """The address, without any password that the options set."""
        return f"redis://{self.host}:{self.port}"

    @property
    def running(self) -> bool:
        """Whether the server has been started and not stopped."""
        return self._process is not None

    @property
    def pid(self) -> int:
        if self._process is None:
            raise RuntimeError("the server is not running")
        return self._process.pid

    def redis(self, **settings: Any) -> Redis:
        """Return a new RESP2 client that never retries. `settings` go to `redis.Redis`."""
        defaults: dict[str, Any] = {
            "host": self.host,
            "port": self.port,
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": 30,
        }
        return Redis(**(defaults | settings))

    def start(self) -> Self:
        """Return once the server accepts connections. After `stop`, it has the same port."""
        if self._cleanup is None:
            self._start_on_new_port()
        elif self._process is None:
            self._launch()
        return self

    def stop(self) -> None:
        """Kill the server, as a crash would. Its port and directory stay reserved."""
        if self._process is not None and os.getpid() == self._creator_pid:
            self._process.kill()
            self._process.wait()
            self._process = None

    def close(self) -> None:
        """Stop the server and give up its port and directory."""
        if self._cleanup is not None and os.getpid() == self._creator_pid:
            self.stop()
            self._cleanup.close()
            self._cleanup = None
            atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _arguments(self) -> list[str]:
        return [
            *("--bind", self.host, "--port", str(self.port)),
            *("--save", "", "--appendonly", "no"),
            *self._options,
        ]

    def _start_on_new_port(self) -> None:
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            try:
                self._reserve()
                self._launch()
                return
            except BaseException as error:
                self.close()
                if not (isinstance(error, _PortTaken) and attempts_left):
                    raise

    def _reserve(self) -> None:
        self._creator_pid = os.getpid()
        self._cleanup = cleanup = contextlib.ExitStack()
        atexit.register(self.close)
        self.port = cleanup.enter_context(claim_port()).getsockname()[1]
        reserved_places.add(place := f"{self.host}:{self.port}")
        cleanup.callback(reserved_places.discard, place)
        self.directory = Path(tempfile.mkdtemp(prefix="fastlock-"))
        cleanup.callback(shutil.rmtree, self.directory, ignore_errors=True)
        # A process group apart from the creator's is out of reach of the terminal's Ctrl-C.
        reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "fastlock-reaper", self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        cleanup.enter_context(reaper)
        cleanup.callback(reaper.kill)
        self._process_group = reaper.pid

    def _launch(self) -> None:
        log_path = self.directory / "server.log"
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                [_find_executable(), *self._arguments(), "--logfile", "", "--loglevel", "notice"],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._process_group,
            )
        try:
            self._await_ready(self._process, log_path)
        except BaseException:
            self.stop()
            raise

    def _await_ready(self, process: subprocess.Popen[bytes], log_path: Path) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while True:
            gave_up = process.poll() is not None or time.monotonic() > deadline
            log = log_path.read_text(errors="replace")
            if gave_up:
                break
            if self._READY in log.lower():
                return
            time.sleep(0.005)
        if "already in use" in log or "Address in use" in log:
            raise _PortTaken(f"cannot start the server: another program took port {self.port}")
        # The server quotes a bad option in full, and its value may be a password.
        for previous, option in itertools.pairwise(self._options):
            if option.startswith(">") or (option and _PASSWORD_OPTION.match(previous)):
                log = log.replace(option, "***")
        raise RuntimeError("the server did not start:\n" + "\n".join(log.splitlines()[-10:]))
