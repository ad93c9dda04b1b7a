"""What a program can change in redis-py's lock or its client, the compatible lock never ignores."""

import asyncio
import copy
import functools
import gc
import sys
import weakref
from types import SimpleNamespace
from unittest import mock

import pytest
import redis
import redis.asyncio
import redis.lock
import valkey
import valkey.lock
from redis.exceptions import LockNotOwnedError

from fastlock._compatible import lock as _compatible
from fastlock.compat import AsyncLock, Lock, close
from fastlock.testing import RedisServer
from tests.support.programs import run_program
from tests.support.waiting import wait_until

SETS_EXPIRY = "redis.call('pexpire', KEYS[1], 7000) return 1"


@pytest.fixture(autouse=True)
def _nothing_logged_yet(monkeypatch):
    monkeypatch.setattr(_compatible, "_logged_reasons", set())


def prefixing(execute):
    @functools.wraps(execute)
    def execute_command(*words, **options):
        return execute(*("shop:job" if word == "job" else word for word in words), **options)

    return execute_command


@pytest.mark.parametrize("method", ["release", "extend", "reacquire"])
@pytest.mark.parametrize("place", ["instance", "subclass", "text", "ours", "theirs"])
def test_a_replaced_script_is_run(admin, monkeypatch, method, place):
    name, script = f"lua_{method}", admin.register_script(SETS_EXPIRY)
    members = {"subclass": {name: script}, "text": {f"LUA_{method.upper()}_SCRIPT": SETS_EXPIRY}}
    lock = admin.lock("job", 600, lock_class=type("Own", (Lock,), members.get(place, {})))
    if owner := {"instance": lock, "ours": Lock, "theirs": redis.lock.Lock}.get(place):
        monkeypatch.setattr(owner, name, script)
    assert lock.acquire()
    getattr(lock, method)(*[600] * (method == "extend"))
    assert 0 < admin.pttl("job") <= 7000


def test_a_script_that_was_replaced_before_the_import_is_run(server):
    source = f"""
        import os, redis
        redis.lock.Lock.LUA_EXTEND_SCRIPT = {SETS_EXPIRY!r}
        import fastlock.compat
        r = redis.from_url(os.environ["FASTLOCK_URL"])
        with r.lock("job", 600, lock_class=fastlock.compat.Lock) as lock:
            print(lock.extend(600) and r.ttl("job") <= 7)
        """
    assert run_program(source, server.url) == "True"


@pytest.mark.parametrize("step", ["do_acquire", "do_extend", "do_reacquire", "do_release"])
def test_an_overridden_step_is_run(server, admin, step):
    calls = []

    def noting(base):
        def method(self, *arguments):
            calls.append(base)
            return getattr(base, step)(self, *arguments)

        return type("Noting", (base,), {step: method})

    async def main():
        async with redis.asyncio.from_url(server.url) as client:
            lock = client.lock("job", 60, lock_class=noting(AsyncLock))
            async with lock:
                assert await lock.extend(1) and await lock.reacquire()
                assert await lock.owned() and await lock.locked()

    with admin.lock("job", 60, lock_class=noting(Lock)) as lock:
        assert lock.extend(1) and lock.reacquire() and lock.owned() and lock.locked()
    asyncio.run(main())
    assert calls == [Lock, AsyncLock] and not admin.exists("job")


def test_a_block_calls_overridden_methods_and_stays_with_the_engine(server, admin):
    class Noting:
        def acquire(self):
            calls.append("acquire")
            return super().acquire()

        def release(self):
            calls.append(admin.type("job"))
            return super().release()

    async def main():
        lock_class = type("Own", (Noting, AsyncLock), {})
        async with redis.asyncio.from_url(server.url).lock("job", lock_class=lock_class):
            pass

    calls = []
    with admin.lock("job", lock_class=type("Own", (Noting, Lock), {})):
        pass
    asyncio.run(main())
    assert calls == ["acquire", b"hash"] * 2 and not admin.exists("job")


def test_a_patch_of_redis_pys_class_counts_for_as_long_as_it_lasts(admin):
    lock = admin.lock("job", lock_class=Lock)
    with mock.patch("redis.lock.Lock.acquire", return_value=False):
        assert not lock.acquire() and not admin.exists("job")
    with lock:
        assert admin.type("job") == b"hash"


