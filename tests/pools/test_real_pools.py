import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from celery import Celery

from tests.support.programs import run_program
from tests.support.waiting import wait_until


@contextmanager
def running(server, *arguments, **options):
    environment = {**os.environ, "FASTLOCK_URL": server.url}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=environment, **options) as pool:
        try:
            yield
        finally:
            pool.terminate()


def assert_exact(admin, expected):
    assert int(admin.get("counter")) == expected
    assert admin.scard("workers") > 1
    assert not admin.exists("counter:lock")


@contextmanager
def gunicorn(server, options):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = f"{options} -b fd://{listener.fileno()} tests.pools.counting".split()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        with (
            running(server, "gunicorn", *arguments, pass_fds=[listener.fileno()]),
            httpx.Client(
                base_url=url, timeout=60, trust_env=False, headers={"Connection": "close"}
            ) as http,
        ):
            yield http


@contextmanager
def celery(server, workers):
    arguments = f"-A tests.pools.counting_tasks worker -c {workers}".split()
    with (
        running(server, "celery", *arguments, "--without-mingle", "--without-gossip"),
        Celery(broker=server.url) as app,
    ):
        yield app


def assert_one_winner_of(admin, requests):
    wait_until(lambda: admin.lrange("winners", 0, -1).count(b"request") == requests, 60)
    assert admin.lrange("winners", 0, -1) == [b"new lock", b"shared lock", *[b"request"] * requests]


@pytest.mark.parametrize("worker_class", ["sync", "gthread", "gevent"])
def test_gunicorn_with_preload(server, admin, worker_class):
    with (
        gunicorn(server, f"--preload -w 3 -k {worker_class}") as http,
        ThreadPoolExecutor(8) as callers,
    ):
        requests = 0
        while requests < 40 or admin.scard("workers") < 2:
            assert all(reply.is_success for reply in callers.map(http.get, ["/"] * 8))
            requests += 8
    assert_exact(admin, 10 * requests)


@pytest.mark.parametrize("worker_class", ["sync", "gthread", "gevent"])
def test_gunicorns_next_request_does_not_enter_a_lease_left_behind(server, admin, worker_class):
    with gunicorn(server, f"-w 1 -k {worker_class}") as http:
        for _ in range(5):
            http.get("/leases").raise_for_status()
    assert_one_winner_of(admin, 5)


def test_celery_prefork(server, admin):
    with celery(server, workers=3) as app:
        for _ in range(12):
            app.send_task("increment", [25])
        wait_until(lambda: int(admin.get("counter") or 0) >= 300, 60)
    assert_exact(admin, 300)


def test_celerys_next_task_does_not_enter_a_lease_left_behind(server, admin):
    with celery(server, workers=1) as app:
        for _ in range(6):
            app.send_task("try_leases")
        assert_one_winner_of(admin, 6)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(server, admin, method):
    run_program(
        f"""
        import multiprocessing
        from tests.pools.counting import increment
        context = multiprocessing.get_context({method!r})
        workers = [context.Process(target=increment, args=[100]) for _ in range(4)]
        for worker in workers:
            worker.start()
        increment(100)
        for worker in workers:
            worker.join()
        """,
        server.url,
    )
    assert_exact(admin, 500)


def test_gevent(server, admin):
    run_program(
        """
        from gevent import monkey
        monkey.patch_all()
        import gevent, os
        from tests.pools.counting import increment
        child = os.fork()
        gevent.joinall([gevent.spawn(increment, 10) for _ in range(20)], raise_error=True)
        assert child == 0 or os.waitpid(child, 0)[1] == 0
        """,
        server.url,
    )
    assert_exact(admin, 400)
