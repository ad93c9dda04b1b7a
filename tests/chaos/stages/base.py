"""The three topologies, and the faults that each can suffer. A fault heals before it returns."""

import contextlib
import signal
import time
from collections import deque

from redis import RedisError

from fastlock.testing import RedisServer
from tests.chaos.callers import FENCED_NAMES, NAMES
from tests.chaos.history import Destruction, now_ns
from tests.faults.tools import frozen
from tests.support.cluster import Cluster, slot_of
from tests.support.proxy import Proxy
from tests.support.replication import ask
from tests.support.sentinel import SentinelSet
from tests.support.waiting import wait_until

TOKEN_KEYS = {name: f"redisson_lock_token:{{{name}}}" for name in FENCED_NAMES}


class Stage:
    """Besides its topology, every stage has three servers that vote on the RedLock."""

    lease_s = 3
    faults = (
        *("stop_holder", "kill_holder", "flush_scripts", "kill_clients", "fill_server"),
        *("delete_key", "delete_counter", "lose_voters"),
    )

    def __init__(self, stack, random, history):
        self.random = random
        self.history = history
        self.fleet = None
        self.voters = [stack.enter_context(RedisServer()) for _ in range(3)]

    def keys(self):
        servers = [*self.masters(), *self.voters]
        return {key for server in servers for key in ask(server, "KEYS", "*")}

    def master_of(self, key):
        return self.masters()[0]

    def linger(self, longest_s):
        time.sleep(self.random.uniform(0.1, 1) * longest_s)

    def stop_holder(self):
        name = self.freeze_a_holder()
        time.sleep(self.random.choice([0.2, 1.2, 1.2]) * self.lease_s)
        self.fleet.workers[name].send_signal(signal.SIGCONT)

    def kill_holder(self):
        self.fleet.kill_and_replace(self.freeze_a_holder())

    def freeze_a_holder(self):
        """Return the name of a worker that was stopped while it believed in a lock, if any does."""
        names = self.random.sample([*self.fleet.workers], len(self.fleet.workers))
        for name in names * 25:
            self.history.catch_up(self.fleet.directory)
            self.fleet.workers[name].send_signal(signal.SIGSTOP)
            time.sleep(0.005)
            unended = self.history.catch_up(self.fleet.directory).unended
            if any(hold.startswith(f"{name}.") for hold in unended):
                return name
            self.fleet.workers[name].send_signal(signal.SIGCONT)
        self.fleet.workers[names[0]].send_signal(signal.SIGSTOP)
        return names[0]

    def flush_scripts(self):
        for server in [*self.masters(), *self.voters]:
            ask(server, "SCRIPT", "FLUSH")

    def kill_clients(self):
        for server in [*self.masters(), *self.voters]:
            for kind in self.random.choice([["normal"], ["pubsub"], ["normal", "pubsub"]]):
                ask(server, "CLIENT", "KILL", "TYPE", kind)

    def fill_server(self):
        master = self.random.choice(self.masters())
        ask(master, "CONFIG", "SET", "maxmemory", 1)
        self.linger(0.8)
        ask(master, "CONFIG", "SET", "maxmemory", 0)

    def delete_key(self):
        """Of the first lock found held."""
        for name in self.random.sample(NAMES, len(NAMES)):
            master = self.master_of(name)
            with master.redis() as connection:
                connection.ping()
                start_ns = now_ns()
                if connection.delete(name):
                    destruction = Destruction(frozenset([name]), start_ns, now_ns())
                    self.history.destructions.append(destruction)
                    return

    def delete_counter(self):
        for key in TOKEN_KEYS.values():
            ask(self.master_of(key), "DEL", key)

    def lose_voters(self):
        """One stays out for a lease before it comes back empty, so nothing needs excusing."""
        dead, slow, _ = self.random.sample(self.voters, 3)
        dead.stop()
        with frozen(slow):
            self.linger(0.5)
        time.sleep(self.lease_s)
        dead.start()


