"""Workers of 0.1.0 beside busy workers of today, as during a deploy."""

import json

import pytest

from tests.support import release
from tests.support.hot_name import GET_LOCK, busy_pool, count_in
from tests.support.programs import finish, program

pytestmark = pytest.mark.xdist_group("old_release")

# The new workers' kind, and that of the old.
PAIRS = [
    *((kind, kind) for kind in ("plain", "fenced", "fair", "write")),
    ("read", "write"),
    ("write", "read"),
]
LONE_WAITER = f"""
import json, sys, time, fastlock
{GET_LOCK}
assert not hasattr(fastlock, "scope"), "this is not 0.1.0"
lock, waits_s = get_lock(fastlock.Client(), sys.argv[1], "hot"), []
for _ in range(4):
    asked_s = time.monotonic()
    with lock:
        waits_s.append(time.monotonic() - asked_s)
    time.sleep(0.11)  # Until it has unsubscribed, and so is a newcomer again.
print(json.dumps(waits_s[1:]))  # The first includes connecting.
"""


@pytest.fixture(scope="module")
def old():
    return release.build("-O0")  # In half the time.


@pytest.mark.parametrize(("new_kind", "old_kind"), PAIRS)
def test_a_shared_counter_comes_out_exact(new_kind, old_kind, old, server, tmp_path):
    counter = tmp_path / "count"
    with (
        busy_pool(server.url, new_kind, "hot", counter, ["blocking", "asyncio"] * 2) as new_pool,
        busy_pool(server.url, old_kind, "hot", counter, ["blocking"] * 2, cwd=old) as old_pool,
    ):
        new_pool.await_turns(15)
        old_pool.await_turns(15)
        turns = [(new_kind, new_pool.stop()), (old_kind, old_pool.stop())]
    assert count_in(counter) == sum(count for kind, count in turns if kind != "read")


@pytest.mark.alone
def test_a_lone_old_waiter_never_waits_250_ms(old, server, tmp_path):
    """One test for all the pairs, since each that runs alone holds up the rest."""
    for new_kind, old_kind in PAIRS:
        with (
            busy_pool(server.url, new_kind, "hot", tmp_path / "count", ["blocking"] * 8) as pool,
            program(LONE_WAITER, old_kind, url=server.url, cwd=old) as waiter,
        ):
            longest_ms = max(json.loads(finish(waiter)[0])) * 1000
            pool.stop()
        print(
            f"\n0.1.0's {old_kind} lock waited at most {longest_ms:.0f} ms among {new_kind} locks"
        )
        assert longest_ms < 250, (new_kind, old_kind)
