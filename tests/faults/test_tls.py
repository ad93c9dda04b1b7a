import _ssl
import signal
import sys
from queue import Queue

import pytest
import redis.asyncio

import fastlock
from fastlock.testing import RedisServer
from tests.faults.tools import KINDS, exercise, locks_blocking, locks_in_asyncio
from tests.support.observing import wait_for_renewals
from tests.support.programs import finish, output_of, program
from tests.support.replication import ask
from tests.support.tls import TlsServer


@pytest.fixture(scope="module")
def server():
    with TlsServer(client_certificates=True) as started:
        yield started


@pytest.fixture(autouse=True)
def empty(server):
    ask(server, "FLUSHALL")


def test_a_private_ca_and_a_client_certificate(server, admin):
    for given in (server.url, server.redis(), redis.asyncio.from_url(server.url)):
        locks_blocking(given, "job", lambda: admin.exists("job"))
    locks_in_asyncio(server.url, "job", lambda: admin.exists("job"))


def test_every_kind(client, rival):
    for kind in KINDS:
        exercise(kind, client, rival, kind)


def test_batches_of_many_records_survive_a_reconnection(server, connect):
    client = connect(server.url, timeout=20)
    holds = client.try_lock_many(f"{number:01000}" for number in range(3000))
    ask(server, "CLIENT", "KILL", "TYPE", "normal")
    wait_for_renewals(client, len(holds))
    client.unlock_many(holds)
    assert ask(server, "DBSIZE") == 0


def test_the_hostname_is_checked_unless_that_is_turned_off(server, connect):
    url = server.url.replace("localhost", "127.0.0.1")
    with pytest.raises(fastlock.Unavailable, match="mismatch"):
        connect(url, timeout=600).get_lock("job").try_lock()
    assert connect(f"{url}&ssl_check_hostname=false").get_lock("job").try_lock(lease=1)


def test_an_unknown_authority_is_refused(server, connect):
    with pytest.raises(fastlock.Unavailable, match="certificate verify failed"):
        connect(server.url.partition("?")[0], timeout=600).get_lock("job").try_lock()


def test_a_missing_certificate_file_is_named(server, connect):
    url = server.url.replace("ca.crt", "absent.crt")
    with pytest.raises(fastlock.Unavailable, match=r"ssl_ca_certs.*absent\.crt"):
        connect(url, timeout=5).get_lock("job").try_lock()


@pytest.mark.parametrize(
    "form", ["rediss://localhost:{0.port}?ssl_ca_certs={0.ca_cert}", "redis://localhost:{0.port}"]
)
def test_no_client_certificate_or_no_tls_is_unavailable(form, server, connect):
    with pytest.raises(fastlock.Unavailable, match=f"localhost:{server.port}"):
        connect(form.format(server), timeout=1.5).get_lock("job").try_lock()


PATCHES = {"threads": "", "gevent": "from gevent import monkey; monkey.patch_all()"}


@pytest.mark.skipif(not hasattr(_ssl, "__file__"), reason="its OpenSSL cannot be called directly")
@pytest.mark.parametrize("patch", PATCHES)
def test_renewal_needs_no_gil(patch, server):
    source = f"""
        {PATCHES[patch]}
        import ctypes, sys, fastlock
        client = fastlock.Client(sys.argv[1], watchdog_lease=1.5)
        holds = client.try_lock_many(f"job:{{number}}" for number in range(2000))
        ctypes.PyDLL(None).usleep(2_000_000)
        print(all(hold.held for hold in holds))
        client.unlock_many(holds)
    """
    assert output_of(source, server.url) == ["True"]


