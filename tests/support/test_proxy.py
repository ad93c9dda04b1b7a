"""Each fault of the proxy really happens; otherwise the tests that rely on it prove nothing."""

import socket
import time

import pytest
import redis

from fastlock.testing._server import HOST, RedisServer
from tests.support.proxy import Proxy
from tests.support.resp import encode
from tests.support.waiting import wait_until


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as proxy:
        yield proxy


@pytest.fixture
def client(server, proxy):
    with server.redis(port=proxy.port, socket_timeout=1) as client:
        client.ping()
        yield client


@pytest.mark.parametrize(
    ("cut", "error"), [(True, redis.ConnectionError), (False, redis.TimeoutError)]
)
def test_a_swallowed_request_still_runs(proxy, client, cut, error):
    fault = proxy.swallow_reply(b"counter", cut=cut)
    with pytest.raises(error):
        client.incr("counter")
    fault.wait()
    assert client.get("counter") == b"1"


def test_a_held_request_arrives_after_its_client_has_gone(server, proxy):
    held = proxy.hold_request(b"late")
    with socket.create_connection((HOST, proxy.port)) as sock:
        sock.sendall(encode(b"SET", b"early", b"1") + encode(b"SET", b"late", b"1"))
        assert sock.recv(100) == b"+OK\r\n"
    held.wait()
    assert server.redis().get("late") is None
    held.deliver()
    assert server.redis().get("late") == b"1"
    wait_until(lambda: proxy.open_connections == 0)


def test_replacement_and_crossslot_keep_their_place_in_one_round_trip(proxy, client):
    proxy.crossslot = True
    proxy.commands.clear()
    proxy.replace_reply(b"$5\r\nother\r\n", b"second")
    pipeline = client.pipeline(transaction=False).echo("first").echo("second")
    pipeline.eval("return 1", 2, "a", "b").eval("return 2", 2, "{a}1", "{a}2")
    first, second, refused, same_slot = pipeline.execute(raise_on_error=False)
    assert (first, second, same_slot) == (b"first", b"other", 2)
    assert "same slot" in str(refused)
    assert [command.name for command in proxy.commands] == ["ECHO", "ECHO", "EVAL", "EVAL"]
    assert proxy.round_trips() == 1


def test_messages_are_not_taken_for_replies(server, proxy, client):
    with client.pubsub() as subscriber:
        subscriber.subscribe("a", "b")
        assert [subscriber.get_message(timeout=5)["data"] for _ in "ab"] == [1, 2]
        held = proxy.hold_request(b"PING")
        subscriber.ping()
        held.wait()
        server.redis().publish("a", "0")
        assert subscriber.get_message(timeout=5)["data"] == b"0"
        assert not held.answered.is_set()
        held.deliver()


def test_delay_silence_cut_and_refusal(server, proxy, client):
    proxy.delay(0.05)
    began = time.monotonic()
    client.ping()
    assert time.monotonic() - began >= 0.1
    proxy.delay(0)

    proxy.silence()
    with pytest.raises(redis.TimeoutError):
        client.incr("counter")
    assert server.redis().get("counter") is None
    proxy.resume()
    wait_until(lambda: client.get("counter") == b"1")

    proxy.refuse()
    assert client.ping()
    proxy.cut()
    wait_until(lambda: proxy.open_connections == 0)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST, proxy.port))
    proxy.accept()
    assert server.redis(port=proxy.port).ping()
