"""One turn of a lock serves every caller who waits, on threads, asyncio and gevent alike."""

import asyncio
import contextvars
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import fastlock
from fastlock import FastlockError, LockLost, LockTimeout, Unavailable
from fastlock._clients.batching import Line
from tests.support.observing import figure, wait_for_waiters
from tests.support.programs import run_program
from tests.support.waiting import wait_until

PATIENCE_S = 20


class Threads:
    def __init__(self, url, **options):
        self.client = fastlock.Client(url, **options)
        self._pool = ThreadPoolExecutor(80)

    def batched(self, function, **terms):
        return self.client.batched(**terms)(function)

    def start(self, function, *arguments, **options):
        return self._pool.submit(function, *arguments, **options)

    def close(self):
        self.client.close()
        self._pool.shutdown()


class Tasks:
    def __init__(self, url, **options):
        self.client = fastlock.asyncio.Client(url, **options)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def batched(self, function, **terms):
        async def awaited(hold, items):
            return await asyncio.to_thread(function, hold, items)

        return self.client.batched(**terms)(awaited)

    def start(self, function, *arguments, **options):
        async def call():
            return await function(*arguments, **options)

        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def close(self):
        self.start(self.client.close).result(PATIENCE_S)
        self.start(self._loop.shutdown_default_executor).result(PATIENCE_S)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture(params=[Threads, Tasks])
def side(request, server):
    made = request.param(server.url, timeout=1)
    yield made
    made.close()


def waiting(function):
    """How many items are not yet passed on."""
    present_lines = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
    lines = present_lines["present_lines"].cell_contents()
    return sum(len(line.entries) for line in list(lines.by_key.values()))


def line_up(side, function, items, name="job", **options):
    """Starts a caller for each item, in order. The name must be busy."""
    calls = []
    for item in items:
        before = waiting(function)
        calls.append(side.start(function, name, item, **options))
        wait_until(lambda before=before: waiting(function) > before)
    return calls


def recording(batches):
    def double(hold, items):
        batches.append(items)
        return [2 * item for item in items]

    return double


def test_those_who_wait_are_served_in_order_by_one_turn_for_each_max_size(side, rival, admin):
    batches = []
    double = side.batched(recording(batches), max_size=4)
    with rival.get_lock("job"):
        calls = line_up(side, double, range(10))
    assert [call.result(PATIENCE_S) for call in calls] == list(range(0, 20, 2))
    assert batches == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] and not admin.exists("job")
    items, waits = figure(side.client, "batched_items"), figure(side.client, "batched_wait_time")
    assert (items["count"], items["max"], waits["count"]) == (3, 4, 10)


def test_it_runs_under_the_lock_with_its_terms_and_delivers_after_the_release(side, rival):
    def look(hold, items):
        [holder] = wait_until(lambda: (info := lock.info()).holders[0].label and info.holders)
        return [(hold.name, hold.token > 0, 4 < hold.remaining < 5, holder.label)]

    lock = rival.get_lock("job")
    function = side.batched(look, lease=5, fenced=True, label="sale")
    assert side.start(function, "job", None).result(PATIENCE_S) == ("job", True, True, "sale")
    assert not lock.is_locked()


def test_names_do_not_wait_for_each_other(side, rival):
    double = side.batched(recording([]))
    with rival.get_lock("job"):
        [held_up] = line_up(side, double, [1])
        assert side.start(double, "other", 2).result(PATIENCE_S) == 4
    assert held_up.result(PATIENCE_S) == 2


def test_an_exception_among_the_results_is_one_callers(side, rival):
    function = side.batched(lambda hold, items: [KeyError("no"), "yes", LockTimeout("inner")])
    with rival.get_lock("job"):
        first, second, third = line_up(side, function, range(3))
    assert isinstance(first.exception(PATIENCE_S), KeyError) and second.result() == "yes"
    assert type(third.exception()) is FastlockError
    assert isinstance(third.exception().__cause__, LockTimeout)


def raising(error):
    def function(hold, items):
        raise error

    return function


