import asyncio
import inspect
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import fastlock
from fastlock.testing import lose
from tests.operate.command import environment
from tests.support.waiting import wait_until


@pytest.fixture(params=["plain", "async"])
def guarded(request, client):
    """Makes `function(user_id, region="eu")` exclusive, in either form, and calls it plainly."""

    def guarded(body, name="sync:{user_id}", **options):
        def plain(user_id, region="eu"):
            return body()

        async def awaited(user_id, region="eu"):
            return await asyncio.to_thread(body)

        if request.param == "plain":
            return client.exclusive(name, **options)(plain)
        function = client.exclusive(name, **options)(awaited)
        return lambda *args, **kwargs: asyncio.run(function(*args, **kwargs))

    return guarded


def test_the_name_is_filled_from_the_arguments_and_freed_afterwards(guarded, admin):
    assert guarded(admin.keys, "constant")(1) == [b"constant"]
    assert guarded(admin.keys, "{{{region}}}:{user_id:03}")(user_id=7) == [b"{eu}:007"]
    assert guarded(admin.keys, "{user_id.id}")(SimpleNamespace(id="{region}")) == [b"{region}"]
    assert admin.keys() == []


def test_a_busy_name_gives_none_or_the_fallback(guarded, rival):
    fallback = guarded(pytest.fail, on_busy=lambda *args, **kwargs: (args, kwargs))
    with rival.get_lock("sync:1"):
        assert guarded(pytest.fail)(1) is None
        assert fallback(1, region="us") == ((1,), {"region": "us"})
        assert guarded(lambda: "ran")(2) == "ran"


def test_it_waits_when_asked_to(guarded, rival):
    rival.get_lock("sync:1").lock(lease=0.5)
    assert guarded(lambda: "ran", wait=30)(1) == "ran"


def test_it_never_re_enters(guarded, client):
    function = guarded(lambda: ("outer", function(1)))
    assert function(1) == ("outer", None)
    with client.get_lock("sync:1"):
        assert function(1) is None


def test_an_error_passes_through_and_frees_the_name(guarded, admin):
    with pytest.raises(ZeroDivisionError):
        guarded(lambda: 1 / 0)(1)
    assert admin.keys() == []


def test_a_loss_or_an_outage_is_not_taken_for_busy(guarded, client, server):
    with pytest.raises(fastlock.LockLost):
        guarded(lambda: lose(client.get_lock("sync:1")))(1)
    with server.redis() as admin:
        admin.execute_command("ACL SETUSER default -evalsha -eval")
    with pytest.raises(fastlock.Unavailable):
        guarded(pytest.fail, on_busy=pytest.fail)(1)


def test_a_tick_that_reaches_two_workers_apart_runs_once(guarded, rival, admin):
    assert guarded(lambda: admin.pttl("sync:1"), min_hold=100)(1) > 80_000
    time.sleep(0.3)
    assert rival.exclusive("sync:1", min_hold=100)(pytest.fail)() is None
    assert guarded(pytest.fail, min_hold=100)(1) is None
    assert 80_000 < admin.pttl("sync:1") <= 99_750


def test_the_minimum_counts_from_the_start(guarded, admin):
    guarded(lambda: time.sleep(0.3), min_hold=0.2)(1)
    assert admin.keys() == []
    guarded(lambda: time.sleep(0.3), min_hold=20)(1)  # Shorter than the watchdog's lease.
    assert 0 < admin.pttl("sync:1") <= 19_750


def test_the_minimum_outlasts_a_process_that_dies_in_the_function(server, admin):
    program = (
        "import fastlock, os\n"
        "fastlock.Client(watchdog_lease=1).exclusive('tick', min_hold=100)(os._exit)(9)"
    )
    done = subprocess.run([sys.executable, "-c", program], env=environment(FASTLOCK_URL=server.url))
    assert done.returncode == 9 and admin.pttl("tick") > 50_000


def test_max_hold_frees_the_name_of_a_function_that_hangs(server, connect, admin):
    @connect(server.url, watchdog_lease=1).exclusive("job", max_hold=0.1)
    def hang():
        wait_until(lambda: not admin.exists("job"))

    with pytest.raises(fastlock.LockLost):
        hang()


def test_an_asyncio_client_guards_concurrent_tasks(server):
    async def main():
        async def busy():
            refused.set()
            return "busy"

        async with fastlock.asyncio.Client(server.url) as client:

            @client.exclusive("job", on_busy=busy)
            async def job():
                """Its documentation."""
                await refused.wait()
                return "ran"

            assert inspect.iscoroutinefunction(job) and job.__doc__ == "Its documentation."
            refused = asyncio.Event()
            return await asyncio.gather(job(), job())

    assert sorted(asyncio.run(main())) == ["busy", "ran"]


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("name", "options", "function", "phrase"),
    [
        ("sync:{user}", {}, lambda user_id: None, "not one of the function's parameters"),
        ("sync:{}", {}, lambda user_id: None, "not one of the function's parameters"),
        ("sync:{a:{width}}", {}, lambda a: None, "width"),
        ("", {}, print, "must not be empty"),
        ("job", {}, generator, "generator"),
        ("job", {}, async_generator, "generator"),
        ("job", {"min_hold": -1}, print, "min_hold"),
        ("job", {"on_busy": "skip"}, print, "on_busy"),
        ("job", {"on_busy": asyncio.sleep}, lambda: None, "async only if"),
        (print, {}, print, "needs a lock name"),
    ],
)
def test_a_mistake_fails_when_the_function_is_decorated(client, name, options, function, phrase):
    with pytest.raises((TypeError, ValueError), match=phrase):
        client.exclusive(name, **options)(function)


def test_a_call_that_would_not_be_exclusive_is_refused(client, admin):
    with pytest.raises(TypeError, match="address in memory"):
        client.exclusive("sync:{user}")(lambda user: pytest.fail())(object())
    with pytest.raises(TypeError, match="returned a coroutine"):
        client.exclusive("job")(lambda: asyncio.sleep(0))()
    assert admin.keys() == []


def test_a_call_with_wrong_arguments_does_not_keep_the_name(client):
    guarded = client.exclusive("sync:{user}", min_hold=600)(lambda user, since: since)
    with pytest.raises(TypeError):
        guarded(1)
    assert guarded(1, "today") == "today"