def test_a_hook_is_seen_when_it_takes_the_place_of_another_attribute(admin):
    lock = admin.lock("job", lock_class=Lock)
    for owner, hook in ((lock, "do_acquire"), (admin, "set")):
        owner.first = owner.last = True
        for _ in range(3):
            with lock:
                assert admin.type("job") == b"hash"
        del owner.first
        with mock.patch.object(owner, hook, return_value=False):
            assert not lock.acquire(blocking=False)


def test_what_is_replaced_while_it_is_held_is_refused(admin):
    lock = admin.lock("job", 600, lock_class=Lock)
    assert lock.acquire()
    lock.lua_extend = admin.register_script(SETS_EXPIRY)
    with pytest.raises(ValueError, match="lua_extend was not run"):
        lock.extend(1)
    assert lock.reacquire() and lock.owned()
    lock.do_release = mock.Mock()
    with pytest.raises(ValueError, match="do_release was not run"):
        lock.release()
    assert not admin.exists("job")


@pytest.mark.parametrize("place", ["subclass", "instance", "class", "connection", "wrapper"])
def test_a_client_that_prefixes_keys_excludes_its_own_kind(server, admin, monkeypatch, place):
    client = redis.from_url(server.url)
    earlier = client.lock("job", 60, lock_class=Lock)
    if place == "subclass":
        members = {"execute_command": prefixing(redis.Redis.execute_command)}
        client = type("Shop", (redis.Redis,), members)(connection_pool=client.connection_pool)
    elif place == "instance":
        client.execute_command = prefixing(client.execute_command)
    elif place == "class":
        monkeypatch.setattr(redis.Redis, "execute_command", prefixing(redis.Redis.execute_command))
    elif place == "connection":
        members = {"send_command": prefixing(redis.Connection.send_command)}
        client.connection_pool.connection_class = type("Shop", (redis.Connection,), members)
    else:
        names = ("set", "get", "evalsha", "script_load")
        client = SimpleNamespace(
            register_script=client.register_script,
            **{name: prefixing(getattr(client, name)) for name in names},
        )
    earlier.redis = client
    with Lock(client, "job", 60):
        assert admin.keys() == [b"shop:job"]
        assert not earlier.acquire(blocking=False)
    assert not admin.keys()


def test_a_client_with_one_connection_keeps_its_database(server):
    with redis.from_url(server.url).client() as client:
        client.select(3)
        with client.lock("job", lock_class=Lock):
            assert client.exists("job")


@pytest.mark.parametrize(
    ("encoding", "name", "kind"),
    [
        ("latin-1", "caf\u00e9", b"string"),
        ("latin-1", "\u00c3\u00a9", b"string"),
        ("latin-1", "job", b"hash"),
        ("utf-8", b"\xff", b"string"),
        ("utf-8", "", b"string"),
        ("utf-8", "long" * 2000, b"string"),
    ],
    ids=range(6),
)
def test_the_key_is_the_one_that_the_client_would_send(server, encoding, name, kind):
    client = redis.from_url(server.url, encoding=encoding)
    with client.lock(name, lock_class=Lock):
        assert client.type(name) == kind


@pytest.mark.parametrize("is_awaited", [False, True])
def test_tracers_keep_the_engine_unless_they_wrap_something_else(server, is_awaited):
    pytest.importorskip("sentry_sdk")
    pytest.importorskip("opentelemetry.instrumentation.redis")
    source = f"""
        import asyncio, os, redis, redis.asyncio, sentry_sdk, fastlock
        from opentelemetry.instrumentation.redis import RedisInstrumentor
        from sentry_sdk.integrations.redis import RedisIntegration
        url = os.environ["FASTLOCK_URL"]
        library = redis.asyncio if {is_awaited} else redis
        def show():
            async def main():
                async with client.lock("job", lock_class=fastlock.compat.AsyncLock):
                    print(redis.from_url(url).type("job").decode())
            client = library.from_url(url)
            RedisInstrumentor.instrument_client(client)
            if {is_awaited}:
                return asyncio.run(main())
            with client.lock("job", lock_class=fastlock.compat.Lock):
                print(client.type("job").decode())
        stock = library.Redis.execute_command
        for inner in (stock, lambda *words, **options: stock(*words, **options)):
            library.Redis.execute_command = inner
            RedisIntegration.setup_once()
            RedisInstrumentor().instrument()
            show()
            RedisInstrumentor().uninstrument()
        """
    assert run_program(source, server.url).split() == ["hash", "string"]


