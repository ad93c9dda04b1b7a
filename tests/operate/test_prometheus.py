import os
import re
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from celery import Celery
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from fastlock.prometheus import Collector
from tests.operate.command import ROOT, SETTINGS, celery_worker, environment, web_server
from tests.support.tools import require
from tests.support.waiting import wait_until

RULES = ROOT / "examples/alerts.yml"
ACQUIRED = ("lock_acquire_time_seconds_count", "order", "acquired")
HELD = ("locks_held", "order")


def samples_in(text):
    """By the name, less "fastlock_", and the values of the labels in the order of their names."""
    return {
        (one.name.removeprefix("fastlock_"), *(value for _, value in sorted(one.labels.items()))): (
            one.value
        )
        for family in text_string_to_metric_families(text)
        for one in family.samples
        if one.name.startswith("fastlock_")
    }


def scrape(collector):
    registry = CollectorRegistry()
    registry.register(collector)
    return generate_latest(registry).decode()


@pytest.fixture
def unconfigured(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in SETTINGS:
        monkeypatch.setenv(name, "")


def test_labels_are_groups_and_engine_wide_figures_have_none(unconfigured, server, connect):
    collector = Collector()
    one, two = (connect(server.url, metric_groups=["order"]) for _ in range(2))
    with one.get_lock("order:1"), two.get_lock("order:2"), one.get_lock("orders"):
        assert two.get_lock("order:1").try_lock(wait=0.15) is None
        text = scrape(collector)
    samples = samples_in(text)
    assert (samples[ACQUIRED], samples[HELD], samples["locks_held", "other"]) == (2, 2, 1)
    assert samples["lock_timeouts_total", "order"] == 1
    bucket = "lock_acquire_time_seconds_bucket"
    assert [samples[bucket, "order", edge, "busy"] for edge in ("0.1", "300.0")] == [0, 1]
    assert 0.15 <= samples["lock_acquire_time_seconds_sum", "order", "busy"] < 100
    assert samples["round_trip_time_seconds_count",] >= 4 and ("reconnections_total",) in samples
    assert samples["batch_size_bucket", "1.0"] == samples["batch_size_count",] >= 4
    assert "order:" not in text and "orders" not in text


def test_a_closed_client_keeps_its_counts_and_gives_up_its_files(unconfigured, server, connect):
    collector = Collector()
    for _ in range(3):
        with connect(server.url, metric_groups=["order"]) as client:
            client.get_lock("order:1", reentrant=False).lock().unlock()
    assert samples_in(scrape(collector))[ACQUIRED] == 3
    assert len(os.listdir(os.environ["FASTLOCK_METRICS_DIR"])) == 2


def test_a_client_that_started_too_early_is_not_left_out_in_silence(unconfigured, client, caplog):
    client.get_lock("job").is_locked()
    Collector()
    assert "make the Collector first" in caplog.text


def test_locks_work_when_the_directory_does_not(client, monkeypatch, tmp_path, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTLOCK_METRICS_DIR", str(tmp_path / "file"))
    client.get_lock("job").lock().unlock()
    assert "not shared" in caplog.text


def test_a_default_directory_that_others_can_write_is_refused(unconfigured, tmp_path):
    (root := tmp_path / f"fastlock-metrics-{os.geteuid()}").mkdir()
    root.chmod(0o777)
    with pytest.raises(OSError, match="set FASTLOCK_METRICS_DIR"):
        Collector()


def test_separate_programs_share_nothing_and_leave_little(server, tmp_path):
    program = (
        "from tests.operate.metered_site import *\n"
        "client.get_lock('order:1').lock().unlock()\n"
        "print(generate_latest().decode())"
    )
    env = environment(FASTLOCK_URL=server.url, TMPDIR=str(tmp_path), PYTHONHASHSEED="random")
    for own_group, directories in ((True, 1), (False, 1), (False, 2)):
        command = [sys.executable, "-c", program]
        text = subprocess.check_output(command, env=env, text=True, start_new_session=own_group)
        assert samples_in(text)[ACQUIRED] == 1
        assert len(list(tmp_path.glob("*/*"))) == directories


@pytest.mark.parametrize(
    ("pool", "variable"),
    [
        ("gunicorn", "TMPDIR"),
        ("gunicorn --preload", "TMPDIR"),
        ("gunicorn", "PROMETHEUS_MULTIPROC_DIR"),
        ("uvicorn --interface wsgi --no-access-log", "TMPDIR"),
    ],
)
def test_a_scrape_totals_four_workers_one_of_them_recycled(server, tmp_path, pool, variable):
    env = {"FASTLOCK_URL": server.url, variable: str(tmp_path)}
    site = ("--workers", 4, "tests.operate.metered_site:application")
    with web_server(*pool.split(), *site, env=env) as http, ThreadPoolExecutor(8) as callers:
        served = []

        def workers_seen():
            served.extend(int(reply.text) for reply in callers.map(http.get, ["/"] * 8))
            return len(set(served))

        def scraped():
            return samples_in(http.get("/metrics").text)

        wait_until(lambda: workers_seen() >= 4, 60)
        served.append(victim := int(http.get("/keep").text))
        before = scraped()
        assert (before[ACQUIRED], before[HELD]) == (len(served), 1)

        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: scraped()[HELD] == 0, 30, ignore=httpx.TransportError)
        assert scraped()[ACQUIRED] == len(served)
        wait_until(lambda: workers_seen() >= 5, 60)
        after = scraped()
    assert (after[ACQUIRED], after[HELD]) == (len(served), 0)
    assert [key for key in before if after[key] < before[key]] == [HELD]


def test_a_scrape_totals_celery_workers_that_are_recycled(server, admin, tmp_path):
    env = {"FASTLOCK_URL": server.url, "TMPDIR": str(tmp_path)}
    options = ("--concurrency", 2, "--max-tasks-per-child", 3)
    with (
        celery_worker("tests.operate.metered_tasks", *options, env=env),
        Celery(broker=server.url) as app,
    ):
        for _ in range(9):
            app.send_task("work")
        wait_until(lambda: admin.llen("workers") == 9, 90)
        text = httpx.get(f"http://127.0.0.1:{int(admin.get('port'))}", trust_env=False).text
    assert len(set(admin.lrange("workers", 0, -1))) >= 3
    assert samples_in(text)[ACQUIRED] == 9


def test_the_rules_name_only_metrics_that_exist(unconfigured):
    named = set(re.findall(r"fastlock_(\w+)", RULES.read_text()))
    assert len(named) == 4 and named <= {key[0] for key in samples_in(scrape(Collector()))}


def test_promtool_accepts_the_metrics_and_the_rules(unconfigured):
    require("promtool")
    subprocess.run(
        ["promtool", "check", "metrics"], input=scrape(Collector()), text=True, check=True
    )
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    cases = Path(__file__).with_name("alerts_test.yml")
    subprocess.run(["promtool", "test", "rules", cases], check=True)
