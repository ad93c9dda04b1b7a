"""Redisson as a contender, through RedissonBench.java, on a JVM with its default options."""

import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.loops import Work, counted
from bench.rounds import Round, Runner
from bench.settings import Setting
from tests.support.redisson import VERSIONS, build

REDISSON_VERSION = VERSIONS[0]
FIRST_WARM_UP_ROUNDS = 10
MAX_WARM_UP_ROUNDS = 5  # For each workload, after that.
SETTLED_JIT_SHARE = 0.1  # Of a round's time.


class Jvm:
    """Serves all of a setting's workloads, so that what the JIT has compiled carries over."""

    def __init__(self, setting: Setting) -> None:
        url = setting.url.partition("?")[0]
        if setting.replica:
            arguments = ["replica", url, setting.replica]
        elif setting.ca_cert:
            arguments = ["tls", url, setting.ca_cert]
        else:
            arguments = ["cluster" if setting.is_cluster else "single", url]
        source = Path(__file__).with_name("RedissonBench.java")
        command = ["java", "-cp", build(REDISSON_VERSION), str(source), *arguments]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._is_warm = False
        self._jit_share = 1.0

    def close(self) -> None:
        with self._process:
            self._process.kill()

    @contextmanager
    def runner(self, loop: str, count: int, round_s: float) -> Iterator[Runner]:
        def contend(counter_path: str, seconds: float) -> Round:
            return self._work(loop, count, seconds, counter_path).as_contended_round(seconds)

        def run(seconds: float) -> Round:
            return self._work(loop, count, seconds).as_round(count if loop == "many" else 1)

        if not self._is_warm:
            self._work("threads", 16, FIRST_WARM_UP_ROUNDS * round_s)
            self._is_warm = True
        runner = partial(counted, contend) if loop == "one_name" else run
        for _ in range(MAX_WARM_UP_ROUNDS):
            runner(round_s)
            if self._jit_share < SETTLED_JIT_SHARE:
                break
        else:
            warnings.warn("the JVM is still compiling: try longer rounds", stacklevel=1)
        yield runner

    def _work(self, loop: str, count: int, seconds: float, counter_path: str = "") -> Work:
        request = (loop, count, int(seconds * 1e9), counter_path)
        print(*request, sep="\t", file=self._process.stdin, flush=True)
        for line in self._process.stdout or ():
            # The JVM prints its own warnings here too.
            if line.startswith("round\t"):
                _, elapsed_ns, cpu_ns, jit_ms, *workers = line.rstrip("\n").split("\t")
                self._jit_share = int(jit_ms) * 1e6 / int(elapsed_ns)
                waits_ns = [list(map(int, waits.split(",")[:-1])) for waits in workers]
                return Work(waits_ns, int(elapsed_ns) / 1e9, int(cpu_ns) / 1e9)
        raise RuntimeError("the JVM ended; its reason is in the captured stderr")
