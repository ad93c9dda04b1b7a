import asyncio
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fastlock
from fastlock.testing import lose
from tests.operate.command import ROOT, environment
from tests.support.kinds import kinds

KINDS = kinds(
    *("plain", "fenced", "fair", "read", "write", "multi", "striped"),
    fenced={"reentrant": False},
    striped={"key": 1},
)


@pytest.mark.parametrize("given", ["hold", "lock"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_hold_is_really_lost_and_at_once(server, connect, kind, given):
    client, rival = (connect(server.url, prefix="app:", watchdog_lease=600) for _ in range(2))
    told = threading.Event()
    hold = KINDS[kind](client, "job").lock(on_lost=lambda _: told.set())
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(lose, hold if given == "hold" else KINDS[kind](client, "job")).result()
    assert not hold.held and not KINDS[kind](rival, "job").is_locked()
    assert told.wait(10)
    with pytest.raises(fastlock.LockLost):
        hold.unlock()


def test_an_async_body_is_cancelled(server):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client, client.get_lock("job") as hold:
            lose(hold)
            await asyncio.sleep(30)
            pytest.fail("the body went on")

    with pytest.raises(fastlock.LockLost):
        asyncio.run(main())


def test_losing_what_is_not_held_is_an_error(client, rival):
    with rival.get_lock("job") as hold:
        with pytest.raises(fastlock.NotOwner):
            lose(client.get_lock("job"))
        assert rival.get_lock("job").is_owned()
    with pytest.raises(fastlock.NotOwner):
        lose(hold)
    with pytest.raises(TypeError, match="a hold or a lock"):
        lose("job")


def test_the_manuals_tests_pass_in_a_project_of_their_own(tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/guides/testing.md").read_text())
    (tmp_path / "conftest.py").write_text(blocks[0])
    (tmp_path / "test_mine.py").write_text("\n".join(blocks[1:]))
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    env = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout


def test_the_optional_packages_stay_optional():
    program = "import sys, fastlock.testing, fastlock._cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True)
    optional = {
        "pytest",
        "prometheus_client",
        "fastlock.opentelemetry",
        "django",
        "celery",
        "valkey",
    }
    assert {*optional, "fastlock"} & set(loaded.split()) == {"fastlock"}
