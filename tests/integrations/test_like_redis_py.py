"""What a user of redis-py's Lock can rely on. Each test runs against that lock and against ours."""

import asyncio
import inspect
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import redis
import redis.asyncio
import redis.asyncio.lock
import redis.lock
from redis.exceptions import LockError, LockNotOwnedError

import fastlock
from tests.support.actors import TaskActor, ThreadActor
from tests.support.programs import in_thread
from tests.support.waiting import wait_until

CLASSES = {
    "redis-py": redis.lock.Lock,
    "fastlock": fastlock.compat.Lock,
    "redis-py-asyncio": redis.asyncio.lock.Lock,
    "fastlock-asyncio": fastlock.compat.AsyncLock,
}


@pytest.fixture(params=CLASSES)
def user(request, server):
    """Calls in one thread or task. `elsewhere` is another, with a redis-py client of its own."""
    is_async = request.param.endswith("asyncio")

    def new_user():
        actor = TaskActor() if is_async else ThreadActor()
        stack.callback(actor.end)
        client = (redis.asyncio if is_async else redis).from_url(server.url)
        stack.callback(actor.do, client.aclose if is_async else client.close)

        def lock(name="job", **options):
            if not options.keys() <= inspect.signature(client.lock).parameters.keys():
                pytest.skip("this version of redis-py lacks an argument")
            return actor.do(client.lock, name, lock_class=CLASSES[request.param], **options)

        return SimpleNamespace(lock=lock, do=actor.do, start=actor.start, within=actor.within)

    with ExitStack() as stack:
        first = new_user()
        first.elsewhere, first.is_async = new_user(), is_async
        yield first


def test_acquire_and_release(user, admin):
    lock = user.lock(timeout=10)
    assert (user.do(lock.locked), user.do(lock.owned)) == (False, False)
    assert user.do(lock.acquire) is True
    assert (user.do(lock.locked), user.do(lock.owned)) == (True, True)
    assert 5000 < admin.pttl("job") <= 10_000
    assert user.do(lambda: lock.local.token)
    assert user.do(lock.release) is None
    assert (user.do(lock.locked), user.do(lock.owned)) == (False, False)
    assert user.do(lambda: lock.local.token) is None and not admin.exists("job")


def test_its_arguments_are_its_attributes(user):
    given = {"timeout": 5, "sleep": 0.2, "blocking": False, "blocking_timeout": 3}
    lock = user.lock(**given, thread_local=False)
    assert {name: getattr(lock, name) for name in given} == given
    assert (lock.name, lock.thread_local) == ("job", False)
    assert isinstance(lock, redis.asyncio.lock.Lock if user.is_async else redis.lock.Lock)


@pytest.mark.parametrize(("name", "key"), [("заказ:1".encode(), "заказ:1"), (7, "7")])
def test_a_name_may_be_bytes_or_a_number(user, admin, name, key):
    assert user.do(user.lock(name, timeout=10).acquire) and admin.exists(key)


@pytest.mark.parametrize("timeout", [None, 10])
def test_nobody_enters_twice(user, timeout):
    lock, other = user.lock(timeout=timeout), user.lock(timeout=timeout)
    assert user.do(lock.acquire)
    assert user.do(lock.acquire, blocking=False) is False
    assert user.do(other.acquire, blocking=False) is False
    assert (user.do(other.locked), user.do(other.owned), user.do(lock.owned)) == (True, False, True)
    user.do(lock.release)
    assert user.do(other.acquire, blocking=False)


@pytest.mark.parametrize(
    ("of_lock", "of_call"),
    [
        ({"blocking": False}, {}),
        ({"blocking_timeout": 0.05, "sleep": 0.01}, {}),
        ({"blocking_timeout": 600}, {"blocking_timeout": 0}),
        ({}, {"blocking_timeout": -1}),
        ({"blocking_timeout": 600}, {"blocking": False}),
    ],
)
def test_a_wait_ends(user, of_lock, of_call):
    assert user.elsewhere.do(user.elsewhere.lock(timeout=600).acquire)
    assert user.do(user.lock(**of_lock).acquire, **of_call) is False


def test_a_waiter_gets_it_after_the_release(user):
    first, second = user.lock(timeout=600), user.elsewhere.lock(blocking=False, sleep=0.01)
    assert user.do(first.acquire)
    waiting = user.elsewhere.start(second.acquire, blocking=True)
    assert user.do(first.owned) and not waiting.done()
    user.do(first.release)
    assert waiting.result(30) is True


def test_a_block_holds_it_and_gives_the_lock(user, admin):
    lock = user.lock(timeout=10)
    assert user.within(lambda: lock, lambda got: (got, admin.exists("job"))).result(30) == (lock, 1)
    with pytest.raises(ZeroDivisionError):
        user.within(lambda: lock, lambda _: 1 / 0).result(30)
    assert not admin.exists("job")


def test_a_block_is_not_entered_when_busy(user):
    busy = user.lock(blocking=False)
    assert user.do(user.lock(timeout=600).acquire)
    with pytest.raises(LockError) as failure:
        user.within(lambda: busy, pytest.fail).result(30)
    assert type(failure.value) is LockError