def test_leaving_is_logged_once_for_each_reason(server, caplog):
    client = redis.from_url(server.url)
    client.execute_command = prefixing(client.execute_command)
    for name in "ab":
        with client.lock(name, lock_class=Lock):
            pass
    (message,) = caplog.messages
    assert "left to redis-py" in message and "Redis.execute_command has been replaced" in message


@pytest.mark.parametrize("option", [{"prefix": "app:"}, {"replicas": 1}])
def test_it_is_not_left_to_a_lock_that_would_ignore_an_option(admin, option):
    with pytest.raises(ValueError, match="knows no"):
        admin.lock("job", lock_class=Lock.with_options(**option)).acquire(token="mine")
    assert not admin.keys()


def test_a_valkey_client_is_left_to_valkeys_lock(server, admin, monkeypatch):
    client = valkey.Valkey(server.host, server.port)
    lock = client.lock("job", 60, lock_class=Lock)
    assert lock.acquire(token="mine") and admin.getset("job", "other") == b"mine"
    with pytest.raises(valkey.exceptions.LockNotOwnedError):
        lock.release()
    monkeypatch.setattr(valkey.lock.Lock, "do_acquire", mock.Mock())
    with pytest.raises(ValueError, match="do_acquire has been replaced"):
        client.lock("job", lock_class=Lock)


def test_a_new_name_or_client_is_used_from_the_next_acquire(server, admin):
    lock = admin.lock("a", lock_class=Lock)
    lock.name = "b"
    with lock:
        assert admin.keys() == [b"b"] and lock.locked()
    lock.redis = server.redis(db=1)
    with lock:
        assert not admin.keys() and lock.redis.keys() == [b"b"]
    lock.redis.connection_pool = server.redis(db=2).connection_pool
    with lock:
        assert server.redis(db=2).keys() == [b"b"]


def test_a_lock_that_is_renamed_while_held_is_not_owned(admin):
    lock = admin.lock("a", 60, lock_class=Lock)
    assert lock.acquire()
    lock.name = "b"
    assert not lock.owned() and not lock.locked()
    for call in (lock.reacquire, lock.release):
        with pytest.raises(LockNotOwnedError, match="under the name 'a'"):
            call()
    assert not admin.keys()


def test_a_token_of_the_callers_releases_from_another_object(server, admin):
    async def release_awaited():
        async with redis.asyncio.from_url(server.url) as client:
            await client.lock("job", lock_class=AsyncLock).do_release(b"mine")

    def release_by_local():
        lock = admin.lock("job", 60, lock_class=Lock)
        lock.local.token = b"mine"
        assert lock.owned() and lock.extend(1)
        lock.release()
        assert lock.local.token is None

    for release in (release_by_local, lambda: asyncio.run(release_awaited())):
        assert admin.lock("job", 60, lock_class=Lock).acquire(token="mine")
        assert not admin.lock("job", lock_class=Lock).acquire(blocking=False)
        release()
        assert not admin.exists("job")


def test_a_changed_token_does_not_own_the_lock(admin):
    lock = admin.lock("job", 60, lock_class=Lock)
    assert lock.acquire()
    lock.local.token = lock.local.token
    assert lock.owned()
    lock.local.token = b"other"
    assert not lock.owned() and lock.locked()
    for call in (lock.reacquire, lock.release):
        with pytest.raises(LockNotOwnedError):
            call()
    assert admin.exists("job")


def test_a_replaced_local_is_used(admin):
    lock = admin.lock("job", 60, lock_class=Lock)
    lock.local = SimpleNamespace(token=None)
    with lock:
        assert admin.get("job") == lock.local.token
    assert not admin.exists("job")


def test_the_token_of_a_hold_works_only_on_its_own_object(admin):
    lock, other = (admin.lock("job", lock_class=Lock) for _ in range(2))
    assert lock.acquire()
    token = lock.local.token
    for call in (
        lambda: other.acquire(token=token),
        lambda: other.do_release(token.decode()),
        lambda: setattr(other.local, "token", token),
    ):
        with pytest.raises(ValueError, match="ticket"):
            call()
    lock.do_release(token)
    assert not admin.exists("job")


