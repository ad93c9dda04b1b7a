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


BUILT_IN = 'import _ssl; vars(_ssl).pop("__file__", None)'  # As in uv's builds of Python.


def test_with_openssl_built_in_threads_still_exclude_each_other(server):
    source = f"""
        {BUILT_IN}
        import sys, threading, time, fastlock
        clients, count = [fastlock.Client(sys.argv[1], timeout=20) for _ in range(2)], 0
        def work(client):
            global count
            for _ in range(100):
                with client.get_lock("job"):
                    seen = count
                    time.sleep(0)
                    count = seen + 1
        threads = [threading.Thread(target=work, args=[one]) for one in [*clients, clients[0]]]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(count, sum(one.metrics().as_dict()["reconnections"] for one in clients))
    """
    assert output_of(source, server.url) == ["300", "0"]


# The ssl module runs handlers within a read or a write, where they break the connection. So each
# program goes on until that has happened a few times.
SIGNALLED = f"""
    {BUILT_IN}
    import logging, random, signal, sys, time, fastlock
    logging.disable(logging.WARNING)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    client = fastlock.Client(sys.argv[1], timeout=20)
    lock = client.get_lock("job")
    def rounds():
        while client.metrics().as_dict()["reconnections"] < 5:
            client.ping()
            yield lambda: signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
"""


@pytest.mark.parametrize("error", ["KeyboardInterrupt", "TimeoutError"])
def test_with_openssl_built_in_a_handlers_exception_is_never_lost(server, error):
    source = f"""{SIGNALLED}
    def handler(*_):
        raise {error}
    signal.signal(signal.SIGALRM, {"signal.default_int_handler" if "Key" in error else "handler"})
    for set_alarm in rounds():
        try:
            until = time.monotonic() + 20
            set_alarm()
            while time.monotonic() < until:
                with lock:
                    pass
            sys.exit("the exception was lost")
        except {error}:
            pass
    if sys.version_info[:2] == (3, 14):  # There a signal can come between __enter__ and the block.
        lock.force_unlock()
    print(bool(fastlock.Client(sys.argv[1]).get_lock("job").try_lock(wait=20)))
    """
    assert output_of(source, server.url) == ["True"]


def test_with_openssl_built_in_a_handler_can_lock(server):
    source = f"""{SIGNALLED}
    def handler(*_):
        with client.get_lock("other") as hold:
            handled.append(hold.held)
    signal.signal(signal.SIGALRM, handler)
    for set_alarm in rounds():
        handled = []
        set_alarm()
        while not handled:
            with lock:
                pass
        assert handled == [True]
    print(lock.is_locked())
    """
    assert output_of(source, server.url) == ["False"]


def test_with_openssl_built_in_a_handler_can_close_the_client(server):
    source = f"""{SIGNALLED}
    def handler(*_):
        client.close(release=True)
        raise SystemExit
    signal.signal(signal.SIGALRM, handler)
    import os
    descriptors = len(os.listdir("/dev/fd"))
    for number in range(25):
        client = fastlock.Client(sys.argv[1], timeout=20)
        client.ping()
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
            while True:
                client.get_lock("job").is_locked()
        except SystemExit:
            pass
    while len(os.listdir("/dev/fd")) > descriptors:
        time.sleep(0.01)
    print("done")
    """
    assert output_of(source, server.url) == ["done"]


@pytest.mark.parametrize(("start", "verdict"), [("", "ok"), (BUILT_IN, "warn")])
def test_doctor_says_how_tls_is_done(server, start, verdict):
    source = f"""
        {start}
        import sys, fastlock._cli
        sys.exit(fastlock._cli.main(["doctor", "--url", sys.argv[1]]))
    """
    words = output_of(source, server.url)
    assert words[words.index("TLS") - 1] == (verdict if hasattr(_ssl, "__file__") else "warn")


def test_with_openssl_built_in_a_handler_does_not_cost_a_guarded_write(server):
    source = f"""{SIGNALLED}
    signal.signal(signal.SIGALRM, lambda *_: handled.append(client.get_lock("other").is_locked()))
    with lock as hold:
        count = 0
        for _ in range(100):
            handled = []
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
            while not handled:
                count += 1
                assert hold.execute("INCR", "count") == count
    print("done")
    """
    assert output_of(source, server.url) == ["done"]


def test_with_openssl_built_in_a_handlers_child_leaves_the_engine_alone(server, tmp_path):
    source = f"""{SIGNALLED}
    import os, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    files = []
    def handler(*_):
        if child := os.fork():
            return handled.append(os.waitpid(child, 0)[1])
        files.extend(open(sys.argv[2], "ab") for _ in range(16))  # These get the closed numbers.
        raise SystemExit
    signal.signal(signal.SIGALRM, handler)
    client.ping()
    for _ in range(20):
        handled = []
        try:
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 3e-4))
            while not handled:
                lock.is_locked()
        except SystemExit:
            os._exit(0)
        assert handled == [0]
    """
    assert output_of(source, server.url, tmp_path / "own") == []
    assert (tmp_path / "own").read_bytes() == b""
