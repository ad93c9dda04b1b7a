import asyncio
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from types import ModuleType

import pytest
from celery import Celery

import fastlock
from examples import salary_batch
from fastlock.testing import lose
from tests.operate.command import ROOT, celery_worker, environment, running
from tests.support.programs import finish, in_thread, program
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


def run_example(server, name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(command, env=environment(FASTLOCK_URL=server.url), text=True)


@pytest.fixture
def proxy(server):
    with Proxy(server.port) as started:
        yield started


@pytest.fixture
def example(proxy, monkeypatch):
    """Loads a fresh copy of an example, as another worker would. It goes through the proxy, and
    waits for as long as that holds a request back."""
    monkeypatch.setenv("FASTLOCK_URL", proxy.url)
    for interface in (fastlock, fastlock.asyncio):
        monkeypatch.setattr(interface, "Client", patient(interface.Client))

    def load(name):
        module = ModuleType(name)  # An import would have its client moved past the proxy.
        exec((ROOT / "examples" / f"{name}.py").read_text(), vars(module))
        return module

    return load


def patient(client_class):
    return lambda url, **options: client_class(url, **{**options, "timeout": 60})


def test_salaries_are_paid_once_by_batches_started_together(server, tmp_path):
    arguments = (server, "salary_batch.py", tmp_path / "payroll.db", "2027-01")
    with ThreadPoolExecutor(2) as pool:
        outputs = sorted(pool.map(lambda _: run_example(*arguments), range(2)))
    assert outputs == ["paid 0\n", "paid 3\n"]


def test_a_frozen_salary_batch_is_fenced_off(client, rival, monkeypatch):
    pay = salary_batch.pay

    def freeze_and_pay(*arguments):
        monkeypatch.undo()
        lose(client.get_lock("salary:2027-01"))
        assert salary_batch.run_batch(rival, database, "2027-01") == 3
        pay(*arguments)

    monkeypatch.setattr(salary_batch, "pay", freeze_and_pay)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(salary_batch.SCHEMA)
        with pytest.raises(salary_batch.Superseded):
            salary_batch.run_batch(client, database, "2027-01")
        assert database.execute("SELECT count(*) FROM payments").fetchone() == (3,)


def test_a_frozen_salary_batch_cannot_pay_between_the_next_ones_read_and_write(client, monkeypatch):
    with client.get_lock("salary:2027-01", fenced=True) as hold:
        stale_token = hold.token
    pay = salary_batch.pay

    def wake_and_pay(database, month, token, name, cents):
        with pytest.raises(salary_batch.Superseded):
            pay(database, month, stale_token, name, cents)
        pay(database, month, token, name, cents)

    monkeypatch.setattr(salary_batch, "pay", wake_and_pay)
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(salary_batch.SCHEMA)
        assert salary_batch.run_batch(client, database, "2027-01") == 3
        assert database.execute("SELECT count(*) FROM payments").fetchone() == (3,)


def test_a_stale_transfer_cannot_land_between_the_next_ones_read_and_write(
    example, proxy, rival, admin
):
    transfer = example("transfer").transfer
    admin.hset("example:balances", mapping={"a": 100, "b": 0})
    assert transfer("a", "b", 10)  # Loads the scripts.
    stale_write = proxy.hold_request("HSET")
    stale = in_thread(transfer, "a", "b", 20)
    stale_write.wait()
    assert rival.get_multi_lock("account:a", "account:b").force_unlock()
    next_write = proxy.hold_request("HSET")
    later = in_thread(example("transfer").transfer, "a", "b", 30)
    next_write.wait()
    stale_write.deliver()
    assert isinstance(stale.exception(60), fastlock.LockLost)
    next_write.deliver()
    assert later.result(60) and admin.hvals("example:balances") == [b"60", b"40"]


def test_a_stale_sale_cannot_land_between_the_next_ones_read_and_write(
    example, proxy, rival, admin
):
    pytest.importorskip("psycopg", exc_type=ImportError)

    def buy(user):
        sale = example("flash_sale")

        async def serve():
            async with sale.lifespan(sale.app):
                return await sale.buy("phone", user)

        return asyncio.run(serve())

    def buy_until_the_write(user):
        write = proxy.hold_request(b"$3\r\nSET\r\n$17\r\nsale:{phone}:left")
        buyer = in_thread(buy, user)
        write.wait()
        return buyer, write

    admin.set("sale:{phone}:left", 2)
    assert buy("first") == {"serial": 1}  # Loads the scripts.
    stale, stale_write = buy_until_the_write("stale")
    assert rival.get_lock("sale:{phone}").force_unlock()
    later, next_write = buy_until_the_write("later")
    stale_write.deliver()
    assert stale.exception(60).status_code == 503 and admin.get("sale:{phone}:left") == b"1"
    next_write.deliver()
    assert later.result(60) == {"serial": 2}


def test_the_report_is_sent_once_for_a_tick_that_comes_twice(server, admin):
    # One worker takes them in order, so the last one shows that the others are over.
    env = {"FASTLOCK_URL": server.url}
    with (
        celery_worker("examples.scheduled_report", "--concurrency", 1, env=env),
        Celery(broker=server.url) as app,
    ):
        for region in ("emea", "emea", "apac"):
            app.send_task("send_report", [region])
        wait_until(lambda: admin.lindex("outbox", -1) == b"sales in apac", 90)
    assert admin.lrange("outbox", 0, -1) == [b"sales in emea", b"sales in apac"]


def test_transfers_in_both_directions_add_up(server):
    assert run_example(server, "transfer.py") == "200 transfers: a has 600, b has 1400\n"


def test_an_export_is_locked_by_the_request_and_released_by_the_task(server, admin, client):
    env, files = {"FASTLOCK_URL": server.url}, "export:{7}:files"
    source = "from examples.export_job import *; print(request_export(7), request_export(7))"
    with program(source, url=server.url) as web:
        assert finish(web)[0] == "True False\n"
    lock = client.get_lock("export:{7}")
    assert lock.info().holders[0].state == "ticket"
    admin.lpush("celery", admin.lindex("celery", 0))  # The broker delivers it twice.
    with program(source.replace("7", "8"), url=server.url) as web:
        finish(web)
    with celery_worker("examples.export_job", "--concurrency", 1, env=env):
        wait_until(lambda: admin.exists("export:{8}:files"), 90)
    assert admin.lrange(files, 0, -1) == [b"orders-of-7.csv"] and not lock.is_locked()


def test_one_of_two_daemons_ticks_and_the_other_takes_over(server, admin):
    def await_ticks_of(*daemons):
        admin.rpush("{scheduler}:ticks", "")  # Only later ones count.
        by_pid = {str(daemon.pid).encode(): daemon for daemon in daemons}
        last = partial(admin.lindex, "{scheduler}:ticks", -1)
        return wait_until(lambda: by_pid.get(last().rpartition(b"/")[2]), 60)

    start = partial(running, "examples.singleton_daemon", env={"FASTLOCK_URL": server.url})
    with start() as one, start() as other:
        leader = await_ticks_of(one, other)
        standby = other if leader is one else one
        leader.send_signal(signal.SIGSTOP)
        await_ticks_of(standby)
        leader.send_signal(signal.SIGCONT)
        standby.terminate()
        assert standby.wait(60) == 0
        await_ticks_of(leader)
    tokens = [int(tick.split()[0]) for tick in admin.lrange("{scheduler}:ticks", 0, -1) if tick]
    assert tokens == sorted(tokens) and len(set(tokens)) >= 3