def test_tokens_do_not_repeat(admin):
    lock, tokens = admin.lock("job", lock_class=Lock), set()
    for _ in range(50):
        with lock:
            tokens |= {lock.local.token, lock.local.token}
    assert len(tokens) == 50


def test_a_rotated_password_serves_new_locks_and_held_ones(caplog):
    with RedisServer() as server:
        admin = server.redis()
        admin.execute_command("ACL", "SETUSER", "app", "on", ">first", "~*", "&*", "+@all")
        client = redis.Redis(server.host, server.port, username="app", password="first")
        held, idle = (client.lock(name, 600, lock_class=Lock) for name in "ab")
        assert held.acquire()
        admin.execute_command("ACL", "SETUSER", "app", "resetpass", ">second")
        client.connection_pool.connection_kwargs["password"] = "second"
        admin.execute_command("CLIENT", "KILL", "USER", "app")
        with idle, client.lock("c", lock_class=Lock):
            assert held.reacquire() and {admin.type(name) for name in "abc"} == {b"hash"}
        held.release()
        assert not admin.keys() and "second" not in caplog.text
        close()


def test_one_pools_wrong_password_does_not_harm_another():
    with RedisServer() as server:
        admin = server.redis()
        admin.execute_command("ACL", "SETUSER", "app", "on", ">right", "~*", "&*", "+@all")
        login = {"username": "app", "password": "right"}
        clients = [redis.Redis(server.host, server.port, **login) for _ in range(2)]
        good, bad = (client.lock("job", lock_class=Lock) for client in clients)
        clients[1].connection_pool.connection_kwargs["password"] = "wrong"
        with pytest.raises(redis.ConnectionError, match="refused the user name or password"):
            bad.acquire()
        assert good.acquire()
        close()


def test_a_client_that_is_dropped_is_freed(server):
    client = redis.from_url(server.url)
    with client.lock("job", lock_class=Lock):
        pool = weakref.ref(client.connection_pool)
    del client
    wait_until(lambda: gc.collect() >= 0 and pool() is None)


def test_a_lock_that_is_dropped_is_freed_without_the_collector(admin):
    with admin.lock("job", 60, lock_class=Lock) as lock:
        # A free-threaded Python leaves every threading.local to the collector.
        freed = weakref.ref(lock if "t" in sys.abiflags else lock.local)
    del lock
    assert freed() is None


def test_a_lock_in_which_nothing_changes_is_inspected_once(admin):
    lock = admin.lock("job", 60, lock_class=Lock)
    aim = lock._aim
    for _ in range(2):
        with lock:
            assert lock._aim is aim


def test_a_lock_can_be_copied(admin):
    with admin.lock("job", lock_class=Lock) as lock:
        assert copy.copy(lock).owned()


@pytest.mark.parametrize("autospec", [None, True])
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *((name, ()) for name in ("acquire", "release", "reacquire", "locked", "owned")),
        *((name, (1,)) for name in ("extend", "do_acquire", "do_release")),
        *(("do_extend", (1, True)), ("do_reacquire", ())),
    ],
)
def test_a_mock_of_an_async_method_is_awaitable(server, method, arguments, autospec):
    async def main():
        return await getattr(lock, method)(*arguments)

    lock = redis.asyncio.from_url(server.url).lock("job", lock_class=AsyncLock)
    with mock.patch.object(AsyncLock, method, autospec=autospec, return_value="mocked"):
        assert asyncio.run(main()) == "mocked"


@pytest.mark.parametrize("methods", [("acquire", "release"), ("__aenter__", "__aexit__")])
def test_an_async_block_uses_mocks(server, admin, methods):
    async def main():
        async with redis.asyncio.from_url(server.url).lock("job", lock_class=AsyncLock):
            return admin.exists("job")

    with mock.patch.multiple(AsyncLock, **dict.fromkeys(methods, mock.DEFAULT)) as mocks:
        assert asyncio.run(main()) == 0
    assert [one.await_count for one in mocks.values()] == [1, 1]
