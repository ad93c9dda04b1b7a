"""Replicas that die, lag and return while their master stays well. None of it may cost a hold."""

import time

from redis import RedisError

from fastlock.testing import RedisServer
from tests.chaos.callers import NAMES
from tests.chaos.stages.base import ON_TOPOLOGY, Stage
from tests.faults.tools import frozen
from tests.support.replication import REPLICATION_OPTIONS, Replicated, ask, replica_acknowledges
from tests.support.waiting import wait_until


def attach_replica(stage):
    """For a moment, as a backup does. It then stays away for longer than a lease."""
    [master] = stage.masters()
    with RedisServer(*REPLICATION_OPTIONS, "--replicaof", master.host, str(master.port)):
        wait_until(lambda: "state=online" in ask(master, "INFO", "replication"))
        time.sleep(stage.random.uniform(1, 2))  # Clients look for replicas once a second.
    time.sleep(stage.lease_s)


class StageWithReplicas(Stage):
    """A subclass has a `topology`, and says who a master's replicas are."""

    harmless_faults = (*Stage.harmless_faults, "kill_replica", "freeze_replica", "slow_replica")

    @property
    def url(self):
        return self.topology.url

    def some_master(self):
        self.topology.wait_healthy()
        return self.master_of(self.random.choice(NAMES))

    def some_replica(self):
        return self.random.choice(self.replicas_of(self.some_master()))

    def outlast_renewals(self):
        """Wait until any hold that is not being renewed has been lost, or at times for less."""
        time.sleep(self.random.choice([0.2, 1.1, 1.1]) * self.lease_s)

    def revive(self, replica):
        replica.start()

    def kill_replica(self):
        replica = self.some_replica()
        replica.stop()
        self.outlast_renewals()
        self.revive(replica)
        self.topology.wait_healthy()

    def freeze_replica(self):
        with frozen(self.some_replica()):
            self.outlast_renewals()
        self.topology.wait_healthy()

    def slow_replica(self):
        """It acknowledges late, but never so late that anyone declares it down."""
        replica = self.some_replica()
        deadline = time.monotonic() + self.lease_s
        while time.monotonic() < deadline:
            with frozen(replica):
                self.linger(0.4)
            time.sleep(0.02)


class ReplicatedStage(StageWithReplicas):
    """A lone address with one replica, which nobody watches."""

    lease_s = 3
    harmless_faults = (*StageWithReplicas.harmless_faults, "attach_replica", "swap_roles")

    attach_replica = attach_replica

    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.topology = stack.enter_context(Replicated())

    def masters(self):
        return [self.topology.master]

    def replicas_of(self, master):
        return self.topology.replicas

    def swap_roles(self):
        """A planned failover and another back. Between them, writes get READONLY."""
        master, replica = self.some_master(), self.topology.replica
        periods = []
        with self.recorded(periods, names=ON_TOPOLOGY):
            _hand_over(master, replica)
            self.linger(0.3)
            _hand_over(replica, master)
        # Holds outlast two thirds of a lease, and clients need some of that to come back.
        if periods[0].end_ns - periods[0].start_ns > 0.55 * self.lease_s * 1e9:
            self.history.outages += periods
        self.topology.wait_healthy()


def _hand_over(master, replica):
    ask(master, "FAILOVER")
    wait_until(
        lambda: ask(master, "ROLE")[0] == "slave" and replica_acknowledges(replica),
        ignore=RedisError,
    )
