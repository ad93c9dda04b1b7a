"""A server that refuses writes for a while: NOREPLICAS, MISCONF and READONLY."""

import contextlib
import shutil

import pytest

import fastlock
from fastlock.testing._server import claim_port
from tests.faults.tools import KINDS, PATIENCE_S, major_version, start_waiter
from tests.support.observing import figure
from tests.support.programs import in_thread
from tests.support.replication import ask
from tests.support.waiting import wait_until


@contextlib.contextmanager
def too_few_replicas(server):
    if major_version(server) < 7:
        pytest.skip("early releases of Redis 6.2 let a script write without its replicas")
    ask(server, "CONFIG", "SET", "min-replicas-to-write", 1)
    yield "NOREPLICAS"
    ask(server, "CONFIG", "SET", "min-replicas-to-write", 0)


@contextlib.contextmanager
def failed_save(server):
    (server.directory / "dump.rdb").mkdir()
    ask(server, "CONFIG", "SET", "save", "3600 1")
    ask(server, "BGSAVE")
    wait_until(lambda: "rdb_last_bgsave_status:err" in ask(server, "INFO", "persistence"))
    yield "MISCONF"
    shutil.rmtree(server.directory / "dump.rdb")
    ask(server, "CONFIG", "SET", "save", "")


@contextlib.contextmanager
def demoted(server):
    with claim_port() as unused:
        ask(server, "REPLICAOF", "127.0.0.1", unused.getsockname()[1])
        yield "READONLY|is a replica"
        ask(server, "REPLICAOF", "NO", "ONE")


@pytest.fixture(params=[too_few_replicas, failed_save, demoted])
def refusing(request, server):
    return lambda: request.param(server)


def leftovers(server):
    return [key for key in ask(server, "KEYS", "*") if "token" not in key]


def test_a_release_that_times_out_is_no_loss_and_goes_on(refusing, server, connect):
    client = connect(server.url, timeout=0.3)
    holds = [make(client, kind).lock() for kind, make in KINDS.items()]
    with refusing() as cause:
        for release in [in_thread(hold.unlock) for hold in holds]:
            with pytest.raises(fastlock.Unavailable, match=cause):
                release.result(PATIENCE_S)
    wait_until(lambda: not leftovers(server))
    assert figure(client, "lock_losses_gone") == 0


def test_calls_retry_and_waiters_ride_it_out(refusing, server, connect, caplog):
    client, rival = (connect(server.url, timeout=PATIENCE_S) for _ in range(2))
    holds = [KINDS[kind](client, kind).lock() for kind in ("plain", "fair", "write")]
    waiters = [start_waiter(rival, KINDS[hold.name](rival, hold.name)) for hold in holds]
    waiters.append(start_waiter(client, client.get_lock("plain")))

    def errors():
        return int(ask(server, "INFO", "stats").partition("total_error_replies:")[2].split()[0])

    with refusing():
        before = errors()
        releases = [in_thread(hold.unlock) for hold in holds]
        waiters.append(in_thread(client.get_lock("free").try_lock))
        wait_until(lambda: errors() > before)
        assert not any(call.done() for call in [*releases, *waiters])
    for release in releases:
        release.result(PATIENCE_S)
    while waiters:
        done = wait_until(lambda: next((one for one in waiters if one.done()), None), PATIENCE_S)
        done.result().unlock()
        waiters.remove(done)
    assert "refused" not in caplog.text


@pytest.mark.parametrize("command", ["hdel", "hexists"])
def test_a_forbidden_command_is_not_taken_for_a_loss(command, server, connect):
    hold = connect(server.url).get_lock("job").lock()
    ask(server, "ACL", "SETUSER", "default", f"-{command}")
    with pytest.raises(fastlock.Unavailable, match=r"can't run|no permissions"):
        hold.extend(lease=60)
        hold.unlock()
    ask(server, "ACL", "SETUSER", "default", f"+{command}")
    hold.unlock()
    wait_until(lambda: not leftovers(server))


@pytest.mark.parametrize("kind", ["plain", "fair", "write"])
def test_a_release_that_is_still_being_retried_makes_no_try_busy(kind, server, connect):
    lock = KINDS[kind](connect(server.url, timeout=0.3), "job")
    hold = lock.lock()
    with too_few_replicas(server):
        for call in (hold.unlock, lock.try_lock):
            with pytest.raises(fastlock.Unavailable):
                call()
    lock.try_lock().unlock()


def test_a_proxys_own_error_is_retried(proxy, connect):
    lock = connect(proxy.url).get_lock("job")
    lock.lock().unlock()
    proxy.replace_reply(b"-upstream failure\r\n", "job")
    hold = lock.try_lock()
    proxy.replace_reply(b"-ERR Connection timed out\r\n", "job")
    hold.unlock()
    assert not lock.is_locked()