@pytest.mark.parametrize(
    ("function", "error", "text"),
    [
        (raising(KeyError("stock")), KeyError, "stock"),
        (raising(LockTimeout("inner")), FastlockError, "ended in LockTimeout"),
        (raising(Unavailable("database")), Unavailable, "database"),
        (lambda hold, items: items[1:], ValueError, "not 1 for 2"),
        (lambda hold, items: None, TypeError, "not NoneType"),
    ],
)
def test_a_failure_is_every_callers_and_spares_the_next_batch(side, rival, function, error, text):
    functions = [function, lambda hold, items: items]
    batched = side.batched(lambda *given: functions.pop(0)(*given), max_size=2)
    with rival.get_lock("job"):
        *failed, later = line_up(side, batched, range(3))
    for call in failed:
        assert type(call.exception(PATIENCE_S)) is error and text in str(call.exception())
    assert later.result(PATIENCE_S) == 2


def test_a_lost_lock_is_every_callers_error(side, rival, admin):
    function = side.batched(lambda hold, items: admin.delete("job") and items)
    with rival.get_lock("job"):
        calls = line_up(side, function, range(2))
    assert [type(call.exception(PATIENCE_S)) for call in calls] == [LockLost] * 2


def test_results_stand_though_the_release_fails(side, server):
    function = side.batched(lambda hold, items: server.stop() or items)
    assert side.start(function, "job", 7).result(PATIENCE_S) == 7


def test_a_wait_that_ends_drops_only_its_own_item(side, rival):
    batches = []
    double = side.batched(recording(batches))
    with rival.get_lock("job"):
        [patient] = line_up(side, double, [1])
        for wait_s in (0, 0.05):
            hurried = side.start(double, "job", 2, wait=wait_s)
            assert type(hurried.exception(PATIENCE_S)) is LockTimeout
    assert patient.result(PATIENCE_S) == 2 and batches == [[1]]


def test_the_lock_is_no_longer_awaited_once_every_caller_has_left(side, rival):
    batches = []
    with rival.get_lock("job"):
        call = side.start(side.batched(recording(batches)), "job", 1, wait=0.05)
        assert type(call.exception(PATIENCE_S)) is LockTimeout
        wait_until(lambda: figure(side.client, "lock_wait_queue_size") == 0)
    assert batches == []


def test_no_wait_is_enough_for_a_free_lock(side):
    double = side.batched(recording([]))
    for item in range(100):
        assert side.start(double, "job", item, wait=0).result(PATIENCE_S) == 2 * item


def test_a_wait_no_longer_applies_once_the_item_is_passed_on(side):
    def slow(hold, items):
        wait_until(lambda: hold.remaining < 29.5)
        return items

    assert side.start(side.batched(slow), "job", 7, wait=0.02).result(PATIENCE_S) == 7


@pytest.mark.parametrize("wait_s", [None, 0.05])
def test_an_outage_is_not_busy(side, server, wait_s):
    server.stop()
    call = side.start(side.batched(recording([])), "job", 1, wait=wait_s)
    assert type(call.exception(PATIENCE_S)) is Unavailable


def test_closing_ends_the_waits(side, rival):
    double = side.batched(recording([]))
    with rival.get_lock("job"):
        calls = line_up(side, double, [1]) + line_up(side, double, [2], wait=60)
        side.start(side.client.close).result(PATIENCE_S)
        errors = [type(call.exception(PATIENCE_S)) for call in calls]
    assert errors == [fastlock.ClientClosed] * 2


def test_max_waiters_turns_a_caller_away_at_once(side, rival):
    double = side.batched(recording([]))
    with rival.get_lock("job"):
        calls = line_up(side, double, range(2), max_waiters=2)
        for limit in (0, 2):
            refused = side.start(double, "job", 9, max_waiters=limit)
            assert type(refused.exception(PATIENCE_S)) is LockTimeout
    assert [call.result(PATIENCE_S) for call in calls] == [0, 2]
    assert figure(side.client, "waiters_refused") == 2


