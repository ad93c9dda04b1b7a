"""One server, behind a link that fails."""

import contextlib
from collections import deque

from fastlock.testing import RedisServer
from tests.chaos.callers import NAMES
from tests.chaos.history import Destruction, now_ns
from tests.chaos.stages.base import ON_TOPOLOGY, Stage
from tests.chaos.stages.replicas import attach_replica
from tests.support.proxy import Proxy
from tests.support.replication import REPLICATION_OPTIONS


class LoneStage(Stage):
    lease_s = 1.2
    harmless_faults = (*Stage.harmless_faults, "cut", "attach_replica")
    harmful_faults = (
        *Stage.harmful_faults,
        *("lose_replies", "delay_request", "silence", "slow_link", "refuse", "restart_empty"),
    )

    attach_replica = attach_replica

    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.server = stack.enter_context(RedisServer(*REPLICATION_OPTIONS))
        self.proxy = stack.enter_context(Proxy(self.server.port))
        self.proxy.commands = deque(maxlen=0)  # A long run would fill the memory.
        self.url = self.proxy.url

    def masters(self):
        return [self.server]

    def outage(self, *period_lists):
        return self.recorded(self.history.outages, *period_lists, names=ON_TOPOLOGY)

    def lose_replies(self):
        with self.outage():
            for name in self.random.choices([*NAMES, "private", "private"], k=6):
                self.proxy.swallow_reply(name, cut=self.random.random() < 0.8)
                self.linger(0.1)
            self.proxy.disarm()

    def delay_request(self):
        """For long enough, at times, that it arrives after its sender has given up."""
        with self.outage(self.history.delays):
            fault = self.proxy.hold_request("EVAL")
            self.linger(1.5)
            with contextlib.suppress(AssertionError):  # Its connection may be gone by now.
                fault.deliver(timeout=0.1)

    def silence(self):
        with self.outage(self.history.delays):
            self.proxy.silence()
            self.linger(1.3 * self.lease_s)
            self.proxy.resume()

    def slow_link(self):
        with self.outage():
            self.proxy.delay(self.random.choice([0.005, 0.03, 0.12]))
            self.linger(1)
            self.proxy.delay(0)

    def cut(self):
        for _ in range(3):
            self.proxy.cut()
            self.linger(0.15)

    def refuse(self):
        with self.outage():
            self.proxy.refuse()
            self.proxy.cut()
            self.linger(1.3 * self.lease_s)
            self.proxy.accept()

    def restart_empty(self):
        with self.outage():
            start_ns = now_ns()
            self.server.stop()
            self.history.destructions.append(Destruction(ON_TOPOLOGY, start_ns, now_ns()))
            self.linger(0.3)
            self.server.start()