@pytest.mark.parametrize("patch", PATCHES)
def test_where_it_does_a_holder_that_keeps_the_gil_is_told(patch, server):
    source = f"""
        {PATCHES[patch]}
        import _ssl
        vars(_ssl).pop("__file__", None)  # As when it is built into the interpreter.
        import ctypes, logging, sys, time, fastlock
        logging.disable(logging.WARNING)
        client, told = fastlock.Client(sys.argv[1], watchdog_lease=1.5), []
        hold = client.get_lock("job").lock(on_lost=told.append)
        while not client.metrics().as_dict()["renewals"]:
            time.sleep(0.01)
        print(hold.held)
        ctypes.PyDLL(None).usleep(1_600_000)
        print(hold.held)
        while not told:
            time.sleep(0.01)
        with client.get_lock("job").lock(wait=30) as again:
            print(again.held)
    """
    assert output_of(source, server.url) == ["True", "False", "True"]


@pytest.mark.parametrize("patch", PATCHES)
def test_a_forked_child_leaves_the_parents_connections_alone(patch, server):
    source = f"""
        {PATCHES[patch]}
        import os, sys, warnings, fastlock
        warnings.simplefilter("ignore", DeprecationWarning)
        client = fastlock.Client(sys.argv[1], timeout=20)
        hold = client.get_lock("parent").lock()
        if (child := os.fork()) == 0:
            with client.get_lock("child"):
                print(hold.held, client.get_lock("parent").try_lock(wait=0.05))
            sys.exit()
        print(os.waitpid(child, 0)[1])
        hold.unlock()
        print(client.metrics().as_dict()["reconnections"])
    """
    assert output_of(source, server.url) == ["False", "None", "0", "0"]


def test_the_interpreter_exits_cleanly_in_mid_traffic(server):
    source = """
        import atexit, time
        atexit.register(time.sleep, 0.2)  # Runs after fastlock's, while the threads go on.
        import sys, threading, fastlock
        client = fastlock.Client(sys.argv[1], timeout=20)
        def churn(name):
            while True:
                with client.get_lock(name):
                    pass
        for name in "aabbcd":
            threading.Thread(target=churn, args=(name,), daemon=True).start()
        while client.metrics().as_dict()["lock_hold_time"]["count"] < 200:
            time.sleep(0.01)
        print("leaving")
    """
    assert output_of(source, server.url) == ["leaving"]


@pytest.mark.parametrize("delay_s", [0.003, 0.01, 0.02, 0.04])
def test_the_interpreter_exits_cleanly_in_mid_handshake(server, delay_s):
    source = """
        import sys, threading, time, fastlock
        lock = fastlock.Client(sys.argv[1]).get_lock("job")
        threading.Thread(target=lock.is_locked, daemon=True).start()
        time.sleep(float(sys.argv[2]))
    """
    assert output_of(source, server.url, delay_s) == []


def test_a_broken_connection_raises_no_sigpipe(server):
    source = """
        import os, signal, socket, sys, fastlock
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        lock = fastlock.Client(sys.argv[1]).get_lock("job")
        for _ in range(5):
            with lock:
                for fd in range(3, 64):
                    try:
                        with socket.socket(fileno=os.dup(fd)) as connection:
                            connection.shutdown(socket.SHUT_WR)
                    except OSError:
                        pass
        print(lock.is_locked())
    """
    assert output_of(source, server.url) == ["False"]


@pytest.mark.skipif(sys.platform == "darwin", reason="there a thread's mask does not stop SIGPIPE")
@pytest.mark.parametrize("deployment", [RedisServer, TlsServer])
def test_dialling_a_full_server_raises_no_sigpipe(deployment):
    source = """
        import signal, sys, fastlock
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        try:
            fastlock.Client(sys.argv[1], timeout=1).get_lock("job").try_lock()
        except fastlock.Unavailable:
            print("unavailable")
    """
    with deployment() as full, full.redis() as only_client:
        only_client.config_set("maxclients", 1)
        with program(source, full.url) as process:
            assert finish(process)[0] == "unavailable\n"


def test_a_callback_does_not_inherit_blocked_signals(client):
    masks = Queue()
    client.get_lock("job").lock(
        lease=0.5, on_lost=lambda _: masks.put(signal.pthread_sigmask(signal.SIG_BLOCK, []))
    )
    assert masks.get(timeout=30) == set()
