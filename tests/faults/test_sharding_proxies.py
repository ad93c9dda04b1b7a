"""Proxies that send a script to the shard of its first key.

The cases named "envoy" run the real one, as `ci/matrix 3.13` does, and are skipped without it.
"""

import json
from functools import partial

import pytest

import fastlock
from fastlock._cli import main
from fastlock.testing import RedisServer
from tests.faults.tools import KINDS, busy, eventually_lock, exercise, major_version, start_waiter
from tests.support import kinds
from tests.support.acl import least_acl_for, url_for_user
from tests.support.cluster import slot_of
from tests.support.envoy import ClusterEnvoy, HashingEnvoy, PrefixEnvoy
from tests.support.observing import wait_for_renewals
from tests.support.proxy import Proxy
from tests.support.replication import ask
from tests.support.sharding import DisguisedProxy, ShardingProxy, Twemproxy
from tests.support.waiting import wait_until

PROXIES = {
    "keys only": ShardingProxy,
    "passing INFO": partial(ShardingProxy, passes_info=True),
    "by prefix": DisguisedProxy,
    "twemproxy": Twemproxy,
    "envoy by hash": HashingEnvoy,
    "envoy by prefix": PrefixEnvoy,
    "envoy before a Cluster": ClusterEnvoy,
}
NAMES = [f"{kind}:{number}" for number in range(50) for kind in ("user", "order")]


def only(*labels):
    return pytest.mark.parametrize("front", labels, indirect=True)


@pytest.fixture(params=PROXIES)
def front(request):
    with PROXIES[request.param]() as started:
        yield started


@pytest.fixture
def call(front, capsys, caplog):
    """Runs a subcommand through the proxy, and gives its status and all that it printed."""
    caplog.set_level("NOTSET", "fastlock")  # Undoes the command's own setting afterwards.
    return lambda *words: (main([*words, "--url", front.url]), "".join(capsys.readouterr()))


def take_all(front, client, rival):
    holds = client.try_lock_many(NAMES)
    assert all(holds) and [name for name in NAMES if rival.get_lock(name).try_lock()] == []
    assert all(ask(front.shard_of(name), "EXISTS", name) for name in NAMES)
    return holds


def test_a_batch_puts_each_lock_on_its_own_shard(front, connect):
    client = connect(front.url, watchdog_lease=3)
    holds = take_all(front, client, connect(front.url))
    wait_for_renewals(client, len(holds))
    client.unlock_many(holds)
    assert not any(ask(shard, "DBSIZE") for shard in front.shards)


@pytest.mark.parametrize("sign", DisguisedProxy.SIGNS)
def test_any_one_sign_of_a_proxy_is_enough(sign, connect):
    with DisguisedProxy([sign]) as front:
        holds = take_all(front, connect(front.url), connect(front.url))
        with pytest.raises(ValueError, match="sharding proxy"):
            holds[0].execute("GET", "order:data")


@pytest.mark.parametrize(
    "make", [partial(DisguisedProxy, by_prefix=False), HashingEnvoy], ids=["stand-in", "envoy"]
)
def test_a_shard_that_was_out_while_the_client_connected(make, connect):
    with make() as front:
        front.take_out(front.shards[1])
        client = connect(front.url, watchdog_lease=3)
        client.unlock_many(client.try_lock_many(NAMES))
        front.put_back(front.shards[1])
        holds = take_all(front, client, connect(front.url))
        # The proxy now sends some names elsewhere, and exactly their holders are told.
        stay = [front.shard_of(name) is front.shards[0] for name in NAMES]
        front.take_out(front.shards[1])
        wait_until(lambda: [hold.held for hold in holds] == stay)


@only("by prefix", "envoy by prefix")
def test_helper_keys_stay_with_their_lock_though_routed_elsewhere(front, connect, call):
    client, rival = connect(front.url), connect(front.url)
    for kind in ("plain", "fenced", "fenced fair", "write", "semaphore"):
        ours, theirs = (kinds.KINDS[kind](one, f"user:{kind}") for one in (client, rival))
        first = ours.lock(label="first")
        assert theirs.try_lock() is None
        waiter = start_waiter(rival, theirs)
        hold = client.adopt(first.detach(lease=60), label="adopted")
        # The label is written just after the lock, and the caller does not wait for it.
        wait_until(lambda theirs=theirs: theirs.info().holders[0].label == "adopted")
        assert "adopted" in call("ls", f"user:{kind}")[1] and not waiter.done()
        hold.unlock()
        with waiter.result(30) as last:
            assert ours.try_lock() is None
            assert "fenced" not in kind or first.token < hold.token < last.token
    assert ask(front.shards[1], "DBSIZE") == 0


@only("envoy before a Cluster")
def test_the_nodes_behind_a_proxy_are_never_dialled(front, connect):
    lock = connect(front.url, timeout=1).get_lock("job")
    lock.lock().unlock()
    target = next(one for one in front.shards if one is not front.shard_of("job"))
    migration = front.cluster.begin_migration(slot_of("job"), target)
    with pytest.raises(fastlock.Unavailable, match="ASK"):
        lock.try_lock()
    migration.finish()
    with eventually_lock(lock):
        assert ask(target, "EXISTS", "job")
        assert not any("name=fastlock" in ask(one, "CLIENT", "LIST") for one in front.shards)


