import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastlock
from fastlock._metrics.snapshot import Figures
from fastlock.testing import lose
from tests.support.probes import metrics_with_hold_times
from tests.support.waiting import wait_until


def recorded(samples_ns):
    return Figures.read(metrics_with_hold_times(samples_ns)).histograms["lock_hold_time"]


def assert_summarises(histogram, samples_ns):
    ordered, summary = sorted(samples_ns), histogram.summary()
    assert summary["count"] == len(ordered)
    assert summary["max"] == pytest.approx(ordered[-1] / 1e9, rel=1e-12, abs=0)
    for label, per_thousand in (("p50", 500), ("p99", 990), ("p999", 999)):
        rank = -(-len(ordered) * per_thousand // 1000)
        assert summary[label] == pytest.approx(ordered[rank - 1] / 1e9, rel=0.02, abs=0)


@given(st.lists(st.integers(0, 54).flatmap(lambda bits: st.integers(0, 2**bits)), min_size=1))
def test_percentiles_agree_with_exact_ones_at_any_scale(samples_ns):
    assert_summarises(recorded(samples_ns), samples_ns)


def test_percentiles_of_a_long_tail_agree_when_histograms_are_added():
    generator = random.Random(1)
    samples_ns = [int(generator.lognormvariate(13, 2)) for _ in range(100_000)]
    histogram = recorded(samples_ns[:30_000]) + recorded(samples_ns[30_000:])
    assert_summarises(histogram, samples_ns)
    (count,) = histogram.counts_up_to([0.001])
    assert (
        sum(ns <= 980_000 for ns in samples_ns) < count < sum(ns <= 1_020_000 for ns in samples_ns)
    )
    assert histogram.total == sum(samples_ns)


def figures(client, group=None):
    """With each histogram reduced to its count."""
    plain = json.loads(json.dumps(client.metrics().as_dict(group)))
    return {name: one["count"] if isinstance(one, dict) else one for name, one in plain.items()}


def test_an_unused_client_has_every_figure_at_zero(client):
    plain = client.metrics().as_dict()
    assert plain["lock_acquire_time"] == dict.fromkeys(["count", "p50", "p99", "p999", "max"], 0)
    assert set(figures(client).values()) == {0}


def test_acquisitions_are_counted_by_outcome_and_waiters_while_they_wait(client, rival, admin):
    admin.set("taken", 1)
    lock, interrupt = client.get_lock("job"), fastlock.Interrupt()
    with rival.get_lock("job"), ThreadPoolExecutor(3) as pool:
        assert lock.try_lock() is lock.try_lock(wait=0.1) is None
        for _ in range(3):
            pool.submit(lock.lock, wait=60, interrupt=interrupt)
        wait_until(lambda: figures(client)["lock_wait_queue_size"] == 3)
        interrupt.set()
    with pytest.raises(fastlock.NameInUse):
        client.get_lock("taken").lock()
    with lock:
        assert figures(client)["locks_held"] == 1
    expected = {
        "lock_acquire_time": 7,
        "lock_acquire_time_acquired": 1,
        "lock_acquire_time_busy": 2,
        "lock_acquire_time_cancelled": 3,
        "lock_acquire_time_failed": 1,
        "lock_hold_time": 1,
        "lock_timeouts": 1,
        "lock_wait_queue_size": 0,
        "locks_held": 0,
    }
    assert {name: figures(client)[name] for name in expected} == expected
    assert 0.1 <= rival.metrics().as_dict()["lock_hold_time"]["max"] < 100


def test_losses_are_counted_by_cause(server, connect, admin):
    client = connect(server.url, watchdog_lease=2)
    expiring = client.get_lock("expiring").lock(lease=1)
    lose(client.get_lock("gone").lock())
    renewed = client.get_lock("renewed").lock()
    client.get_lock("closed").lock(lease=100)
    wait_until(lambda: not expiring.held and figures(client)["renewal_lag"])
    admin.client_kill_filter(_type="normal", skipme=True)
    wait_until(lambda: figures(client)["reconnections"])
    server.stop()
    wait_until(lambda: not renewed.held)
    client.close()
    now = figures(client)
    losses = [now[f"lock_losses_{cause}"] for cause in ("gone", "unrenewed", "closed")]
    assert (now["lock_lease_expirations"], losses, now["locks_held"]) == (1, [1, 1, 1], 0)
    assert now["renewals"] == now["renewal_lag"]


def test_a_name_belongs_to_the_group_that_it_begins_with(server, connect):
    client = connect(server.url, prefix="app:", metric_groups=["order", "seckill"])
    client.try_lock_many(["order", "order:1", "orders", "seckill:a:b", "user:1", "x"], lease=100)
    held = [figures(client, group)["locks_held"] for group in ("order", "seckill", "other", None)]
    assert held == [2, 1, 3, 6]
    assert client.metrics().as_dict()["batch_size"]["max"] == 6
    with pytest.raises(ValueError, match="not one of the metric groups"):
        client.metrics().as_dict("user")
