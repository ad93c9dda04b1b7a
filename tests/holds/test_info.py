"""Labels, and `lock.info()`."""

import os
import socket
import time

import pytest

import fastlock
from tests.faults.tools import calls_of, start_waiter
from tests.support.acl import url_for_user
from tests.support.hot_name import await_no_keys
from tests.support.observing import figure, wait_for_renewals, wait_for_waiters
from tests.support.programs import in_thread, program
from tests.support.waiting import wait_until


def test_it_names_the_holder_and_counts_the_waiters(client, rival, admin):
    lock, began_s = client.get_lock("job"), time.time()
    with lock.lock(label="nightly 备份\n--") as hold, lock.lock(label="inner"):
        waiter = start_waiter(rival, rival.get_lock("job"))
        info = wait_until(lambda: (info := rival.get_lock("job").info()).waiters == 1 and info)
        (holder,) = info.holders
        assert (info.kind, holder.count, holder.label) == ("plain", 2, "nightly 备份\n--")
        assert (holder.host, holder.pid) == (socket.gethostname(), os.getpid())
        assert holder.owner.encode() in admin.hkeys("job")
        assert began_s - 0.002 < holder.since < time.time()
        assert hold.remaining < info.remaining <= 30
    waiter.result(30).unlock()
    assert lock.info() is None
    await_no_keys(admin)


def test_a_label_is_there_however_the_lock_was_won(client, rival, admin):
    lock = client.get_lock("job")
    for holder in (lock, rival.get_lock("job")):  # By a hand-over, and by an offer.
        with holder:
            waiter = in_thread(lock.lock, label="next")
            wait_for_waiters(client)
        with waiter.result(30):
            assert lock.info().holders[0].label == "next"
    assert client.exclusive("job", label="cron")(lock.info)().holders[0].label == "cron"
    await_no_keys(admin)


def test_a_short_hold_with_no_label_writes_nothing_more(server, client, admin):
    lock = client.get_lock("job")
    with lock:
        assert admin.keys() == [b"job"]
        for _ in range(3):
            (holder,) = lock.info().holders
            assert (holder.pid, holder.label, holder.since) == (os.getpid(), None, None)
    assert calls_of(server, "client|list") <= 1


def test_an_old_hold_has_its_since_and_so_do_only_a_thousand(server, connect, admin):
    client, began_s = connect(server.url, watchdog_lease=4.5), time.time()
    holds = client.try_lock_many([f"job:{number}" for number in range(1100)])
    won_s = time.time()
    wait_until(lambda: admin.dbsize() >= 2100, 30)
    wait_for_renewals(client, 1100)
    notes = admin.keys("fastlock_note:*")
    assert len(notes) == 1000
    name = notes[0].decode().partition("{")[2].partition("}")[0]
    assert began_s - 0.002 < client.get_lock(name).info().holders[0].since < won_s + 1
    client.unlock_many(holds)
    await_no_keys(admin)


def test_a_label_outlives_its_process_for_as_long_as_the_lock(server, client):
    source = """
        import os, fastlock
        fastlock.Client(watchdog_lease=0.1).get_lock("job").lock(lease=600, label="crashed")
        print(os.getpid(), flush=True)
        os._exit(0)
    """
    with program(source, url=server.url) as process:
        pid = int(process.stdout.readline())
    with server.redis() as admin:
        (note,) = wait_until(lambda: admin.keys("fastlock_note:*"))
        assert admin.ttl(note) > 500
    (holder,) = client.get_lock("job").info().holders
    assert (holder.pid, holder.label) == (pid, "crashed")


def test_a_lock_works_though_its_label_cannot_be_written(server, connect):
    lock = connect(url_for_user(server, "~job &* +@all")).get_lock("job")
    with lock.lock(label="hidden") as hold:
        assert lock.info().holders[0].label is None
        assert hold.held and figure(lock._target.client, "reconnections") == 0


def test_it_leaves_out_dead_readers(client, rival):
    lock = client.get_read_write_lock("job")
    with lock.read.lock(label="lives"):
        dead = rival.get_read_write_lock("job").read.lock(lease=0.05)
        assert dead.wait_lost(30)
        wait_until(lambda: [holder.label for holder in lock.write.info().holders] == ["lives"])
        assert lock.write.info().kind == "read"


def test_other_keys_are_unknown_holders_or_in_use(client, admin):
    assert admin.lock("theirs", timeout=100).acquire()
    info = client.get_lock("theirs").info()
    assert (info.kind, info.holders) == ("unknown", ()) and 90 < info.remaining <= 100
    admin.hset("user", "name", "x")
    with pytest.raises(fastlock.NameInUse):
        client.get_lock("user").info()


@pytest.mark.parametrize(("label", "error"), [("é" * 129, ValueError), (b"x", TypeError)])
def test_a_bad_label_is_refused_at_once(client, label, error):
    with pytest.raises(error, match="label"):
        client.get_lock("job").try_lock(label=label)
    with pytest.raises(error, match="label"):
        client.exclusive("job", label=label)
