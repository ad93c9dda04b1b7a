"""Every kind of lock, through both drivers, on each kind of deployment."""

import uuid
from contextlib import ExitStack

import pytest

from fastlock.testing import RedisServer
from tests.support.actors import TaskActor, ThreadActor
from tests.support.cluster import Cluster
from tests.support.kinds import kinds
from tests.support.sentinel import SentinelSet

DEPLOYMENTS = {
    "server": RedisServer,
    "sentinel": lambda: SentinelSet(down_after_ms=20_000),
    "cluster": lambda: Cluster(node_timeout_ms=20_000),
}
KINDS = kinds("plain", "fenced", "fair", "read", "write", "multi", "striped", "semaphore")


@pytest.fixture(scope="package", params=DEPLOYMENTS)
def deployment(request):
    with DEPLOYMENTS[request.param]() as started:
        yield started


@pytest.fixture(scope="package")
def more_servers():
    with RedisServer() as second, RedisServer() as third:
        yield [second, third]


class Side:
    """A process: its clients, its lock on the test's name, and an owner that uses it."""

    def __init__(self, stack, actor_class, kind, name, deployments, options):
        self._stack = stack
        self._actor_class = actor_class
        self.owner = self.another_owner()
        self.do, self.start, self.within = self.owner.do, self.owner.start, self.owner.within
        interface = actor_class.interface
        urls = [one.url for one in (deployments if kind == "redlock" else deployments[:1])]
        self.clients = [interface.Client(url, **options) for url in urls]
        stack.callback(self.close)
        if kind == "redlock":
            self.lock = interface.RedLock(name, self.clients)
        else:
            self.lock = KINDS[kind](self.clients[0], name)

    def another_owner(self):
        actor = self._actor_class()
        self._stack.callback(actor.end)
        return actor

    def figure(self, name):
        return sum(client.metrics().as_dict()[name] for client in self.clients)

    def close(self):
        closer = self._actor_class()
        for client in self.clients:
            closer.do(client.close)
        closer.end()


@pytest.fixture(params=[*KINDS, "redlock"])
def kind(request):
    return request.param


@pytest.fixture(params=[ThreadActor, TaskActor], ids=["blocking", "asyncio"])
def side(request, kind, deployment, more_servers):
    """Makes sides. A rival's lock is one that the others' lock excludes."""
    name = f"contract {uuid.uuid4().hex} 锁"
    with ExitStack() as stack:

        def make(*, rival=False, **options):
            own_kind = "write" if rival and kind == "read" else kind
            return Side(stack, request.param, own_kind, name, [deployment, *more_servers], options)

        yield make


@pytest.fixture
def us(side):
    return side()


@pytest.fixture
def them(side):
    return side(rival=True)
