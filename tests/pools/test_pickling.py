"""Clients and lock objects that are pickled or copied."""

import asyncio
import copy
import gc
import os
import pickle
import signal
import textwrap
import threading
import traceback
import weakref

import cloudpickle
import pytest
import redis

import fastlock
from fastlock import ClientClosed, LockLost, NotOwner
from fastlock._clients.copies import MAX_IDLE_LENDERS
from fastlock._compatible.shared import KnownRoute, SharedClient, shared_client
from fastlock.testing import RedisServer
from fastlock.testing._redirection import redirected
from tests.support.kinds import KINDS
from tests.support.observing import figure
from tests.support.programs import in_thread, run_program
from tests.support.tls import TlsServer
from tests.support.waiting import wait_until

PASSWORD = "hunter2"
LOCKS = {**KINDS, "redlock": lambda client, name: fastlock.RedLock(name, [client])}
every_kind = pytest.mark.parametrize("make", LOCKS.values(), ids=LOCKS)


def sent(value):
    return pickle.loads(pickle.dumps(value))


def dials(admin):
    return admin.info("stats")["total_connections_received"]


@pytest.mark.parametrize("duplicate", [sent, copy.copy, copy.deepcopy])
def test_a_copy_has_the_settings_and_is_closed_by_itself(server, connect, admin, duplicate):
    client = connect(server.url, prefix="app:", watchdog_lease=7, metric_groups=["job"])
    one, other = duplicate(client), duplicate(client)
    assert type(one) is fastlock.Client and repr(one) == repr(client)
    with one, one.get_lock("job"):
        assert 5000 < admin.pttl("app:job") <= 7000
    for call in (one.get_lock("job").lock, one.get_lock("job").info, one.ping):
        with pytest.raises(ClientClosed):
            call()
    assert client.ping()
    client.close()
    assert other.ping() and duplicate(one).ping() and duplicate(client).ping()


@every_kind
def test_a_lock_object_arrives_as_the_same_lock_and_owns_nothing(client, make):
    lock = make(client, "job")
    for holder in (lock, sent(lock)):
        with holder as hold:
            arrived = sent(holder)
            assert repr(arrived) == repr(lock) and type(arrived) is type(lock)
            assert arrived.is_locked() and not arrived.is_owned()
            assert make is LOCKS["read"] or arrived.try_lock() is None
            with pytest.raises(NotOwner):
                arrived.unlock()
            assert hold.held
        with arrived as again:
            assert again.stripe == hold.stripe


def test_a_lock_objects_options_arrive(client, admin):
    pair, striped = client.get_read_write_lock("both"), client.get_striped_lock("stock", 3)
    striped.try_lock_any().unlock()
    fenced = client.get_lock("job", reentrant=False, fenced=True, token_ttl=60)
    permits = client.get_semaphore("permits", 2, idle_ttl=90)
    pair, striped, fenced, permits = sent((pair, striped, fenced, permits))
    with pair.write, pair.read, striped.try_lock_any(among=[2]) as stripe, fenced as hold:
        assert (stripe.stripe, striped.stripes) == (2, 3)
        assert hold.token and fenced.try_lock() is None
        assert all(0 < admin.ttl(key) <= 90 for key in admin.scan_iter())
    assert permits.available() == 2 and permits._target.idle_ttl_ms == 90_000


def test_a_shallow_copy_of_a_lock_object_keeps_its_client(client):
    with client.get_lock("job") as hold:
        lock = client.get_lock("job")
        assert copy.copy(lock).is_owned() and hold.held
        assert not copy.deepcopy(lock).is_owned()


class Tagged(fastlock.Client):
    def __init__(self, url, tag):
        super().__init__(url)
        self.tag, self.lock = tag, self.get_lock(tag)


def test_a_subclass_keeps_its_attributes(server):
    with Tagged(server.url, "job") as client:
        arrived = sent(client)
    with arrived.lock:
        assert arrived.get_lock(arrived.tag).is_owned()