def test_a_cancelled_task_harms_no_other(server, rival):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            batches, entered, may_end = [], asyncio.Event(), asyncio.Event()

            @client.batched()
            async def double(hold, items):
                batches.append(items)
                entered.set()
                await may_end.wait()
                return [2 * item for item in items]

            with rival.get_lock("job"):
                early, late, kept = (asyncio.create_task(double("job", n)) for n in range(3))
                await asyncio.sleep(0)
                early.cancel()
                await asyncio.wait([early])
            await entered.wait()
            late.cancel()
            may_end.set()
            assert await kept == 4 and late.cancelled() and batches == [[1, 2]]

    asyncio.run(main())


def test_the_function_is_in_no_callers_context(side):
    request = contextvars.ContextVar("request", default=None)
    function = side.batched(lambda hold, items: [request.get()])

    def call(*arguments):
        request.set("mine")
        with fastlock.deadline(0):
            return function(*arguments)

    assert side.start(call, "job", 1).result(PATIENCE_S) is None


def test_a_caller_that_holds_the_name_or_is_inside_the_function_raises(client):
    @client.batched()
    def nested(hold, items):
        return [nested("other", item) for item in items]

    with client.get_lock("job"), pytest.raises(FastlockError, match="caller holds lock 'job'"):
        nested("job", 1)
    with pytest.raises(FastlockError, match="cannot call itself"):
        nested("job", 1)


def test_threads_are_kept_and_bounded_and_end_with_the_function(client, rival):
    def pool_threads():
        return {one for one in threading.enumerate() if one.name == "fastlock-batched"} - before

    before = set(threading.enumerate())
    function = client.batched()(lambda hold, items: items)
    names = [f"job{number}" for number in range(40)]
    holds = rival.try_lock_many(names)
    with ThreadPoolExecutor(len(names)) as callers:
        calls = [callers.submit(function, name, 1) for name in names]
        wait_for_waiters(client, 32)
        threads = pool_threads()
        rival.unlock_many(holds)
        assert [call.result(PATIENCE_S) for call in calls] == [1] * 40
    assert function("job", 1) == 1 and pool_threads() == threads and len(threads) == 32
    del function
    gc.collect()
    wait_until(lambda: not pool_threads())


def test_calls_that_give_up_on_a_stuck_pool_leave_nothing_behind(client):
    def line_count():
        gc.collect()
        return sum(type(one) is Line and one.lines.client is client for one in gc.get_objects())

    stuck, may_return = [], threading.Event()

    @client.batched()
    def function(hold, items):
        stuck.extend(items)
        may_return.wait(PATIENCE_S)
        return items

    with ThreadPoolExecutor(33) as callers:
        try:
            calls = [callers.submit(function, f"job{number}", number) for number in range(32)]
            wait_until(lambda: len(stuck) == 32)
            calls.append(callers.submit(function, "patient", 32))
            wait_until(lambda: line_count() == 33)
            for _ in range(50):
                with pytest.raises(LockTimeout):
                    function("impatient", None, wait=0)
            assert line_count() == 33
        finally:
            may_return.set()
        assert [call.result(PATIENCE_S) for call in calls] == list(range(33))
    assert function("impatient", 33) == 33 and None not in stuck


def test_mistakes_are_named_at_once(client):
    async def awaited(hold, items):
        return items

    with pytest.raises(TypeError, match="batches a plain function"):
        client.batched()(awaited)
    with pytest.raises(ValueError, match="max_size must be"):
        client.batched(max_size=0)
    with pytest.raises(ValueError, match="lease must be"):
        client.batched(lease=0)
    with pytest.raises(TypeError, match="a lock name must be a str"):
        client.batched()(lambda hold, items: items)(1001, "buyer")


SALE = """
    client = fastlock.Client()
    sizes = []

    @client.batched()
    def sell(hold, buyers):
        sizes.append(len(buyers))
        sold = int(hold.execute("GET", "sold") or 0)
        hold.commit(("SET", "sold", sold + len(buyers)))
        return range(sold, sold + len(buyers))
"""


def test_greenlets(server):
    source = f"""
    from gevent import monkey; monkey.patch_all()
    import gevent, fastlock{SALE}
    buyers = [gevent.spawn(sell, "job", number) for number in range(200)]
    print([buyer.get() for buyer in buyers] == list(range(200)), len(sizes) < 10)
    """
    assert run_program(source, server.url) == "True True"


