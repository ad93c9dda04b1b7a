"""What a new process pays before it has its first lock."""

import pytest

from fastlock._topology.address_parser import address_of
from fastlock._topology.errors import TransientError
from fastlock._topology.handshake import PROBE_COUNT, shake_hands
from tests.support.programs import run_program
from tests.support.proxy import Proxy
from tests.support.relay import Relay
from tests.support.waiting import wait_until


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as started:
        yield started


def test_each_connection_asks_everything_at_once(server, connect):
    with Proxy(server.port) as proxy:
        with connect(proxy.url, timeout=30).get_lock("job"):
            # One for each of two connections; and on a new server, two for the script.
            assert proxy.round_trips(b"SETNAME") == proxy.round_trips(b"job") == 2
            first_reads = {command.read for command in proxy.commands if b"SETNAME" in command.args}
        assert {one.read for one in proxy.commands if one.args == [b"INFO"]} <= first_reads


def test_it_succeeds_from_far_away(server, connect):
    with Relay(server.port) as relay:
        relay.delay(0.4)
        assert connect(f"redis://127.0.0.1:{relay.port}").get_lock("job").try_lock(lease=60)


@pytest.mark.alone
def test_it_succeeds_beside_threads_that_keep_the_gil_past_the_timeout(server):
    source = """
        import sys, threading, fastlock
        def compute():
            while not done:
                pass
        done, client = False, fastlock.Client(timeout=0.6)
        lock = client.get_lock("job")
        sys.setswitchinterval(0.02)
        threading.Thread(target=compute, daemon=True).start()
        hold, done = lock.try_lock(), True
        print(hold.held)
        """
    assert run_program(source, server.url) == "True"


def test_a_few_cut_connections_do_not_make_a_server_look_like_a_proxy(server, connect):
    with Proxy(server.port) as proxy:
        for _ in range(4):
            proxy.swallow_reply(b"INFO")
        with connect(proxy.url, timeout=30).get_lock("job") as hold:
            assert hold.execute("INCR", "count") == 1


def test_a_busy_moment_does_not_make_a_server_look_like_a_proxy(server):
    with Proxy(server.port) as proxy:
        proxy.replace_reply(b"-BUSY Redis is busy running a script\r\n", b"fastlock-probe:")
        [endpoint] = address_of(proxy.url).seeds
        handshake = shake_hands(endpoint, 30, probe_count=PROBE_COUNT)
        with handshake.connection:
            assert handshake.prove_one_server(b"")


def test_a_server_is_probed_once_and_not_at_each_connection(proxy, connect):
    def probes():
        return sum(b"fastlock-probe:" in b"".join(one.args) for one in proxy.commands)

    lock = connect(proxy.url, timeout=30).get_lock("job")
    lock.lock().unlock()
    wait_until(lambda: proxy.round_trips(b"SETNAME") == 2)
    assert probes() == PROBE_COUNT - 1 and proxy.round_trips(b"fastlock-probe") == 2
    proxy.cut()
    with lock as hold:
        assert hold.execute("INCR", "count") == 1
    assert probes() == PROBE_COUNT - 1


def test_a_forked_child_does_not_probe_again(proxy):
    source = """
        import os, fastlock
        lock = fastlock.Client().get_lock("job")
        lock.lock().unlock()
        if not os.fork():
            lock.lock().commit(("INCR", "count"))
            os._exit(0)
        print(os.wait()[1])
        """
    assert run_program(source, proxy.url) == "0"
    probes = [one for one in proxy.commands if b"fastlock-probe:" in b"".join(one.args)]
    assert len(probes) == PROBE_COUNT - 1


def test_a_child_of_an_unused_client_does_not_link_the_plain_lock(server):
    source = """
        import os, sys, fastlock
        def links(get_lock):
            modules = set()
            sys.setprofile(lambda frame, *_: modules.add(frame.f_globals["__name__"]))
            get_lock("job").lock().unlock()
            sys.setprofile(None)
            return "fastlock._kinds.linker" in modules
        client = fastlock.Client()
        if not os.fork():
            print(links(client.get_lock), links(client.get_fair_lock), flush=True)
            os._exit(0)
        os.wait()
        """
    assert run_program(source, server.url) == "False True"


@pytest.mark.parametrize("code", ["BUSY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "LOADING"])
def test_a_passing_error_is_not_taken_for_a_lack_of_rights(server, code):
    with Proxy(server.port) as proxy, pytest.raises(TransientError):
        proxy.replace_reply(f"-{code} not now\r\n".encode(), b"INFO")
        shake_hands(*address_of(proxy.url).seeds, 30)