def test_what_was_not_acquired_cannot_be_changed(user):
    lock = user.lock(timeout=10)
    for _ in range(2):
        for call in (lock.release, lock.reacquire, lambda: lock.extend(1)):
            with pytest.raises(LockError) as failure:
                user.do(call)
            assert type(failure.value) is LockError
        assert user.do(lock.acquire)
        user.do(lock.release)


@pytest.mark.parametrize("method", ["release", "reacquire", "extend", "shorten"])
@pytest.mark.parametrize("cause", ["expired", "taken"])
def test_a_lost_lock_is_not_owned(user, admin, method, cause):
    lock, successor = user.lock(timeout=0.2 if cause == "expired" else 60), user.lock(timeout=600)
    assert user.do(lock.acquire)
    if cause == "taken":
        admin.delete("job")
        assert not user.do(lock.owned)
    assert user.do(successor.acquire)
    calls = {"extend": lambda: lock.extend(1), "shorten": lambda: lock.extend(1, replace_ttl=True)}
    with pytest.raises(LockNotOwnedError):
        user.do(calls.get(method) or getattr(lock, method))
    assert user.do(successor.owned) and admin.pttl("job") > 500_000


@pytest.mark.parametrize("raises", [True, False])
def test_a_block_that_lost_it_raises_as_asked(user, admin, raises):
    lock = user.lock(timeout=60, raise_on_release_error=raises)
    ending = user.within(lambda: lock, lambda _: admin.delete("job"))
    assert isinstance(ending.exception(30), LockNotOwnedError if raises else type(None))
    ending = user.within(lambda: lock, lambda _: lock.release())
    assert isinstance(ending.exception(30), LockError if raises else type(None))


def test_extend_adds_or_replaces_and_reacquire_resets(user, admin):
    lock = user.lock(timeout=100)
    assert user.do(lock.acquire)
    for call, left_s in (
        (lambda: lock.extend(100), 200),
        (lambda: lock.extend(300, replace_ttl=True), 300),
        (lock.reacquire, 100),
        (lambda: lock.extend(30, replace_ttl=True), 30),
        (lock.reacquire, 100),
    ):
        assert user.do(call) is True
        assert left_s - 15 < admin.pttl("job") / 1000 < left_s + 5
        assert user.do(lock.owned)
    user.do(lock.release)
    assert not admin.exists("job")


def test_a_shortened_lock_ends_in_time(user, admin):
    lock = user.lock(timeout=600)
    assert user.do(lock.acquire) and user.do(lock.extend, 0.5, replace_ttl=True)
    wait_until(lambda: not admin.exists("job"))
    assert not user.do(lock.owned)


def test_without_a_timeout_there_is_nothing_to_extend(user):
    lock = user.lock()
    assert user.do(lock.acquire)
    for call in (lock.reacquire, lambda: lock.extend(1)):
        with pytest.raises(LockError, match="no timeout"):
            user.do(call)


def test_another_thread_releases_only_if_it_is_not_thread_local(user, admin):
    lock = user.lock(timeout=60)
    assert user.do(lock.acquire)
    with pytest.raises((LockError, AttributeError)):  # The latter is redis-py's own.
        user.elsewhere.do(lock.release)
    user.do(lock.release)

    lock = user.elsewhere.lock(timeout=60, thread_local=False)
    assert (user.elsewhere if user.is_async else user).do(lock.acquire)
    user.elsewhere.do(lock.release)
    assert not admin.exists("job")


@pytest.mark.parametrize("timeout", [None, 600])
def test_it_excludes_redis_pys_own_both_ways(user, admin, timeout):
    theirs, lock = admin.lock("job", timeout=timeout), user.lock(timeout=timeout, sleep=0.01)
    assert theirs.acquire()
    assert user.do(lock.locked) and not user.do(lock.acquire, blocking_timeout=0.03)
    waiting = user.start(lock.acquire)
    theirs.release()
    assert waiting.result(30) and not theirs.acquire(blocking=False)


def test_an_outage_is_a_connection_error(user, server):
    lock = user.lock(timeout=60)
    server.stop()
    with pytest.raises(redis.ConnectionError):
        user.do(lock.acquire)


def test_callers_that_share_it_can_change_it_at_once(user, admin):
    lock = user.lock(timeout=100, thread_local=False)

    def at_once(*calls):
        async def gathered():
            return await asyncio.gather(*(call() for call in calls))

        if user.is_async:
            return user.do(gathered)
        return [future.result(30) for future in [in_thread(call) for call in calls]]

    assert user.do(lock.acquire)
    assert all(at_once(*[lambda: lock.extend(100)] * 3)) and admin.pttl("job") > 350_000
    assert all(at_once(lock.reacquire, lock.owned, lambda: lock.extend(50, True), lock.owned))
    assert 30_000 < admin.pttl("job") <= 100_000
    user.do(lock.release)
    assert not admin.exists("job")