def test_a_forked_child_has_no_items(server):
    source = f"""
    import os, threading, time, fastlock{SALE}
    hold = fastlock.Client().get_lock("job").lock()
    buyer = threading.Thread(target=sell, args=("job", 1))
    buyer.start()
    while not client.metrics().as_dict()["lock_wait_queue_size"]:
        time.sleep(0.001)
    if os.fork() == 0:
        sell("job", 2)
        os._exit(sizes != [1])
    hold.unlock()
    buyer.join()
    print(os.wait()[1], sell("job", 3))
    """
    assert run_program(source, server.url) == "0 2"


def test_a_wait_is_bounded_when_a_free_lock_cannot_be_won(side, rival, admin):
    if int(admin.info("server")["redis_version"].split(".")[0]) < 7:
        pytest.skip("min-replicas-to-write does not stop a script before Redis 7")
    double = side.batched(recording([]))
    rival.get_lock("job").lock(lease=60)
    [endless] = line_up(side, double, [1])
    wait_for_waiters(side.client)
    admin.pipeline().delete("job").config_set("min-replicas-to-write", 1).execute()
    assert isinstance(side.start(double, "job", 2, wait=0.1).exception(PATIENCE_S), Unavailable)
    admin.config_set("min-replicas-to-write", 0)
    assert endless.result(PATIENCE_S) == 2


def test_whatever_the_function_raises_ends_only_its_own_batch(server):
    class Stop(BaseException):
        pass

    def blocking(hold, items):
        if items == [0]:
            raise Stop
        return items

    async def awaited(hold, items):
        if items == [0]:
            (child := asyncio.create_task(asyncio.sleep(60))).cancel()
            await child
        return items

    for kind, function in [(Threads, blocking), (Tasks, awaited)]:
        with closing(kind(server.url)) as side, fastlock.Client(server.url) as rival:
            with rival.get_lock("job"):
                first, second = line_up(side, side.client.batched(max_size=1)(function), [0, 1])
            assert isinstance(first.exception(PATIENCE_S), FastlockError)
            assert second.result(PATIENCE_S) == 1


def test_a_server_that_is_cancelled_before_it_starts_leaves_no_line(server):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client, asyncio.timeout(PATIENCE_S):

            @client.batched()
            async def echo(hold, items):
                return items

            caller = asyncio.create_task(echo("job", 1))
            await asyncio.sleep(0)
            [serving] = asyncio.all_tasks() - {caller, asyncio.current_task()}
            serving.cancel()
            with pytest.raises(FastlockError, match="CancelledError"):
                await caller
            assert await echo("job", 2) == 2

    asyncio.run(main())


def test_a_task_that_outlives_its_batch_may_call_the_function(server):
    async def main():
        async with fastlock.asyncio.Client(server.url) as client:
            followers, may_follow = [], asyncio.Event()

            async def follow():
                await may_follow.wait()
                return await echo("other", "follower")

            @client.batched(max_size=1)
            async def echo(hold, items):
                if items == ["first"]:
                    followers.append(asyncio.create_task(follow()))
                elif items == ["second"]:
                    may_follow.set()
                    return [await followers[0]]
                return items

            return await asyncio.gather(echo("job", "first"), echo("job", "second"))

    assert asyncio.run(main()) == ["first", "follower"]


def test_gevent_may_patch_after_the_client_is_made(server):
    source = """if True:
        import fastlock
        echo = fastlock.Client().batched()(lambda hold, items: items)
        from gevent import monkey
        monkey.patch_all()
        print(echo("job", 1), echo("job", 2))
        """
    assert run_program(source, server.url).endswith("1 2")


def test_a_deadline_that_is_long_past_still_gets_a_free_lock(server):
    with fastlock.Client(server.url, timeout=0.5) as client, fastlock.deadline(0):
        double, late_s = client.batched()(recording([])), time.monotonic() + 0.6
        wait_until(lambda: time.monotonic() > late_s)
        assert [double("job", item) for item in range(50)] == list(range(0, 100, 2))
