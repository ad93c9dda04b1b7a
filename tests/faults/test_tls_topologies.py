"""Cluster and Sentinel over TLS. Clients are given `localhost`, and nodes announce 127.0.0.1."""

import os
from urllib.parse import urlencode

import pytest
import redis
import redis.asyncio

import fastlock
from tests.faults.tools import PATIENCE_S, exercise, locks_blocking, locks_in_asyncio, start_waiter
from tests.support.cluster import Cluster
from tests.support.replication import ask
from tests.support.sentinel import SentinelSet
from tests.support.tls import Certificates

NAMES = {"both": "DNS:localhost, IP:127.0.0.1", "seed only": "DNS:localhost"}


@pytest.fixture(autouse=True)
def _no_system_authorities(monkeypatch):
    """Loading them for each connection would take most of these tests' time."""
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)


@pytest.fixture(params=NAMES)
def certificates(request, tmp_path):
    return Certificates(tmp_path, NAMES[request.param])


def query(certificates):
    return urlencode(certificates.ssl_settings, safe="/")


def tls_settings(certificates):
    return {"ssl": True, "ssl_check_hostname": True, **certificates.ssl_settings}


def cluster_url(seed, certificates):
    return f"rediss://localhost:{seed.port}?{query(certificates)}"


def sentinel_url(group, certificates):
    hosts = ",".join(f"localhost:{sentinel.port}" for sentinel in group.sentinels)
    return f"rediss+sentinel://{hosts}/{group.service}?{query(certificates)}"


def master_for(flavour, group, certificates):
    addresses = [("localhost", sentinel.port) for sentinel in group.sentinels]
    settings = tls_settings(certificates)
    return flavour(addresses, sentinel_kwargs=settings).master_for(group.service, **settings)


def assert_survives(fail_over, client, rival, name):
    with client.get_lock(name).lock() as hold:
        waiter = start_waiter(rival, rival.get_lock(name))
        successor = fail_over()
        hold.extend(lease=600)
        assert ask(successor, "TTL", name) > 500 and not waiter.done()
    waiter.result(PATIENCE_S).unlock()


def present_another_name(node, certificates):
    """The certificate is from the trusted authority, so only its name is wrong."""
    ask(node, "CONFIG", "SET", "tls-cert-file", certificates.reissue("DNS:elsewhere.invalid"))


def test_a_cluster(certificates, connect):
    with Cluster(replicas=1, node_timeout_ms=5000, certificates=certificates) as cluster:
        seed, master, _ = cluster.masters()
        url, name = cluster_url(seed, certificates), cluster.name_on(master)
        # redis-py replaces the exact name "localhost" with its address.
        objects = [redis.asyncio.RedisCluster("LOCALHOST", seed.port, **tls_settings(certificates))]
        if "IP:" in certificates.names:  # redis-py itself accepts only a node's own address.
            objects.append(redis.RedisCluster("localhost", seed.port, **tls_settings(certificates)))
        for given in (url, *objects):
            locks_blocking(given, name, lambda: ask(master, "EXISTS", name))
        locks_in_asyncio(url, name, lambda: ask(master, "EXISTS", name))
        client, rival = connect(url, timeout=PATIENCE_S), connect(objects[-1])
        exercise("fair", client, rival, cluster.name_on(master, "fair"))
        assert_survives(lambda: cluster.failover(master), client, rival, name)


def test_sentinel(certificates, connect):
    with SentinelSet(certificates=certificates) as group:
        master, url = group.master(), sentinel_url(group, certificates)
        flavours = redis.Sentinel, redis.asyncio.Sentinel
        objects = [master_for(flavour, group, certificates) for flavour in flavours]
        for given in (url, *objects):
            locks_blocking(given, "job", lambda: ask(master, "EXISTS", "job"))
        locks_in_asyncio(url, "job", lambda: ask(master, "EXISTS", "job"))
        client, rival = connect(url, timeout=PATIENCE_S), connect(objects[0])
        exercise("fair", client, rival, "fair")
        assert_survives(group.failover, client, rival, "job")


def test_a_cluster_node_with_neither_name_is_refused(tmp_path, connect):
    certificates = Certificates(tmp_path)
    with Cluster(node_timeout_ms=60_000, certificates=certificates) as cluster:
        seed, honest, impostor = cluster.masters()
        present_another_name(impostor, certificates)
        client = connect(cluster_url(seed, certificates))
        client.get_lock(cluster.name_on(honest)).lock().unlock()
        with pytest.raises(fastlock.Unavailable, match="mismatch"):
            client.get_lock(cluster.name_on(impostor)).try_lock()
        assert ask(impostor, "DBSIZE") == 0


def test_a_sentinels_master_with_neither_name_is_refused(tmp_path, connect):
    certificates = Certificates(tmp_path)
    with SentinelSet(certificates=certificates) as group:
        present_another_name(group.master(), certificates)
        with pytest.raises(fastlock.Unavailable, match=f"{group.master().port}.*mismatch"):
            connect(sentinel_url(group, certificates)).get_lock("job").try_lock()
        assert ask(group.master(), "DBSIZE") == 0
