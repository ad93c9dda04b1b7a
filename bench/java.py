"""Redisson as a contender, through RedissonBench.java, on a JVM with its default options."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.loops import counted
from bench.peers import Peer
from bench.rounds import Round, Runner
from bench.settings import Setting
from tests.support.redisson import VERSIONS, build

REDISSON_VERSION = VERSIONS[0]
# The JIT needs the same time however short the timed rounds are.
FIRST_WARM_UP_S = 7.5
WARM_UP_ROUND_S = 0.75
MAX_WARM_UP_ROUNDS = 5  # For each workload, after that.
SETTLED_JIT_SHARE = 0.1  # Of a round's time.


class Jvm(Peer):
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
        super().__init__(command)
        self._is_warm = False

    @contextmanager
    def runner(self, loop: str, count: int) -> Iterator[Runner]:
        def contend(counter_path: str, seconds: float) -> Round:
            return self.work(loop, count, seconds, counter_path).as_contended_round(seconds)

        def run(seconds: float) -> Round:
            return self.work(loop, count, seconds).as_round(count if loop == "many" else 1)

        if not self._is_warm:
            self.work("threads", 16, FIRST_WARM_UP_S)
            self._is_warm = True
        runner = partial(counted, contend) if loop == "one_name" else run
        for _ in range(MAX_WARM_UP_ROUNDS):
            runner(WARM_UP_ROUND_S)
            if self.compiling_share < SETTLED_JIT_SHARE:
                break
        else:
            warnings.warn("the JVM is still compiling", stacklevel=1)
        yield runner
