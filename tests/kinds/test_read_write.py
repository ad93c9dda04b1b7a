import threading
import time

import pytest

import fastlock
from tests.kinds.tools import PATIENCE_S, fill, is_free, take_and_release
from tests.support.programs import in_thread, program
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

CLAIM = "fastlock_write_claim:{doc}"
READER = """
import sys, fastlock
with fastlock.Client(sys.argv[1], watchdog_lease=1).get_read_write_lock("doc").read:
    print("reading", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def ours(client):
    return client.get_read_write_lock("doc")


@pytest.fixture
def theirs(rival):
    return rival.get_read_write_lock("doc")


def timeout_keys(admin):
    return admin.keys("{doc}:*:rwlock_timeout:1")


def test_readers_share_and_keep_a_writer_out_until_the_last_leaves(ours, theirs, admin):
    with ours.read:
        with theirs.read:
            assert admin.hget("doc", "mode") == b"read"
            assert len(timeout_keys(admin)) == 2
            assert (ours.read.is_locked(), ours.write.is_locked()) == (True, False)
        assert not is_free(theirs.write)
    assert admin.keys() == []


def test_a_writer_keeps_everyone_out(ours, theirs, admin):
    with ours.write:
        assert admin.hget("doc", "mode") == b"write"
        assert (ours.read.is_locked(), ours.write.is_locked()) == (False, True)
        assert not any(map(is_free, [ours.read, ours.write, theirs.read, theirs.write]))
    assert admin.keys() == []


def test_a_downgrade_lets_readers_in_and_no_writer(ours, theirs, admin):
    with ours.write.lock(lease=600):
        reading = ours.read.lock(lease=60)
        waiter = in_thread(take_and_release, theirs.read)
        wait_until(admin.pubsub_channels)
    assert waiter.result(PATIENCE_S)
    assert not is_free(theirs.write)
    assert reading.remaining * 1000 < admin.pttl("doc") + 100 < 61_000
    reading.unlock()
    assert admin.keys() == []


def test_a_writer_that_stops_reading_still_writes(ours, theirs, admin):
    with ours.write.lock(lease=600):
        take_and_release(ours.read)
        assert admin.pttl("doc") > 500_000
        assert not is_free(theirs.read)


def test_an_upgrade_raises_and_keeps_the_read_lock(ours, client, admin):
    with ours.read as hold:
        for lock in (ours.write, client.get_multi_lock("other", ours.write)):
            with pytest.raises(fastlock.FastlockError, match="own read lock"):
                lock.lock(wait=5)
        assert hold.held
        wait_until(lambda: not admin.exists(CLAIM, "other"))


def test_a_writer_that_also_reads_can_re_enter(ours):
    with ours.write, ours.read, ours.write:
        assert (ours.write.hold_count(), ours.read.hold_count()) == (2, 1)


def test_a_waiting_writer_stops_new_readers_but_not_re_entry(ours, theirs, admin):
    with ours.read:
        writer = in_thread(take_and_release, theirs.write)
        wait_until(lambda: admin.exists(CLAIM))
        assert not is_free(ours.read)
        with ours.read.try_lock():
            assert ours.read.hold_count() == 2
    assert writer.result(PATIENCE_S)
    assert admin.keys() == []


def test_a_writer_that_gives_up_lets_readers_in_at_once(ours, theirs, admin):
    with ours.read:
        assert theirs.write.try_lock(wait=0.1) is None
        assert is_free(ours.read)
        interrupt = fastlock.Interrupt()
        writer = in_thread(theirs.write.lock, interrupt=interrupt)
        wait_until(lambda: admin.exists(CLAIM))
        assert 0 < admin.pttl(CLAIM) <= 2500  # What a killed writer would cost.
        interrupt.set()
        assert isinstance(writer.exception(PATIENCE_S), fastlock.Interrupted)
        theirs.write.is_locked()  # Follows the withdrawal on the same connection.
        assert is_free(ours.read)


def test_an_unbroken_stream_of_readers_does_not_starve_a_writer(client, theirs):
    read = client.get_read_write_lock("doc", reentrant=False).read
    flowing, written = threading.Event(), threading.Event()

    def relay():
        """Each reader leaves only once the next has got in, or has been refused."""
        hold = read.lock()
        while not written.is_set():
            following = read.try_lock()
            hold.unlock()
            flowing.set()
            hold = following or read.lock()
        hold.unlock()

    readers = in_thread(relay)
    assert flowing.wait(PATIENCE_S)
    take_and_release(theirs.write, lambda _: written.set(), wait=20)
    readers.result(PATIENCE_S)


def test_a_dead_readers_hold_expires_while_another_renews(server, connect, theirs, admin):
    with connect(server.url, watchdog_lease=2).get_read_write_lock("doc").read as hold:
        with program(READER, server.url) as process:
            assert process.stdout.readline() == "reading\n"
        renewed_after = time.monotonic() + hold.remaining
        wait_until(lambda: len(timeout_keys(admin)) == 1 and time.monotonic() > renewed_after)
        assert not is_free(theirs.write)
    assert admin.keys() == []


def test_the_lock_lasts_as_long_as_its_longest_reader(ours, theirs, admin):
    long = ours.read.lock(lease=600)
    take_and_release(theirs.read)
    short = theirs.read.lock(lease=60)
    short.extend(lease=1)
    assert admin.pttl("doc") > 500_000
    long.unlock()
    assert short.remaining * 1000 < admin.pttl("doc") + 100 < 61_000


def test_a_check_restores_an_expiry_that_a_java_renewal_lowered(ours, admin):
    with ours.read.lock(lease=600):
        admin.pexpire("doc", 30_000)
        assert ours.read.is_owned()
        assert admin.pttl("doc") > 500_000


def test_a_reader_whose_timeout_key_is_gone_is_told(ours, theirs, admin):
    hold = ours.read.lock()
    admin.delete(*timeout_keys(admin))
    with pytest.raises(fastlock.LockLost):
        hold.extend(lease=60)
    assert timeout_keys(admin) == []


def test_each_side_breaks_only_its_own_mode(ours, theirs):
    for held, other, breaker in [
        (ours.read, theirs.write, theirs.read),
        (ours.write, theirs.read, theirs.write),
    ]:
        held.lock()
        assert not other.force_unlock()
        assert held.is_owned()
        assert breaker.force_unlock()
        assert not held.is_owned()


@pytest.mark.parametrize("side", ["read", "write"])
def test_requests_sent_twice_count_once(server, connect, admin, side):
    with Proxy(server.port) as proxy:
        lock = getattr(connect(proxy.url).get_read_write_lock("doc"), side)
        take_and_release(lock)
        faults = [proxy.swallow_reply(f"{side}_{verb}") for verb in ("acquire", "release")]
        with lock:
            assert sorted(admin.hvals("doc")) == [b"1", side.encode()]
        assert all(fault.answered.is_set() for fault in faults)
        assert admin.keys() == []


def test_a_full_server_lets_holders_downgrade_renew_and_leave(ours, theirs, admin):
    with ours.write:
        reading = ours.read.lock()
        fill(admin)
    with reading, ours.read:
        reading.extend(lease=100)
        with pytest.raises(fastlock.Unavailable, match="OOM"):
            theirs.read.try_lock()
    assert admin.keys() == []


def test_writers_never_overlap_each_other_or_a_reader(ours, theirs):
    inside = []

    def work(lock, role):
        for _ in range(60):
            with lock.lock(wait=PATIENCE_S):
                inside.append(role)
                time.sleep(0.0005)
                seen = inside.copy()
                inside.remove(role)
            assert seen == ["write"] or "write" not in seen

    sides = [(pair, role) for pair in (ours, theirs) for role in ("read", "read", "write")]
    for worker in [in_thread(work, getattr(pair, role), role) for pair, role in sides]:
        worker.result(PATIENCE_S)


def test_a_write_lease_ends_though_its_owner_goes_on_reading(ours, rival):
    ours.write.lock(lease=0.5)
    with ours.read:
        assert rival.get_read_write_lock("doc").read.try_lock(wait=PATIENCE_S)
