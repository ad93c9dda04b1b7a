"""No mistake in Python code crashes the process."""

import copy
import itertools
from contextlib import suppress

import pytest

import fastlock
from fastlock import _core
from tests.support.programs import program, run_program

INTERFACES = (fastlock, fastlock.asyncio)


def all_classes(base=object):
    found = set(type.__subclasses__(base))
    return found.union(*map(all_classes, found))


def misuse(instance, arguments):
    """Use every attribute, and then whatever that returns as a call's result would be."""
    for name in dir(instance):
        if name in ("__class__", "__init_subclass__", "__new__"):
            continue
        for given in arguments:
            print(type(instance).__name__, name, len(given))
            with suppress(Exception):
                result = getattr(instance, name)(*given)
                if isinstance(result, _core.Operation):
                    result.send(None)
    for use in (repr, bool, copy.copy, _core.run_blocking, fastlock.Client().get_multi_lock):
        with suppress(Exception):
            use(instance)
    with suppress(Exception):
        fastlock.Client().unlock_many([instance])


def misuse_every_class():
    arguments = [(), (None,), ("name",), (["name"],), ("name", 2), (None, None, None)]
    exported = [getattr(module, name) for module in INTERFACES for name in module.__all__]
    classes = [
        one
        for one in all_classes()
        if str(one.__module__).startswith(_core.__name__) or one in exported
    ]
    made = set()
    for cls in classes:
        variants = [cls]
        with suppress(TypeError, AttributeError):  # It is final, or an enum.
            variants.append(type(cls.__name__, (cls,), {"__init__": lambda self: None}))
        for variant in variants:
            try:
                instance = variant.__new__(variant)
            except Exception:
                continue
            made.add(cls)
            misuse(instance, arguments)
    assert made >= {fastlock.Hold, fastlock.asyncio.RedLock, fastlock.Client, _core.Acquisition}


def test_every_attribute_of_every_uninitialised_class(server):
    source = "from tests.lock.test_mistakes import misuse_every_class; misuse_every_class()"
    with program(source, url=server.url) as process:
        output, errors = process.communicate(timeout=90)
    assert process.returncode == 0, output[-200:] + errors[-2000:]


def test_a_subclass_that_skips_init_is_told():
    class Lock(fastlock.RedLock):
        def __init__(self):
            pass

    with pytest.raises(TypeError, match="__init__"):
        Lock().try_lock()


def test_init_cannot_be_called_twice(server, client):
    lock = fastlock.RedLock("name", [client])
    with lock:
        with pytest.raises(TypeError, match="already initialised"):
            lock.__init__("other", [client])
        with pytest.raises(TypeError, match="already initialised"):
            client.__init__(server.url, prefix="other")
        assert client.get_lock("name").is_locked()


@pytest.mark.parametrize("lease", [None, 600])
def test_freeing_200_000_reentries_after_close(server, lease):
    run_program(
        f"""
        import gc, weakref, fastlock
        client = fastlock.Client(timeout=30)
        first = client.get_lock("name").lock(lease={lease})
        for _ in range(200):
            assert all(client.try_lock_many(["name"] * 1000, lease={lease}))
        client.close()
        first = weakref.ref(first)
        del client
        from tests.support.waiting import wait_until
        wait_until(lambda: (gc.collect(), first() is None)[1], 60)
        """,
        server.url,
    )


def test_bulk_calls_past_their_limits_send_nothing(client, admin):
    hold = client.get_lock("held").lock()
    with pytest.raises(ValueError, match="1,000,000 names"):
        client.try_lock_many(map(str, itertools.count()))
    with pytest.raises(ValueError, match="128 MiB"):
        client.try_lock_many(itertools.repeat("x" * 4096))
    with pytest.raises(ValueError, match="1,000,000 holds"):
        client.unlock_many(itertools.repeat(hold))
    with pytest.raises(ValueError, match="10,000 members"):
        client.get_multi_lock(*map(str, range(10_001)))
    with pytest.raises(ValueError, match="100 clients"):
        fastlock.RedLock("name", itertools.repeat(client))
    assert admin.keys() == [b"held"]
