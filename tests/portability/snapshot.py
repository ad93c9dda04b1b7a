"""Restores copies of one gVisor snapshot of a process, which must not both win one lock.

The copies have the same client id and have counted the same grants, so only the random part of
a grant's number keeps the second from taking the first one's field for its own.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from fastlock.testing import RedisServer
from tests.support.waiting import wait_until

PATIENCE_S = 60
SALT_DIGITS = 9

# gVisor cannot save a connection to the host, and there it takes a call to notice that one is
# closed. A copy ends without releasing what it has won.
WORKER = """
import contextlib, os, sys, time, fastlock
from pathlib import Path

def wait_for(condition):
    while not condition():
        time.sleep(0.01)

def is_connected():
    return any(Path(f"/proc/self/fd/{fd}").is_socket() for fd in range(3, 64))

place = Path(sys.argv[1])
lock = fastlock.Client(f"unix://{place}/socket", timeout=5).get_lock("job")
lock.lock().unlock()
(place / "used").touch()
wait_for((place / "cut").exists)
with contextlib.suppress(fastlock.Unavailable):
    lock.is_locked()
wait_for(lambda: not is_connected())
(place / "idle").touch()
wait_for((place / "restored").exists)
hold = lock.try_lock(lease=600)
(place / "answer").write_text("won" if hold else "busy")
os._exit(0)
"""


def write_bundle(place):
    config = {
        "ociVersion": "1.0.0",
        "root": {"path": "/", "readonly": True},
        "mounts": [{"type": "bind", "source": str(place), "destination": str(place)}],
        "process": {
            "args": [sys.executable, "-c", WORKER, str(place)],
            "cwd": os.getcwd(),
            "user": {"uid": 0, "gid": 0},
        },
    }
    (place / "config.json").write_text(json.dumps(config))


def runsc(place, *arguments):
    options = ("--network=none", "--ignore-cgroups", "--host-uds=open", f"--root={place}/state")
    return ["runsc", *options, *arguments]


@contextmanager
def sandbox(place, name, *arguments):
    command = runsc(place, *arguments, f"--bundle={place}", name)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                subprocess.run(runsc(place, "kill", name, "KILL"), timeout=PATIENCE_S)


def take_snapshot(place, admin):
    with sandbox(place, "original", "run") as process:
        wait_until((place / "used").exists, PATIENCE_S)
        (place / "socket").rename(place / "hidden")
        admin.client_kill_filter(_type="normal")
        (place / "cut").touch()
        wait_until((place / "idle").exists, PATIENCE_S)
        command = runsc(place, "checkpoint", f"--image-path={place}/image", "original")
        subprocess.run(command, check=True, timeout=PATIENCE_S)
        process.wait(PATIENCE_S)
    (place / "hidden").rename(place / "socket")
    (place / "restored").touch()


def answer_of_copy(place, name):
    (place / "answer").unlink(missing_ok=True)
    with sandbox(place, name, "restore", f"--image-path={place}/image") as process:
        assert process.wait(PATIENCE_S) == 0
    return (place / "answer").read_text()


def main():
    with RedisServer("--unixsocket", "socket") as server, server.redis() as admin:
        place = Path(server.directory)
        write_bundle(place)
        take_snapshot(place, admin)
        assert answer_of_copy(place, "first") == "won"
        (first,) = admin.hkeys("job")
        assert answer_of_copy(place, "second") == "busy", "two copies both won the lock"
        assert admin.hkeys("job") == [first]

        # A copy can win the lock once it is free, and nothing but the salt sets its field apart.
        admin.delete("job")
        assert answer_of_copy(place, "third") == "won"
        (third,) = admin.hkeys("job")
        assert first != third and first[:-SALT_DIGITS] == third[:-SALT_DIGITS], (first, third)
    print(f"Of two copies, one won. Copies make fields like {first.decode()} and {third.decode()}.")


if __name__ == "__main__":
    main()
