"""No kind of lock harms a key that is not its own."""

import pytest

import fastlock
from tests.support.kinds import kinds

KINDS = kinds("fenced", "fair", "read", "write")
VALUES = [
    ("SET", "data", "text"),
    ("RPUSH", "data", "item"),
    ("HSET", "data", "owner", "1"),
    ("HSET", "data", "mode", "read"),
    ("HSET", "data", "mode", "read", "pages", "12"),
    ("HSET", "data", "mode", "write", "path", "/etc"),
]


@pytest.mark.parametrize("kind", KINDS)
def test_other_data_is_busy_with_an_expiry_and_an_error_without(kind, client, admin):
    lock = KINDS[kind](client, "data")
    for command in VALUES:
        admin.delete("data")
        admin.execute_command(*command)
        before = admin.dump("data")
        with pytest.raises(fastlock.NameInUse):
            lock.lock(wait=5)
        assert admin.ttl("data") == -1
        admin.expire("data", 600)
        assert lock.try_lock(wait=0.01, lease=6000) is None, command
        with pytest.raises(fastlock.NameInUse):
            lock.force_unlock()
        assert (admin.keys(), admin.dump("data")) == ([b"data"], before)
        assert 500 < admin.ttl("data") <= 600


@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_hold_leaves_what_took_its_place(kind, client, admin):
    for command in VALUES:
        admin.delete("data")
        hold = KINDS[kind](client, "data").lock()
        admin.delete("data")
        admin.execute_command(*command)
        before = admin.dump("data")
        with pytest.raises(fastlock.LockLost):
            hold.unlock()
        assert (admin.dump("data"), admin.ttl("data")) == (before, -1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_plain_lock_and_any_other_kind_exclude_each_other(kind, client, rival):
    plain, other = client.get_lock("data"), KINDS[kind](rival, "data")
    for held, refused in [(plain, other), (other, plain)]:
        with held:
            assert refused.try_lock() is None
