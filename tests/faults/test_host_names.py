"""Host names that move, or that give their addresses in turn."""

import itertools
import socket
import threading

import pytest

from fastlock.testing import RedisServer
from tests.faults.tools import PATIENCE_S, eventually_lock
from tests.support.cluster import Cluster
from tests.support.observing import figure
from tests.support.replication import ask
from tests.support.tools import require_address
from tests.support.waiting import wait_until

NAME = "locks.invalid"


class Resolver:
    """Answers for NAME with the next of `places`, each an address and a port."""

    def __init__(self):
        self.lookups = 0
        self._real = socket.getaddrinfo

    def point_at(self, *places):
        self._places = itertools.cycle(places)

    def __call__(self, host, port, *arguments, **options):
        if host == NAME:
            self.lookups += 1
            if (place := next(self._places)) is None:
                raise socket.gaierror(socket.EAI_AGAIN, "the resolver is down")
            host, port = place
        return self._real(host, port, *arguments, **options)

    def wait_for_lookups(self, more):
        goal = self.lookups + more
        wait_until(lambda: self.lookups >= goal, PATIENCE_S)


@pytest.fixture
def resolver(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", Resolver())
    return socket.getaddrinfo


def both_addresses():
    require_address("127.0.0.2")
    return "--bind", "127.0.0.1", "127.0.0.2"


@pytest.mark.parametrize("info", ["allowed", "refused"])
def test_a_client_follows_the_name_and_its_holder_is_told(info, server, resolver, connect):
    told = threading.Event()
    with RedisServer(*both_addresses()) as new:
        for one in (server, new) if info == "refused" else ():
            ask(one, "ACL", "SETUSER", "default", "-info")
        resolver.point_at(("127.0.0.1", server.port))
        client = connect(f"redis://{NAME}", watchdog_lease=3)
        client.get_lock("job").lock(lease=600, on_lost=lambda _: told.set())
        resolver.point_at(("127.0.0.2", new.port))
        assert told.wait(PATIENCE_S)
        with client.get_lock("job"):
            assert ask(new, "EXISTS", "job")


def test_answers_in_turn_or_none_cause_no_churn(resolver, connect):
    with RedisServer(*both_addresses()) as server:
        places = ("127.0.0.1", server.port), ("127.0.0.2", server.port)
        resolver.point_at(places[0])
        client = connect(f"redis://{NAME}", watchdog_lease=1.2)
        with client.get_lock("job").lock(lease=600):
            for answers in ([places[1]], places, [None]):
                resolver.point_at(*answers)
                resolver.wait_for_lookups(4)
        assert figure(client, "reconnections") == 0
        connections = ask(server, "INFO", "stats").partition("total_connections_received:")[2]
        assert int(connections.split()[0]) == 4  # The engine's two, an address check, and ours.


def test_a_seed_name_that_moves_to_a_lone_server_is_followed(resolver, connect):
    with Cluster() as old, RedisServer(*both_addresses()) as new:
        resolver.point_at(("127.0.0.1", old.nodes[0].port))
        client = connect(f"redis://{NAME}", watchdog_lease=3)
        hold = client.get_lock("job").lock(lease=600)
        resolver.point_at(("127.0.0.2", new.port))
        wait_until(lambda: not hold.held)
        with eventually_lock(client.get_lock("job")):
            assert ask(new, "EXISTS", "job")


def test_a_seed_name_that_moves_to_another_cluster_is_followed(resolver, connect):
    with Cluster() as old, Cluster(*both_addresses()) as new:
        resolver.point_at(("127.0.0.1", old.nodes[0].port))
        client = connect(f"redis://{NAME}", watchdog_lease=3)
        hold = client.get_lock("job").lock(lease=600)
        resolver.point_at(("127.0.0.2", new.nodes[0].port))
        wait_until(lambda: not hold.held)
        with eventually_lock(client.get_lock("job")):
            assert ask(new.master_of("job"), "EXISTS", "job")