@pytest.mark.parametrize("code", [b"MOVED", b"ASK"])
def test_a_redirection_that_a_proxy_passes_on_is_not_followed(code, proxy, connect):
    with DisguisedProxy() as front, Proxy(front.port) as address:
        address.replace_reply(
            b"-%s %d 127.0.0.1:%d\r\n" % (code, slot_of("job"), proxy.port), "job"
        )
        with connect(address.url).get_lock("job"):
            assert ask(front.shard_of("job"), "EXISTS", "job") and proxy.accepted == 0


def test_a_proxy_that_names_a_clusters_nodes_is_not_bypassed(proxy, connect):
    class Revealing(DisguisedProxy):
        def answer_keyless(self, words, forward):
            if words[0].upper() == b"CLUSTER":
                node = b"*2\r\n$9\r\n127.0.0.1\r\n:%d\r\n" % proxy.port
                return b"*1\r\n*3\r\n:0\r\n:16383\r\n" + node
            reply = super().answer_keyless(words, forward)
            return reply.replace(b"cluster_enabled:0", b"cluster_enabled:1")

    with Revealing() as front, connect(front.url).get_lock("job") as hold:
        assert hold.held and ask(front.shard_of("job"), "EXISTS", "job")
        assert proxy.accepted == 0


def test_every_kind(front, connect):
    client, rival = connect(front.url), connect(front.url)
    for kind in KINDS:
        exercise(kind, client, rival, kind)
    stripes = [client.get_striped_lock("any", 8).try_lock_any() for _ in range(8)]
    assert rival.get_striped_lock("any", 8).try_lock_any() is None
    client.unlock_many(stripes)


@only("keys only", "passing INFO", "twemproxy", "envoy by prefix")
def test_a_shard_that_is_down_is_an_outage_that_passes(front, connect):
    lock = connect(front.url, timeout=1).get_lock("job")
    lock.lock().unlock()
    shard = front.shard_of("job")
    shard.stop()
    with pytest.raises(fastlock.Unavailable):
        lock.try_lock()
    shard.start()
    eventually_lock(lock).unlock()


def test_the_doctor_says_that_names_are_not_batched(front, call):
    status, report = call("doctor")
    assert status == 0 and "each name has its own call" in report, report
    assert report.count("reachable") == 1 and "warn  replicas" in report


@only(
    "keys only",
    "by prefix",
    "twemproxy",
    "envoy by hash",
    "envoy by prefix",
    "envoy before a Cluster",
)
def test_ls_and_unlock_take_a_name_and_ls_says_why_not_a_glob(front, call, connect):
    client = connect(front.url)
    for name in NAMES[:2]:
        lock = client.get_lock(name)
        lock.lock(label="sync")
        (found,) = json.loads(call("ls", "--json", name)[1])
        assert (found["name"], found["holders"][0]["label"]) == (name, "sync")
        assert call("unlock", "--force", name)[0] == 0 and not lock.is_locked()
        ask(front.shard_of(name), "SET", name, "token", "EX", 600)
        assert "unknown" in call("ls", name)[1]
    status, complaint = call("ls")
    assert status == 69 and "is a proxy" in complaint and "give one name" in complaint


@pytest.mark.parametrize("lacking", [(), ("HELLO", "CLIENT"), ("HELLO", "WAIT"), "rights"], ids=str)
def test_one_server_still_gets_batches_a_queue_and_commands_through_a_relay(lacking, connect):
    commands = () if lacking == "rights" else lacking
    options = [word for command in commands for word in ("--rename-command", command, "")]
    with RedisServer(*options) as server, Proxy(server.port) as proxy:
        url = proxy.url
        if lacking == "rights":
            url = url_for_user(server, least_acl_for(major_version(server)))
            url = url.replace(str(server.port), str(proxy.port))
        client, rival = connect(url), connect(url)
        hold = client.get_lock("first").lock()
        client.unlock_many(client.try_lock_many(NAMES))
        calls = [int(one.args[2]) for one in proxy.commands if one.name == "EVALSHA"]
        assert max(calls) == len(NAMES)
        waiter = start_waiter(rival, rival.get_lock("first"))
        wait_until(lambda: ask(server, "EXISTS", "fastlock_wait:queue:{first}"))
        assert hold.commit(("SET", "data", 1)) == [b"OK"] and waiter.result(30).held


@pytest.mark.parametrize("passes_info", [True, False])
def test_a_busy_shard_does_not_keep_a_client_from_the_other(passes_info, connect):
    with ShardingProxy(passes_info=passes_info) as front:
        sick = front.shards[1] if passes_info else front.shard_of("fastlock-probe")
        name = next(name for name in NAMES if front.shard_of(name) is not sick)
        with busy(sick):
            assert connect(front.url, timeout=10).get_lock(name).try_lock()


def test_a_probe_that_an_acl_denies_is_no_sign_of_a_proxy(server, connect):
    client = connect(url_for_user(server, "~*:* &* +@all"))
    with client.get_lock("stock:1") as hold:
        assert hold.execute("INCR", "stock:1:sold") == 1
