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


@pytest.mark.parametrize("worker_class", ["sync", "gthread", "gevent"])
def test_gunicorn_with_preload(server, admin, worker_class):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload -w 3 -k {worker_class} -b fd://{listener.fileno()}".split()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        with (
            running(
                server, "gunicorn", *options, "tests.pools.counting", pass_fds=[listener.fileno()]
            ),
            httpx.Client(timeout=60, trust_env=False, headers={"Connection": "close"}) as http,
            ThreadPoolExecutor(8) as callers,
        ):
            requests = 0
            while requests < 40 or admin.scard("workers") < 2:
                assert all(reply.is_success for reply in callers.map(http.get, [url] * 8))
                requests += 8
    assert_exact(admin, 10 * requests)


def test_celery_prefork(server, admin):
    options = [
        "-A",
        "tests.pools.counting_tasks",
        "worker",
        "-c",
        "3",
        "--without-mingle",
        "--without-gossip",
    ]
    with running(server, "celery", *options), Celery(broker=server.url) as app:
        for _ in range(12):
            app.send_task("increment", [25])
        wait_until(lambda: int(admin.get("counter") or 0) >= 300, 60)
    assert_exact(admin, 300)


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
