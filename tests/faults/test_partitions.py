"""Who may say "granted" when packets are silently dropped between a master and the rest."""

import contextlib

import pytest

from fastlock._core import monotonic_ns
from tests.faults.tools import PATIENCE_S
from tests.support.cluster import Cluster
from tests.support.network import private_network
from tests.support.programs import in_thread
from tests.support.remote import remote_client
from tests.support.replication import ask
from tests.support.sentinel import SentinelSet
from tests.support.waiting import wait_until

DETECTION_S = 2  # The least with which a client goes on while a replica is missing.
LEASE_S = 6
LEASE_NS = LEASE_S * 10**9
CALLBACK_DELAY_NS = 500_000_000


@pytest.fixture
def network():
    with private_network() as made:
        yield made


@pytest.fixture
def group(network):
    shape = {"replicas": 2, "sentinels": 5, "quorum": 2}
    with SentinelSet(**shape, down_after_ms=DETECTION_S * 1000, network=network) as started:
        yield started


@pytest.fixture
def cluster(network):
    with Cluster(replicas=2, node_timeout_ms=DETECTION_S * 1000, network=network) as started:
        yield started


@pytest.fixture
def client_on():
    with contextlib.ExitStack() as stack:
        yield lambda host, url, **options: stack.enter_context(
            remote_client(host, url, watchdog_lease=LEASE_S, timeout=1, **options)
        )


def hosts(*servers):
    return [server.host for server in servers]


def take(client, name):
    wait_until(lambda: client.try_lock(name) == "granted", PATIENCE_S, what=f"a grant of {name}")


def is_renewed(holder, name, since_ns):
    return (holder.valid_until_ns(name) or 0) > since_ns + LEASE_NS


def assert_changes_hands(holder, rival, name, cut_ns):
    """Nothing is renewed after the cut, and the hold ends before the rival's begins."""
    promised_ns = []

    def rival_has_it():
        promised_ns.append(holder.valid_until_ns(name) or 0)
        return rival.try_lock(name) == "granted"

    wait_until(rival_has_it, PATIENCE_S)
    assert holder.valid_until_ns(name) is None
    assert 0 < max(promised_ns) <= min(cut_ns + LEASE_NS, rival.granted_ns(name))
    # The callback runs on a thread of its own, which a busy machine can delay.
    assert wait_until(lambda: holder.told_ns(name)) < rival.granted_ns(name) + CALLBACK_DELAY_NS


def test_a_master_cut_off_with_one_of_two_replicas_grants_and_renews_nothing(
    network, group, client_on
):
    master, follower, successor = group.servers
    near, far = network.new_host(), network.new_host()
    holder, rival = client_on(near, group.url), client_on(far, group.url)
    take(holder, "job")
    minority = [near, *hosts(master, follower, *group.sentinels[:2])]
    with network.partition(minority, [far, *hosts(successor, *group.sentinels[2:])]):
        cut_ns = monotonic_ns()
        newcomer = client_on(near, group.url)
        assert holder.try_lock("early") == "unavailable"
        assert_changes_hands(holder, rival, "job", cut_ns)
        assert ask(successor, "EXISTS", "job")
        # By now the sentinels on the master's side have declared the other replica down.
        assert holder.try_lock("late") == newcomer.try_lock("new") == "unavailable"
        assert newcomer.try_lock("newer") == "unavailable"
        assert ask(master, "ROLE")[0] == "master"


def test_a_master_that_only_the_quorum_has_lost_is_not_confirmed(network, group, client_on):
    master, follower, successor = group.servers
    near, far = network.new_host(), network.new_host()
    # The holder reaches a majority of sentinels, all of which hear the master.
    holder = client_on(near, group.url_of(group.sentinels[::-1]))
    rival = client_on(far, group.url)
    take(holder, "job")
    quorum_side = [far, *hosts(successor, *group.sentinels[:2])]
    with network.partition([near, *hosts(master, follower)], quorum_side):
        cut_ns = monotonic_ns()
        assert holder.try_lock("early") == "unavailable"
        assert_changes_hands(holder, rival, "job", cut_ns)
        assert ask(successor, "EXISTS", "job")


def test_a_replica_cut_off_costs_the_masters_side_no_hold(network, group, client_on):
    master, follower, lonely = group.servers
    near, far = network.new_host(), network.new_host()
    holder = client_on(near, group.url)
    take(holder, "job")
    majority = [near, *hosts(master, follower, *group.sentinels[1:])]
    with network.partition(majority, [far, *hosts(lonely, group.sentinels[0])]):
        cut_ns = monotonic_ns()
        assert client_on(far, group.url).try_lock("far") == "unavailable"
        take(holder, "near")
        wait_until(lambda: holder.told_ns("job") or is_renewed(holder, "job", cut_ns), PATIENCE_S)
        assert holder.told_ns("job") is None


def test_a_cluster_master_cut_off_with_one_of_two_replicas_grants_and_renews_nothing(
    network, cluster, client_on
):
    master, other_master, _ = cluster.masters()
    follower, successor = cluster.replicas_of(master)
    job, stated_job, *names = (cluster.name_on(master, prefix) for prefix in "abcde")
    near, far = network.new_host(), network.new_host()
    holder, rival = client_on(near, master.url), client_on(far, other_master.url)
    stated = client_on(near, master.url, cluster_node_timeout=DETECTION_S)
    take(holder, job)
    take(stated, stated_job)
    rest = [node for node in cluster.nodes if node not in (master, follower)]
    with network.partition([near, *hosts(master, follower)], [far, *hosts(*rest)]):
        cut_ns = monotonic_ns()
        # The master takes writes until its node timeout has passed, so these ask together.
        clients = holder, stated, client_on(near, master.url)
        answers = [in_thread(one.try_lock, name) for one, name in zip(clients, names, strict=True)]
        assert [answer.result(PATIENCE_S) for answer in answers] == ["unavailable"] * 3
        assert_changes_hands(holder, rival, job, cut_ns)
        take(rival, stated_job)
        assert stated.valid_until_ns(stated_job) is None
        assert ask(successor, "EXISTS", job)
