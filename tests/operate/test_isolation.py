"""The fixtures, in a project whose clients are made at import and point at a real server."""

import subprocess
import sys

from tests.operate.command import environment

APPLICATION = """
import os, redis, fastlock
REAL = os.environ["REAL_URL"]
by_default, by_url = fastlock.Client(), fastlock.Client(REAL, prefix="app:", replicas=1)
awaited = fastlock.asyncio.Client(REAL)
lock = by_url.get_lock("job")
def lock_compatibly():
    return redis.from_url(REAL).lock("compatible", timeout=600, lock_class=fastlock.compat.Lock)
"""
TESTS = """
import asyncio, fastlock, pytest, app
from fastlock.testing import RedisServer, lose
pytest_plugins = ["fastlock.testing.fixtures"]

async def lock_awaited():
    return await app.awaited.get_lock("awaited").try_lock(lease=600)

@pytest.mark.parametrize("name", ["isolated", "server", "url", "client", "async_client"])
def test_each_fixture_has_an_empty_server_for_earlier_clients(request, name):
    request.getfixturevalue(f"fastlock_{name}")
    assert app.lock.try_lock(lease=600) and app.by_default.get_lock("a").try_lock(lease=600)
    assert asyncio.run(lock_awaited()) and app.lock_compatibly().acquire(blocking=False)
    assert fastlock.Client().get_lock("b").try_lock(lease=600)
    keys = request.getfixturevalue("fastlock_server").redis().keys()
    assert sorted(keys) == [b"a", b"app:job", b"awaited", b"b", b"compatible"]
    assert app.lock.info().holders
    lose(app.lock)
    app.by_url.close()

def test_a_module_that_is_imported_late(fastlock_client):
    import late
    assert late.lock.try_lock(lease=600) and fastlock_client.get_lock("late").is_locked()

def test_isolation_takes_new_clients_too(fastlock_isolated):
    assert fastlock.Client(app.REAL).get_lock("new").try_lock(lease=600)
    assert fastlock_isolated.redis().exists("new")
    with RedisServer() as own, fastlock.Client(own.url).get_lock("own"):
        assert own.redis().exists("own")

def test_afterwards_clients_are_as_they_were():
    assert app.by_default.get_lock("for real").try_lock(lease=600)
"""


def test_no_fixture_lets_a_test_lock_on_the_real_server(server, admin, tmp_path):
    (tmp_path / "app.py").write_text(APPLICATION)
    late = "import app, fastlock; lock = fastlock.Client(app.REAL).get_lock('late')"
    (tmp_path / "late.py").write_text(late)
    (tmp_path / "test_app.py").write_text(TESTS)
    env = environment(
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", FASTLOCK_URL=server.url, REAL_URL=server.url
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "8 passed" in done.stdout, done.stdout
    assert admin.keys() == [b"for real"]
