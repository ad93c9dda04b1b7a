"""Proxies that send a script to the shard of its first key."""

from functools import partial

import pytest

import fastlock
from tests.faults.tools import KINDS, busy, eventually_lock, exercise
from tests.support.observing import wait_for_renewals
from tests.support.programs import finish, program
from tests.support.replication import ask
from tests.support.sharding import ShardingProxy, Twemproxy

PROXIES = {
    "like Envoy": ShardingProxy,
    "passing INFO": partial(ShardingProxy, passes_info=True),
    "twemproxy": Twemproxy,
}
NAMES = [f"order:{number}" for number in range(100)]


@pytest.fixture(params=PROXIES)
def front(request):
    with PROXIES[request.param]() as started:
        yield started


def test_a_batch_puts_each_lock_on_its_own_shard(front, connect):
    client, rival = connect(front.url, watchdog_lease=3), connect(front.url)
    holds = client.try_lock_many(NAMES)
    assert all(ask(front.shard_of(name), "EXISTS", name) for name in NAMES)
    assert not any(rival.get_lock(name).try_lock() for name in NAMES)
    wait_for_renewals(client, len(holds))
    client.unlock_many(holds)
    assert [ask(shard, "DBSIZE") for shard in front.shards] == [0, 0]


def test_every_kind(front, connect):
    client, rival = connect(front.url), connect(front.url)
    for kind in KINDS:
        exercise(kind, client, rival, kind)
    stripes = [client.get_striped_lock("any", 8).try_lock_any() for _ in range(8)]
    assert rival.get_striped_lock("any", 8).try_lock_any() is None
    client.unlock_many(stripes)


def test_a_shard_that_is_down_is_an_outage_that_passes(front, connect):
    lock = connect(front.url, timeout=1).get_lock("job")
    lock.lock().unlock()
    shard = front.shard_of("job")
    shard.stop()
    with pytest.raises(fastlock.Unavailable):
        lock.try_lock()
    shard.start()
    eventually_lock(lock).unlock()


def test_the_doctor_says_that_names_are_not_batched(front):
    source = "import sys, fastlock._cli; sys.exit(fastlock._cli.main(['doctor']))"
    with program(source, url=front.url) as doctor:
        assert "each name has its own call" in finish(doctor)[0]


def test_one_server_still_gets_batches_through_a_relay(proxy, connect):
    client = connect(proxy.url)
    client.get_lock("first").lock().unlock()
    client.unlock_many(client.try_lock_many(NAMES))
    assert max(int(one.args[2]) for one in proxy.commands if one.name == "EVALSHA") == len(NAMES)


@pytest.mark.parametrize("passes_info", [True, False])
def test_a_busy_shard_does_not_keep_a_client_from_the_other(passes_info, connect):
    with ShardingProxy(passes_info=passes_info) as front:
        sick = front.shards[1] if passes_info else front.shard_of("fastlock-probe")
        name = next(name for name in NAMES if front.shard_of(name) is not sick)
        with busy(sick):
            assert connect(front.url, timeout=10).get_lock(name).try_lock()