def test_asyncio_copies(server):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            redlock = fastlock.asyncio.RedLock("job", [client])
            for lock in [redlock, *(make(client, name) for name, make in KINDS.items())]:
                async with sent(lock):
                    assert await lock.is_locked()
            closing = sent(client)
            with pytest.raises(LockLost, match="closed"):
                async with closing.get_lock("job"):
                    closer = asyncio.ensure_future(closing.close(release=True))
                    await asyncio.Event().wait()
            await closer
            assert await sent(client).get_lock("job").try_lock()

    asyncio.run(main())


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_hold_refuses(client, duplicate):
    with client.get_lock("job") as hold, pytest.raises(TypeError, match=r"hold\.detach"):
        duplicate(hold)


@every_kind
@pytest.mark.parametrize("release", [False, True])
def test_closing_a_copy_ends_its_own_holds_and_waits(server, connect, make, release):
    client = connect(server.url, watchdog_lease=30 if release else 0.9)
    closing, other, told = sent(client), sent(client), []
    hold, kept = make(closing, "job").lock(on_lost=told.append), other.get_lock("busy").lock()
    own_wait, other_wait = (in_thread(one.get_lock("busy").lock) for one in (closing, other))
    wait_until(lambda: figure(other, "lock_wait_queue_size") == 2)
    closing.close(release=release)
    assert isinstance(own_wait.exception(10), ClientClosed)
    assert not hold.held and wait_until(lambda: told) == [hold]
    if release:
        assert not make(client, "job").is_locked()
    else:
        wait_until(lambda: not make(client, "job").is_locked())
        with pytest.raises(LockLost):
            hold.unlock()
    assert not other_wait.done()
    kept.unlock()
    other_wait.result(10).unlock()


def test_closing_a_copy_leaves_the_key_of_a_hold_whose_owner_has_ended(client, admin):
    closing = sent(client)
    hold = in_thread(closing.get_lock("job").lock).result(10)
    wait_until(
        lambda: (
            closing._session().drop_ended_owners()
            or not closing.get_lock("job")._target.open_holds()
        )
    )
    closing.close()
    with pytest.raises(LockLost, match="its client was closed"):
        hold.check()
    assert admin.exists("job")


def test_no_hold_outlives_a_close_that_races_with_it(client):
    def take(one, name, holds):
        with pytest.raises(ClientClosed):
            while True:
                holds.append(one.get_lock(f"{name}:{len(holds) % 3}").lock())

    for turn in range(30):
        closing, holds = sent(client), []
        takers = [in_thread(take, closing, f"{turn}:{index}", holds) for index in range(3)]
        wait_until(holds.__len__)
        closing.close()
        for taker in takers:
            taker.result(10)
        assert not any(hold.held for hold in holds)


def test_thousands_of_copies_share_one_engine_and_are_freed(client, admin):
    parcel, references = pickle.dumps(client), []

    def task():
        with pickle.loads(parcel) as arrived, arrived.get_lock("job"):
            references.append(weakref.ref(arrived))
            return arrived._session()

    (session,) = {one.result(30) for one in [in_thread(task) for _ in range(8)]}
    before = dials(admin)
    assert all(task() is session for _ in range(2000))
    assert dials(admin) <= before + 1  # The listening connection may have been under way.
    gc.collect()
    assert not any(reference() for reference in references[8:])
    assert pickle.dumps(client) == parcel


def test_only_so_many_engines_outlast_their_copies(server):
    kept = sent(fastlock.Client(server.url))
    sessions = [sent(fastlock.Client(server.url))._session() for _ in range(MAX_IDLE_LENDERS + 3)]
    wait_until(lambda: sum(session.is_running for session in sessions) == MAX_IDLE_LENDERS)
    assert kept.ping() and sent(kept)._session() is kept._session()


