"""examples/flash_sale.py under real uvicorn, with its stock in Redis and in PostgreSQL."""

import itertools
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.faults.tools import frozen
from tests.operate.command import running
from tests.support.postgres import postgres, psycopg
from tests.support.proxy import Proxy
from tests.support.sentinel import SentinelSet
from tests.support.waiting import wait_until

NAME = "sale:{phone}"


class Shop:
    def __init__(self, stack, database_url):
        self._stack = stack
        self._database_url = database_url
        self.http = stack.enter_context(httpx.Client(timeout=60, trust_env=False))

    def add_worker(self, url):
        env = {"FASTLOCK_URL": url, "DATABASE_URL": self._database_url}
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd, port = listener.fileno(), listener.getsockname()[1]
            site = ("--fd", fd, "--no-access-log", "examples.flash_sale:app")
            worker = self._stack.enter_context(running("uvicorn", *site, env=env, pass_fds=[fd]))
        worker.url = f"http://127.0.0.1:{port}/items/phone"
        self.http.get(worker.url)
        return worker

    def restock(self, worker, stock):
        def has_restocked():
            return self.http.put(worker.url, params={"stock": stock}).status_code == 204

        wait_until(has_restocked, 60, ignore=httpx.TransportError)

    def order(self, worker, user, again=False, **options):
        return self.http.put(f"{worker.url}/orders/{user}", params={"again": again}, **options)

    def orders(self, master):
        if self._database_url:
            with psycopg.connect(self._database_url) as connection:
                return dict(connection.execute("SELECT buyer, serial FROM orders"))
        with master.redis(decode_responses=True) as admin:
            return {user: int(serial) for user, serial in admin.hgetall(f"{NAME}:orders").items()}


@pytest.fixture(params=["redis", "postgresql"])
def shop(request):
    with ExitStack() as stack:
        yield Shop(stack, stack.enter_context(postgres()) if request.param != "redis" else "")


def test_each_user_gets_one_item_until_they_are_gone(shop, server, client):
    worker = shop.add_worker(server.url)
    assert shop.order(worker, "early").status_code == 410
    shop.restock(worker, 2)
    with client.get_lock(NAME):
        busy = shop.order(worker, "ada")
    assert (busy.status_code, busy.headers["Retry-After"]) == (429, "1")
    serials = [shop.order(worker, user).json()["serial"] for user in ("ada", "ada", "émile")]
    assert serials == [1, 1, 2] and shop.order(worker, "late").status_code == 410
    assert shop.order(worker, "ada", again=True).json() == {"serial": 1}
    assert shop.order(worker, "a{b").status_code == 422
    assert shop.orders(server) == {"ada": 1, "émile": 2}


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
def test_a_holder_that_stops_keeps_the_item_for_its_short_lease(fate, shop, server, admin):
    with Proxy(server.port) as proxy, ThreadPoolExecutor() as pool:
        victim, other = shop.add_worker(proxy.url), shop.add_worker(server.url)
        shop.restock(victim, 2)
        assert shop.order(victim, "first").status_code == 201
        acquire = proxy.hold_request(NAME)
        stale = pool.submit(shop.order, victim, "stale")
        acquire.wait()
        victim.send_signal(fate)
        acquire.deliver()
        assert 0 < wait_until(lambda: max(0, admin.pttl(NAME))) <= 2000
        wait_until(lambda: shop.order(other, "second").status_code == 201)
        victim.send_signal(signal.SIGCONT)
        assert stale.exception() or stale.result().status_code in (410, 429, 503)
    assert shop.orders(server) == {"first": 1, "second": 2}


def test_the_books_balance_through_kills_pauses_cancellations_and_a_failover(shop):
    told, numbers, is_closing = {}, itertools.count(), threading.Event()

    def keep_buying(seed):
        choose = random.Random(seed)
        while True:
            user, status = f"user{next(numbers)}", None
            for attempt in itertools.count():
                patience_s = choose.choice([0.002, 1, 1, 1])  # Some hang up on their request.
                with suppress(httpx.TransportError):
                    worker = choose.choice(workers)
                    reply = shop.order(worker, user, again=attempt > 0, timeout=patience_s)
                    status = reply.status_code
                if status in (201, 410) or has_failed.is_set():
                    break
                assert status in (None, 429, 503)
            if status == 201:
                told[user] = reply.json()["serial"]
            elif is_closing.is_set():
                return

    def await_sales(count=15):
        goal = len(told) + count
        wait_until(lambda: len(told) >= goal or [one.result() for one in buyers if one.done()], 60)

    has_failed = threading.Event()
    with SentinelSet(down_after_ms=2000) as group, ThreadPoolExecutor(8) as pool:
        workers = [shop.add_worker(group.url) for _ in range(3)]
        shop.restock(workers[0], 1_000_000)
        buyers = [pool.submit(keep_buying, seed) for seed in range(8)]
        try:
            await_sales()
            workers.pop().kill()
            await_sales()
            with frozen(workers[0]):
                await_sales(5)
            group.failover()
            await_sales()
            shop.restock(workers[1], 10)
            most = len(shop.orders(group.master())) + 10
            is_closing.set()
            for buyer in buyers:
                buyer.result(60)
        finally:
            has_failed.set(), is_closing.set()
        orders = shop.orders(group.master())
    assert orders == told and len(orders) <= most
    assert sorted(orders.values()) == list(range(1, len(orders) + 1))
