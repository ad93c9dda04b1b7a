"""A fixed lease is re-entered only while its owner still refers to it."""

import asyncio
import contextlib
import gc
import inspect
from contextlib import ExitStack

import pytest

import fastlock
from fastlock import FastlockError, NotOwner
from fastlock.testing import RedisServer
from tests.support.kinds import kinds
from tests.support.programs import in_thread
from tests.support.waiting import wait_until

KINDS = kinds("plain", "fenced", "fair", "write", "multi", "striped")


@pytest.fixture(autouse=True)
def _no_collector():
    """A lease is left behind at once, not at the next collection."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(params=[fastlock, fastlock.asyncio], ids=["blocking", "asyncio"])
def interface(request):
    return request.param


@pytest.fixture(params=[*KINDS, "redlock", "redlock in a multi-lock"])
def new_lock(request, interface, server):
    with ExitStack() as stack:
        client = interface.Client(server.url)
        if request.param in KINDS:
            yield lambda: KINDS[request.param](client, "name")
            return
        others = [interface.Client(stack.enter_context(RedisServer()).url) for _ in range(2)]

        def new_redlock():
            lock = interface.RedLock("name", [client, *others])
            return lock if request.param == "redlock" else client.get_multi_lock(lock, "other")

        yield new_redlock


async def done(result):
    return await result if inspect.isawaitable(result) else result


def test_it_is_busy_for_the_next_request_though_unlock_frees_it(new_lock):
    async def main():
        won = [bool(await done(new_lock().try_lock(lease=60))) for _ in range(3)]
        assert won == [True, False, False]
        assert await done(new_lock().try_lock(wait=0.02)) is None
        await done(new_lock().unlock())
        assert await done(new_lock().try_lock(wait=10))

    asyncio.run(main())


@pytest.mark.parametrize("kept", ["hold", "lock"])
def test_it_is_reentered_while_referenced(new_lock, kept):
    async def main():
        references = {"lock": new_lock()}
        references["hold"] = await done(references["lock"].try_lock(lease=60))
        references = {kept: references[kept]}
        for _ in range(3):
            assert await done(new_lock().try_lock(lease=60))
        assert await done(new_lock().hold_count()) == 4
        references.clear()
        assert await done(new_lock().try_lock(lease=60)) is None

    asyncio.run(main())


def test_it_is_reentered_inside_its_block(server, client):
    with client.get_lock("name").lock(lease=60):
        assert client.get_lock("name").try_lock(lease=60)
    assert client.get_lock("name").try_lock() is None

    async def main():
        async with fastlock.asyncio.Client(server.url) as awaited:
            async with awaited.get_lock("other").lock(lease=60):
                assert await awaited.get_lock("other").try_lock(lease=60)
            assert await awaited.get_lock("other").try_lock() is None

    asyncio.run(main())


def test_one_renewed_level_keeps_it_reentrant(client):
    client.get_lock("name").lock()
    assert all(bool(client.get_lock("name").try_lock(lease=60)) for _ in range(3))


def test_a_member_defers_to_its_whole(client):
    member = client.get_lock("name")
    hold = client.get_multi_lock(member, "other").lock(lease=60)
    member.try_lock().unlock()
    del hold
    assert member.try_lock() is None


def test_many_at_once(client):
    holds = client.try_lock_many(["a", "b", "a"], lease=60)
    assert all(holds)
    kept = holds[1]
    del holds
    assert [bool(hold) for hold in client.try_lock_many(["a", "b"], lease=60)] == [False, True]
    assert kept.held


def test_the_other_side_of_a_read_write_lock(client):
    sides = client.get_read_write_lock
    hold = sides("written").write.lock(lease=60)
    sides("written").read.try_lock().unlock()
    del hold
    assert sides("written").read.try_lock() is None

    hold = sides("read").read.lock(lease=60)
    with pytest.raises(FastlockError, match="own read lock"):
        sides("read").write.try_lock()
    del hold
    assert sides("read").write.try_lock() is None


def test_a_scope_is_a_new_owner_and_nests(client):
    lock = client.get_lock("name")
    with fastlock.scope():
        assert lock.try_lock(lease=60)
        with fastlock.scope():
            assert lock.try_lock() is None
            with pytest.raises(NotOwner):
                lock.unlock()
        assert lock.try_lock(lease=60)
        assert lock.hold_count() == 2
    assert lock.try_lock() is None
    with fastlock.scope():
        assert lock.try_lock() is None


def test_a_scope_belongs_to_its_task_alone(server):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            lock = client.get_lock("name")

            async def child():
                return await lock.try_lock()

            with fastlock.scope():
                async with lock, lock:
                    assert await asyncio.create_task(child()) is None
                    with fastlock.scope():
                        assert await lock.try_lock() is None

    asyncio.run(main())


def test_scopes_may_end_on_another_thread_and_in_any_order(client):
    lock, outer, inner = client.get_lock("name"), fastlock.scope(), fastlock.scope()
    with lock:
        outer.__enter__()
        inner.__enter__()
        client.get_lock("inner").lock()
        in_thread(outer.__exit__, None, None, None).result()
        assert client.get_lock("inner").is_owned()
        assert not lock.is_owned()
        in_thread(inner.__exit__, None, None, None).result()
        assert lock.is_owned()


def test_renewal_ends_with_the_scope_unless_the_hold_is_kept(server, connect, admin):
    client = connect(server.url, watchdog_lease=0.9)
    with fastlock.scope():
        kept = client.get_lock("kept").lock()
        client.get_lock("forgotten").lock()
    wait_until(lambda: not admin.exists("forgotten"))
    assert kept.held


def test_a_scope_is_no_decorator_and_is_open_once():
    with pytest.raises(TypeError):
        fastlock.scope(print)
    with pytest.raises(TypeError):
        fastlock.scope()(print)
    with (scope := fastlock.scope()), pytest.raises(RuntimeError, match="already open"), scope:
        pass


@pytest.mark.parametrize("busy", [True, False])
def test_a_caught_error_of_a_composite_lock_keeps_nothing_referenced(busy, client, admin):
    admin.set("theirs", "data", ex=60 if busy else None)

    def request():
        marker = client.get_lock("once")
        won = bool(marker.try_lock(lease=60))
        with contextlib.suppress(fastlock.LockTimeout, fastlock.NameInUse):
            client.get_multi_lock("free", "theirs").lock(wait=0.02)
            pytest.fail("the multi-lock was taken")
        return won

    gc.disable()
    try:
        assert [request(), request(), request()] == [True, False, False]
    finally:
        gc.enable()


def test_a_block_that_an_ended_owner_never_left_is_not_renewed(server, admin, connect):
    lock = connect(server.url, watchdog_lease=0.6).get_lock("job")
    gc.disable()
    try:
        in_thread(lambda: bool(contextlib.ExitStack().enter_context(lock.lock()))).result(30)
        wait_until(lambda: not admin.exists("job"))
    finally:
        gc.enable()