def test_a_forked_child_has_its_own_engine_for_copies(server):
    source = """
        import copy, os, fastlock
        client = copy.copy(fastlock.Client())
        lock = client.get_lock("job")
        with lock as hold:
            if not os.fork():
                print(lock.try_lock(), copy.copy(client).ping(), flush=True)
                client.close(release=True)
                os._exit(0)
            os.wait()
            print(lock.is_owned())
        """
    assert run_program(source, server.url).split() == ["None", "True", "True"]


def test_the_log_in_arrives_and_is_never_shown(server, admin):
    admin.execute_command("ACL", "SETUSER", "app", "on", f">{PASSWORD}", "~*", "&*", "+@all")
    login = {"username": "app", "password": PASSWORD}
    provider = redis.UsernamePasswordCredentialProvider(**login)
    clients = [
        fastlock.Client(server.url.replace("//", f"//app:{PASSWORD}@")),
        fastlock.Client(server.redis(**login)),
        fastlock.Client(server.redis(credential_provider=provider)),
        shared_client(SharedClient, cached := server.redis(**login), KnownRoute(cached), {}),
    ]
    admin.execute_command("ACL", "SETUSER", "default", "off")
    for client in clients:
        with client, sent(client) as arrived:
            assert arrived.ping()
            assert PASSWORD not in repr([arrived, vars(arrived), client.__reduce__()])


def test_tls_arrives(connect):
    with TlsServer(client_certificates=True) as server:
        for given in (server.url, server.redis()):
            assert sent(connect(given)).ping()


def test_a_setting_that_cannot_be_pickled_is_named(server, connect):
    class Provider(redis.CredentialProvider):
        def get_credentials(self):
            return "default", PASSWORD

        def __reduce__(self):
            raise TypeError(PASSWORD)

    client = connect(server.redis(credential_provider=Provider()))
    for pickler in (pickle, cloudpickle):
        with pytest.raises(TypeError, match="its credential_provider, a Provider") as caught:
            pickler.dumps(client.get_lock("job"))
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert copy.deepcopy(client).ping()


def test_a_setting_that_only_cloudpickle_can_send_arrives(server, connect):
    class Provider(redis.CredentialProvider):
        def get_credentials(self):
            return "default", PASSWORD

    client = connect(server.redis(credential_provider=Provider()))
    assert pickle.loads(cloudpickle.dumps(client)).ping()


def test_redirection_moves_a_copy_with_its_original(server, admin):
    with RedisServer() as elsewhere:
        url = elsewhere.url.replace("127.0.0.1", "localhost")  # So it is not known for a test's.
        early, unseen = sent(fastlock.Client(url)), pickle.dumps(fastlock.Client(url))
        with redirected(server.url, is_total=False):
            for moved in (early, sent(early), pickle.loads(unseen)):
                with moved.get_lock("job"):
                    assert admin.exists("job")
            with sent(fastlock.Client(url)).get_lock("job"):
                assert not admin.exists("job")
        with early.get_lock("job"):
            assert elsewhere.redis().exists("job")


def test_decorated_functions_are_sent_by_value(server, client):
    awaited = fastlock.asyncio.Client(server.url)

    @client.exclusive("job:{number}", on_busy=lambda number: "busy")
    def alone(number):
        return number

    @client.batched()
    def together(hold, items):
        return items

    @awaited.exclusive("job:{number}")
    async def await_alone(number):
        return number

    @awaited.batched()
    async def await_together(hold, items):
        return items

    def pool_threads():
        gc.collect()
        return sum(thread.name == "fastlock-batched" for thread in threading.enumerate())

    assert together("job", 0) == asyncio.run(await_together("job", 0)) == 0
    before, parcel = (
        pool_threads(),
        cloudpickle.dumps((alone, together, await_alone, await_together)),
    )
    with client.get_lock("job:1"):
        for _ in range(20):
            copies = pickle.loads(parcel)
            assert [copies[0](1), copies[0](2), copies[1]("job", 3)] == ["busy", 2, 3]
            assert [asyncio.run(copies[2](4)), asyncio.run(copies[3]("job", 5))] == [4, 5]
    del copies
    wait_until(lambda: pool_threads() <= before)


