"""A contender in a process of its own, which is asked for each round by a line.

It answers `round`, the elapsed and CPU nanoseconds, the milliseconds spent compiling, and then each
worker's waits, all between tabs.
"""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from bench.loops import Work
from bench.rounds import Runner
from bench.settings import Setting

GO_SOURCE = Path(__file__).with_name("go")
GO_BARE, RUEIDISLOCK, REDISLOCK, REDSYNC = "go-bare", "rueidislock", "redislock", "redsync"
GO_LIBRARIES = (RUEIDISLOCK, REDISLOCK, REDSYNC)
GO_CONTENDERS = (GO_BARE, *GO_LIBRARIES)


class Peer:
    def __init__(self, command: Sequence[str | Path], **variables: str) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
        )
        self.compiling_share = 1.0  # Of the latest round's time.

    def close(self) -> None:
        with self._process:
            self._process.kill()

    def work(self, loop: object, count: int, seconds: float, counter_path: str = "") -> Work:
        request = (loop, count, int(seconds * 1e9), counter_path)
        print(*request, sep="\t", file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            if line.startswith("round\t"):  # A JVM prints its own warnings here too.
                _, elapsed_ns, cpu_ns, compiling_ms, *workers = line.rstrip("\n").split("\t")
                self.compiling_share = int(compiling_ms) * 1e6 / int(elapsed_ns)
                waits_ns = [list(map(int, waits.split(",")[:-1])) for waits in workers]
                return Work(waits_ns, int(elapsed_ns) / 1e9, int(cpu_ns) / 1e9)
        raise RuntimeError("the peer ended; its reason is in the captured stderr")


@cache
def _go_program() -> Path:
    program = GO_SOURCE.parents[1] / "build" / "bench" / "go-peers"
    subprocess.run(["go", "build", "-o", program, "."], cwd=GO_SOURCE, check=True)
    return program


@contextmanager
def goroutines(contender: str, members: int, setting: Setting, count: int) -> Iterator[Runner]:
    """Each takes `members` names at once, on every server of the setting."""
    addresses = [urlsplit(url).netloc for url in setting.masters]
    with closing(Peer([_go_program(), contender, *addresses], GOGC="400")) as peer:
        yield lambda seconds: peer.work(members, count, seconds).as_round()
