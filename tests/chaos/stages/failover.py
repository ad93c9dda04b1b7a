"""Sentinel and Cluster, which replace a master. No overlap across a failover is excused."""

from tests.chaos.callers import NAMES
from tests.chaos.history import Matching
from tests.chaos.stages.base import ON_TOPOLOGY
from tests.chaos.stages.replicas import StageWithReplicas
from tests.faults.tools import frozen
from tests.support.cluster import Cluster, slot_of
from tests.support.replication import ask, wait_for_promotion
from tests.support.sentinel import SentinelSet


class FailoverStage(StageWithReplicas):
    # Two thirds of it must outlast the time that it takes to declare a replica down.
    lease_s = 6
    harmless_faults = (*StageWithReplicas.harmless_faults, "fail_over")
    harmful_faults = (
        *StageWithReplicas.harmful_faults,
        *("kill_master", "freeze_master", "cut_off_replicas"),
    )

    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.topology = stack.enter_context(self.make_topology())

    def names_on(self, master):
        return ON_TOPOLOGY

    def crash_of(self, master, *period_lists):
        history = self.history
        return self.recorded(
            history.outages, history.crashes, *period_lists, names=self.names_on(master)
        )

    def cut_off_replicas(self):
        """And then promote one, without whatever the master has written since."""
        master = self.some_master()
        with self.crash_of(master):
            ask(master, "ACL", "SETUSER", "default", "-psync", "-sync")
            ask(master, "CLIENT", "KILL", "TYPE", "replica")
            self.linger(2)
            self.replace(master)

    def kill_master(self):
        master = self.some_master()
        with self.crash_of(master):
            self.replace(master)

    def replace(self, master):
        replicas = self.replicas_of(master)
        master.stop()
        self.topology.wait_for_master(wait_for_promotion(replicas))
        self.linger(1)
        master.start()
        self.topology.wait_healthy()

    def freeze_master(self):
        """It wakes up deposed, with requests waiting, and takes itself for the master."""
        master = self.some_master()
        replicas = self.replicas_of(master)
        with self.crash_of(master):
            with frozen(master):
                successor = wait_for_promotion(replicas)
                self.linger(1)
            self.topology.wait_for_master(successor)
            self.topology.wait_healthy()


class SentinelStage(FailoverStage):
    """Failures are detected too quickly for a client to go on by confirmations."""

    # A failed save refuses PING too, and one such refusal is a failure to these sentinels.
    harmless_faults = tuple(one for one in FailoverStage.harmless_faults if one != "fail_save")

    def make_topology(self):
        return SentinelSet()

    def masters(self):
        return [self.topology.master()]

    def replicas_of(self, master):
        return self.topology.replicas

    def revive(self, replica):
        master = self.topology.master()
        ask(replica.start(), "REPLICAOF", master.host, master.port)

    def fail_over(self):
        self.topology.failover()
        self.topology.wait_healthy()


class ClusterStage(FailoverStage):
    harmless_faults = (*FailoverStage.harmless_faults, *["migrate_slot"] * 3)

    def make_topology(self):
        return Cluster(replicas=1)

    def masters(self):
        return self.topology.masters()

    def master_of(self, key):
        return self.topology.master_of(key)

    def replicas_of(self, master):
        return self.topology.replicas_of(master)

    def names_on(self, master):
        spans = self.topology.slots_of(master)
        return Matching(
            lambda name: name in ON_TOPOLOGY and any(slot_of(name) in span for span in spans)
        )

    def fail_over(self):
        self.topology.failover(self.some_master())

    def migrate_slot(self):
        slot = slot_of(self.random.choice(NAMES))
        source = self.topology.master_of_slot(slot)
        target = self.random.choice([node for node in self.masters() if node is not source])
        migration = self.topology.begin_migration(slot, target)
        self.linger(0.2)
        for key in ask(source, "CLUSTER", "GETKEYSINSLOT", slot, 1):
            migration.move_keys(key)
        self.linger(0.2)
        migration.finish()
