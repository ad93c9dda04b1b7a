"""The throwaway server's lifetime."""

import os
import signal
import socket
import subprocess
import sys

import pytest
import redis

from fastlock.testing import _server
from fastlock.testing._server import HOST, RedisServer
from tests.support.waiting import wait_until


def listening(port):
    with socket.socket() as sock:
        return sock.connect_ex((HOST, port)) == 0


def creator(body):
    """Run `body` in a new process that has started `server`; return the process and the port."""
    script = (
        "import os, signal, sys\n"
        "from fastlock.testing._server import RedisServer\n"
        "server = RedisServer().start()\n"
        "print(server.port, flush=True)\n"
    )
    process = subprocess.Popen(
        [sys.executable, "-c", script + body], stdout=subprocess.PIPE, start_new_session=True
    )
    return process, int(process.stdout.readline())


def test_restart_keeps_the_port_and_loses_the_data():
    with RedisServer("--requirepass", "secret") as server:
        port = server.port
        server.redis(password="secret").set("key", 1)
        server.stop()
        assert not listening(port)
        server.start()
        assert server.port == port
        assert server.redis(password="secret").get("key") is None
        with pytest.raises(redis.AuthenticationError):
            server.redis().ping()
    assert not listening(port)
    assert not server.directory.exists()


def test_a_port_lost_to_another_program_is_replaced(monkeypatch):
    lost = _server.claim_port()
    claims = [_server.claim_port(), lost]
    monkeypatch.setattr(_server, "claim_port", claims.pop)
    with socket.create_server(lost.getsockname()), RedisServer() as server:
        assert not claims
        assert server.redis().ping()


def test_failures_to_start_name_the_cause(monkeypatch):
    with pytest.raises(RuntimeError, match="requirepas") as failure:
        RedisServer("--requirepas", "secret").start()
    assert "secret" not in str(failure.value)
    monkeypatch.setenv("PATH", os.devnull)
    with pytest.raises(FileNotFoundError, match="valkey-server"):
        RedisServer().start()


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_it_ends_with_its_creator(ending):
    process, port = creator(ending)
    process.communicate()
    wait_until(lambda: not listening(port))


def test_it_survives_a_forked_child_and_ctrl_c():
    process, _ = creator(
        "if os.fork() == 0:\n"
        "    server.stop()\n"
        "    sys.exit()\n"
        "os.wait()\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        f"os.killpg(0, {signal.SIGINT:d})\n"
        "print(os.getpgid(server.pid) != os.getpgid(0), server.redis().ping())\n"
    )
    with process:
        assert process.stdout.read() == b"True True\n"