POOLS = {
    "joblib": """
        from joblib import Parallel, delayed
        print(sum(Parallel(2)(delayed(task)(lock) for task in tasks)))
        """,
    "dask": """
        from distributed import Client
        with Client(n_workers=1, threads_per_worker=4, dashboard_address=None) as dask:
            print(sum(dask.gather([dask.submit(task, lock, pure=False) for task in tasks])))
        """,
    "spawn": """
        from multiprocessing import get_context
        with get_context("spawn").Pool(2) as pool:
            print(sum(one.get() for one in [pool.apply_async(task, [lock]) for task in tasks]))
        """,
}


@pytest.mark.parametrize("pool", POOLS)
def test_functions_of_the_main_module_run_in_a_pool(server, admin, tmp_path, pool):
    source = """
        import fastlock
        client = fastlock.Client()

        def count(hold):
            hold.execute("SET", "count", int(hold.execute("GET", "count") or 0) + 1)
            return 1

        def with_client(lock):
            with client.get_lock("job") as hold:
                return count(hold)

        @client.exclusive("outer", wait=None)
        def with_argument(lock):
            with lock as hold:
                return count(hold)

        if __name__ == "__main__":
            lock, tasks = client.get_lock("job"), [with_client, with_argument] * 50
        """
    script = tmp_path / "main.py"
    script.write_text(
        textwrap.dedent(source) + textwrap.indent(textwrap.dedent(POOLS[pool]), "    ")
    )
    run = f"import os, sys; os.execv(sys.executable, [sys.executable, {str(script)!r}])"
    assert run_program(run, server.url) == "100"
    assert admin.get("count") == b"100" and dials(admin) < 20


@every_kind
def test_a_closed_copy_reports_its_loss_and_is_then_freed(client, make):
    duplicate = sent(client)
    lock = make(duplicate, "job")
    lock.lock()
    duplicate.close(release=True)
    gc.collect()
    with pytest.raises(LockLost):
        lock.unlock()

    duplicate = sent(client)
    make(duplicate, "other").lock()
    duplicate.close()
    reference = weakref.ref(duplicate)
    del duplicate
    gc.collect()
    assert reference() is None


def test_a_copy_logs_in_with_a_rotated_password(server, connect, admin):
    admin.execute_command("ACL", "SETUSER", "app", "on", ">old", "~*", "&*", "+@all")
    provider = redis.UsernamePasswordCredentialProvider("app", "old")
    client = connect(redis.Redis("127.0.0.1", server.port, credential_provider=provider))
    assert sent(client).ping()
    admin.execute_command("ACL", "SETUSER", "app", "resetpass", ">new")
    admin.execute_command("CLIENT", "KILL", "USER", "app")
    provider.password = "new"
    assert sent(client).ping()
    admin.acl_deluser("app")


def test_closing_a_copy_gives_back_its_late_vote(connect):
    with RedisServer() as a, RedisServer() as b, RedisServer() as slow, slow.redis() as admin:
        copies = [sent(connect(one.url, timeout=20)) for one in (a, b, slow)]
        copies[2].get_lock("warm").lock().unlock()
        pid = admin.info()["process_id"]
        os.kill(pid, signal.SIGSTOP)
        hold = fastlock.RedLock("job", copies).lock()
        os.kill(pid, signal.SIGCONT)
        wait_until(lambda: admin.exists("job"))
        copies[2].close(release=True)
        wait_until(lambda: not admin.exists("job"))
        assert hold.held


def test_a_block_whose_copy_is_closed_ends_in_lock_lost(client, admin):
    duplicate = sent(client)
    lock = duplicate.get_lock("job")
    with pytest.raises(LockLost), lock, lock:
        duplicate.close(release=True)
        assert not admin.exists("job")
