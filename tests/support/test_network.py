"""The private network cuts what it is told to, and nothing else."""

import os
import socket

import pytest

from tests.support.network import private_network
from tests.support.node import Node
from tests.support.replication import REPLICATION_OPTIONS, ask, replica_acknowledges
from tests.support.tools import require_linux
from tests.support.waiting import wait_until


def test_a_partition_is_silent_spares_the_test_and_heals():
    require_linux("network namespaces")
    original = os.readlink("/proc/thread-self/ns/net")
    with (
        private_network() as network,
        Node(*REPLICATION_OPTIONS, network=network) as master,
        Node(*REPLICATION_OPTIONS, network=network) as replica,
    ):
        ask(replica, "REPLICAOF", master.host, master.port)
        wait_until(lambda: replica_acknowledges(master))
        with network.partition([master.host], [replica.host]):
            assert not replica_acknowledges(master)
            assert f"ip={replica.host}," in ask(master, "INFO", "replication")
            with pytest.raises(TimeoutError):
                socket.create_connection((master.host, master.port), 0.2, (replica.host, 0))
        wait_until(lambda: replica_acknowledges(master))
    assert os.readlink("/proc/thread-self/ns/net") == original
