"""Servers and options as deployments give them."""

import math

import pytest
import redis
import redis.asyncio
import valkey
import valkey.asyncio

import fastlock
from fastlock._base.durations import seconds_in
from fastlock._clients.options import settings_of
from tests.support.cluster import Cluster
from tests.support.sentinel import SentinelSet
from tests.support.tls import TlsServer

FORMS = {
    "host:port": lambda place: f"{place}/1",
    "valkey://": lambda place: f"valkey://{place}/1",
    "VALKEY://": lambda place: f" VALKEY://{place}?db=1&socket_timeout=5&health_check_interval=9 ",
    "valkey-py": lambda place: valkey.from_url(f"valkey://{place}/1"),
    "valkey-py asyncio": lambda place: valkey.asyncio.from_url(f"valkey://{place}/1"),
    "valkey-py pool": lambda place: valkey.ConnectionPool.from_url(f"valkey://{place}/1"),
    "pool": lambda place: redis.BlockingConnectionPool.from_url(f"redis://{place}/1"),
    "asyncio pool": lambda place: redis.asyncio.ConnectionPool.from_url(f"redis://{place}/1"),
}


def test_every_form_reaches_the_server(server, connect):
    for name, form in FORMS.items():
        assert connect(form(f"{server.host}:{server.port}")).get_lock(name).try_lock(lease=60)
    assert {key.decode() for key in server.redis(db=1).scan_iter()} == FORMS.keys()


def test_valkey_over_tls(connect):
    with TlsServer() as server:
        url = server.url.replace("rediss", "valkeys")
        assert connect(url).ping() and connect(valkey.from_url(url)).ping()


def test_valkey_under_sentinel(connect):
    with SentinelSet() as deployment:
        master = valkey.Sentinel(deployment.addresses).master_for(deployment.service)
        url = deployment.url.replace("redis", "valkey", 1) + "?prefix=a:"
        with connect(master.connection_pool).get_lock("a:job"):
            assert connect(url).get_lock("job").try_lock() is None


def test_valkey_on_a_cluster_and_ping_reaches_every_master(connect):
    with Cluster() as cluster:
        node = cluster.nodes[0]
        assert connect(valkey.ValkeyCluster(node.host, node.port)).ping()
        for master in cluster.masters():
            assert any(one["name"].startswith("fastlock:") for one in master.redis().client_list())


def test_options_in_the_url_take_effect(server, admin, connect, monkeypatch):
    monkeypatch.setenv("FASTLOCK_URL", f"{server.url}/0?prefix=a%20b:&watchdog_lease=5m")
    with connect().get_lock("job"), connect(prefix="", watchdog_lease=60).get_lock("job"):
        assert admin.pttl("a b:job") > 200_000 > admin.pttl("job") > 30_000


def test_each_option_reads_as_its_argument():
    query = (
        "watchdog_lease=1m&max_hold=1h&timeout=500ms&retry_interval=0.2&prefix=é:&replicas=2"
        "&cluster_node_timeout=15s&allow_eviction=True&broadcast=off&metric_groups=a,b"
    )
    arguments = {
        "watchdog_lease": 60,
        "max_hold": 3600,
        "timeout": 0.5,
        "retry_interval": 0.2,
        "prefix": "é:",
        "replicas": 2,
        "cluster_node_timeout": 15,
        "allow_eviction": True,
        "broadcast": False,
        "metric_groups": ["a", "b"],
    }
    from_url = settings_of(f"localhost?{query}")
    assert from_url == settings_of("localhost", **arguments)._replace(identity=from_url.identity)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("prefx=a:", "'prefx'.*did you mean prefix"),
        ("colour=red", "'colour'.*ours are watchdog_lease"),
        ("password=a&hunter2", "has an option that"),
        ("password=a&pass", "has an option that"),
        ("timeout=soon", "timeout in the URL must be a duration"),
        ("watchdog_lease=1ms", "at least 0.1"),
        ("allow_eviction=", "true or false"),
        ("replicas=-1", "auto or a whole number"),
        ("prefix=a&prefix=b", "twice"),
    ],
)
def test_a_mistake_in_the_query_is_named(query, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        fastlock.Client(f"redis://:hunter2@localhost?{query}")
    assert "hunter2" not in str(refusal.value)


def test_an_option_is_never_dropped_or_taken_from_a_password():
    with pytest.raises(ValueError, match="prefix is fastlock's option"):
        fastlock.Client(redis.from_url("redis://localhost?prefix=a:"))
    with pytest.raises(ValueError, match="percent-encode"):
        fastlock.Client("redis://:12?prefix=x@localhost")


def test_a_flag_given_as_text_is_not_taken_for_true():
    with pytest.raises(TypeError, match="True or False"):
        fastlock.Client(allow_eviction="false")


def test_durations():
    spelt = {"30": 30, ".5": 0.5, "30s": 30, "5m": 300, "1h": 3600, "1H 30min": 5400}
    spelt |= {"250ms": 0.25, " 1.5 days ": 129_600, "1e3": 1000, "inf": math.inf}
    assert {text: seconds_in(text) for text in spelt} == spelt
    for text in ("", "s", "-1", "-5s", "nan", "5x", "1h30", "1,5s", "5 m s"):
        with pytest.raises(ValueError, match="such as"):
            seconds_in(text)
