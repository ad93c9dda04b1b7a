import threading
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import pytest

import fastlock
from tests.kinds.tools import PATIENCE_S, fill, take_and_release
from tests.support.kinds import kinds
from tests.support.programs import in_thread
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.test_docs import ROOT, examples_in

COUNTER = "redisson_lock_token:{job}"
KINDS = kinds("plain", "fair", "write")


@pytest.fixture(params=KINDS)
def fenced(request):
    return lambda client, **options: KINDS[request.param](client, "job", fenced=True, **options)


def next_token(lock):
    return take_and_release(lock, lambda hold: hold.token)


def test_the_token_is_in_redissons_counter_and_never_below_the_clock(fenced, client, admin):
    seconds, microseconds = admin.time()
    token = next_token(fenced(client))
    assert token >= seconds * 1_000_000 + microseconds
    assert admin.get(COUNTER) == str(token).encode()
    assert admin.pttl(COUNTER) == -1
    assert admin.keys() == [COUNTER.encode()]


def test_a_counter_ahead_of_the_clock_rises_by_exactly_one(fenced, client, admin):
    admin.set(COUNTER, 8_123_456_789_012_345)
    assert [next_token(fenced(client)) for _ in range(2)] == [
        8_123_456_789_012_346,
        8_123_456_789_012_347,
    ]


def test_re_entry_and_refusal_leave_the_token_alone(fenced, client, rival, admin):
    with fenced(client) as outer, fenced(client) as inner:
        assert fenced(rival).try_lock(wait=0.02) is None
        assert inner.token == outer.token == int(admin.get(COUNTER))


def test_the_token_rises_after_a_restart_loses_the_counter(fenced, client, server):
    before = next_token(fenced(client))
    server.stop()
    server.start()
    with server.redis() as admin:
        assert not admin.exists(COUNTER)
    assert next_token(fenced(client)) > before


def test_the_token_rises_after_an_expiry_and_after_a_forced_unlock(fenced, client, rival):
    expired = fenced(client).lock(lease=0.3)
    broken = fenced(rival).lock(wait=PATIENCE_S)
    assert fenced(client).force_unlock()
    assert expired.token < broken.token < next_token(fenced(client))


def test_token_ttl_expires_the_counter_and_tokens_still_rise(fenced, client, admin):
    next_token(fenced(client, token_ttl=600))
    assert 500_000 < admin.pttl(COUNTER) <= 600_000
    before = next_token(fenced(client, token_ttl=0.02))
    wait_until(lambda: not admin.keys())
    assert next_token(fenced(client)) > before
    assert admin.pttl(COUNTER) == -1


def test_each_hand_over_gives_a_new_token(client, admin):
    lock, tokens = client.get_lock("job", fenced=True, token_ttl=600), []

    def work():
        for _ in range(100):
            take_and_release(lock, lambda hold: tokens.append(hold.token))

    with lock:
        workers = [in_thread(work) for _ in range(4)]
        wait_until(lambda: client.metrics().as_dict()["lock_wait_queue_size"] == 4)
    for worker in workers:
        worker.result(PATIENCE_S)
    assert client.metrics().as_dict()["hand_overs"] > 0
    assert len(tokens) == 400
    assert all(earlier < later for earlier, later in pairwise(tokens))
    assert admin.pttl(COUNTER) > 0


def test_an_acquire_sent_twice_is_one_hold_with_the_latest_token(fenced, server, connect, admin):
    with Proxy(server.port) as proxy:
        client = connect(proxy.url)
        next_token(fenced(client))
        fault = proxy.swallow_reply("EVALSHA")
        with fenced(client) as hold:
            assert fault.answered.is_set()
            assert hold.token == int(admin.get(COUNTER))
            assert admin.hvals("job").count(b"1") == 1
        assert admin.keys() == [COUNTER.encode()]


@pytest.mark.parametrize("value", ["a note", "1.5", "nan", str(2**53)])
def test_a_counter_that_cannot_rise_is_refused_and_left_alone(fenced, client, admin, value):
    admin.set(COUNTER, value)
    with pytest.raises(fastlock.Unavailable, match="token key"):
        fenced(client).lock(wait=5)
    assert admin.get(COUNTER) == value.encode()
    wait_until(lambda: admin.keys() == [COUNTER.encode()])


def test_a_full_server_refuses_new_holders_and_lets_the_old_one_go(fenced, client, admin):
    lock = fenced(client)
    with lock as hold:
        fill(admin)
        with lock:
            hold.extend(lease=100)
    with pytest.raises(fastlock.Unavailable, match="OOM"):
        lock.lock(wait=5)
    assert admin.keys() == [COUNTER.encode()]
    assert int(admin.get(COUNTER)) == hold.token


@pytest.mark.parametrize("stale_steps", range(3), ids=["stamp", "read", "write"])
@pytest.mark.parametrize("next_steps", range(4))
def test_the_manuals_recipe_loses_no_deposit_in_any_order(client, stale_steps, next_steps):
    """The stale holder is paused after so many statements, and wakes after so many of the next
    holder's. With 2 of each, its write lands between the other's read and write."""
    (recipe,) = [
        one for one in examples_in(ROOT / "docs/guides/payments.md") if "fenced=True" in one
    ]
    manual = {"client": client, "fastlock": fastlock}
    exec(recipe.replace('":memory:"', '":memory:", check_same_thread=False'), manual)
    database, turns = manual["db"], {}

    def execute(*statement):
        may_run, has_run = turns[threading.current_thread()]
        assert may_run.acquire(timeout=PATIENCE_S)
        cursor = database.execute(*statement)
        row = cursor.fetchone()
        has_run.release()
        return SimpleNamespace(rowcount=cursor.rowcount, fetchone=lambda: row)

    def start(cents):
        token = next_token(client.get_lock("account:7", fenced=True))
        may_run, has_run = turn = threading.Semaphore(0), threading.Semaphore(0)

        def work():
            turns[threading.current_thread()] = turn
            manual["deposit"](token, cents)

        def run(steps):
            for _ in range(steps):
                may_run.release()
                wait_until(lambda: has_run.acquire(blocking=False) or deposit.done())

        deposit = in_thread(work)
        return deposit, run

    manual["db"] = SimpleNamespace(execute=execute)
    (stale, run_stale), (later, run_later) = start(1), start(20)
    run_stale(stale_steps)
    run_later(next_steps)
    run_stale(3 - stale_steps)
    run_later(3 - next_steps)
    later.result(PATIENCE_S)
    refusal = stale.exception(PATIENCE_S)
    assert isinstance(refusal, fastlock.LockLost) == (next_steps > 0)
    with closing(database):
        assert database.execute("SELECT cents FROM accounts").fetchone() == (170 + (not refusal),)


def test_a_token_needs_fenced(client):
    with pytest.raises(ValueError, match="fenced=True"):
        client.get_lock("job", token_ttl=60)
    with client.get_lock("job") as hold:
        with pytest.raises(fastlock.FastlockError, match="fenced=True"):
            _ = hold.token
        with pytest.raises(fastlock.FastlockError, match="outer hold"):
            client.get_lock("job", fenced=True).lock()