class Lone(Stage):
    lease_s = 1.2
    faults = (
        *Stage.faults,
        *("lose_replies", "delay_request", "silence", "slow_link", "cut", "refuse"),
        "restart_empty",
    )

    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.server = stack.enter_context(RedisServer())
        self.proxy = stack.enter_context(Proxy(self.server.port))
        self.proxy.commands = deque(maxlen=0)  # A long run would fill the memory.
        self.url = self.proxy.url

    def masters(self):
        return [self.server]

    def lose_replies(self):
        for name in self.random.choices(NAMES, k=6):
            self.proxy.swallow_reply(name, cut=self.random.random() < 0.8)
            self.linger(0.1)

    def delay_request(self):
        """For long enough, at times, that it arrives after its sender has given up."""
        fault = self.proxy.hold_request("EVAL")
        self.linger(1.5)
        with contextlib.suppress(AssertionError):  # Its connection may be gone by now.
            fault.deliver(timeout=0.1)

    def silence(self):
        self.proxy.silence()
        self.linger(1.3 * self.lease_s)
        self.proxy.resume()

    def slow_link(self):
        self.proxy.delay(self.random.choice([0.005, 0.03, 0.12]))
        self.linger(1)
        self.proxy.delay(0)

    def cut(self):
        for _ in range(3):
            self.proxy.cut()
            self.linger(0.15)

    def refuse(self):
        self.proxy.refuse()
        self.proxy.cut()
        self.linger(1.3 * self.lease_s)
        self.proxy.accept()

    def restart_empty(self):
        start_ns = now_ns()
        self.server.stop()
        self.history.destructions.append(Destruction(frozenset(NAMES), start_ns, now_ns()))
        self.linger(0.3)
        self.server.start()


class Replicated(Stage):
    """No failover is excused: what a replica has not acknowledged must never have counted."""

    faults = (
        *Stage.faults,
        *("fail_over", "kill_master", "freeze_master", "kill_replica", "cut_off_replica"),
    )

    def some_master(self):
        self.topology.wait_healthy()
        return self.master_of(self.random.choice(NAMES))

    def cut_off_replica(self):
        """And then promote it, without whatever the master has written since."""
        master = self.some_master()
        ask(master, "ACL", "SETUSER", "default", "-psync", "-sync")
        ask(master, "CLIENT", "KILL", "TYPE", "replica")
        self.linger(2)
        self.kill_master(master)

    def kill_master(self, master=None):
        master = master or self.some_master()
        successor = self.replica_of(master)
        master.stop()
        self.topology.wait_for_master(successor)
        self.linger(1)
        master.start()
        self.topology.wait_healthy()

    def freeze_master(self):
        """It wakes up deposed, with requests waiting, and takes itself for the master."""
        master = self.some_master()
        successor = self.replica_of(master)
        with frozen(master):
            # A sentinel disconnects the clients of the server that it promotes.
            wait_until(lambda: ask(successor, "ROLE")[0] == "master", 60, ignore=RedisError)
            self.linger(1)
        self.topology.wait_for_master(successor)
        self.topology.wait_healthy()

    def kill_replica(self):
        master = self.some_master()
        replica = self.replica_of(master)
        replica.stop()
        self.linger(4)
        self.revive(replica, master)
        self.topology.wait_healthy()


class Sentinel(Replicated):
    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.topology = stack.enter_context(SentinelSet())
        self.url = self.topology.url

    def masters(self):
        return [self.topology.master()]

    def replica_of(self, master):
        return self.topology.replica()

    def revive(self, replica, master):
        replica.start()
        ask(replica, "REPLICAOF", "127.0.0.1", master.port)

    def fail_over(self):
        self.topology.failover()
        self.topology.wait_healthy()


class Sharded(Replicated):
    faults = (*Replicated.faults, "migrate_slot", "migrate_slot", "migrate_slot")

    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.topology = stack.enter_context(Cluster(replicas=True))
        self.url = self.topology.url

    def masters(self):
        return self.topology.masters()

    def master_of(self, key):
        return self.topology.master_of(key)

    def replica_of(self, master):
        return self.topology.replica_of(master)

    def revive(self, replica, master):
        replica.start()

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


STAGES = {"lone": Lone, "sentinel": Sentinel, "cluster": Sharded}
