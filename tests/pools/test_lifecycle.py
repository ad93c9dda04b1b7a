"""Fork, gevent and interpreter exit, each in a program of its own."""

import os

import pytest

from tests.support.programs import run_program
from tests.support.tls import TlsServer


def test_a_forked_child_cannot_free_the_parents_lock(server):
    run_program(
        """
        import os, sys, fastlock
        client = fastlock.Client()
        lock = client.get_lock("name")
        with lock as hold:
            if (pid := os.fork()) == 0:
                assert not hold.held and not lock.is_owned()
                for release in (lock.unlock, hold.unlock):
                    try:
                        release()
                    except fastlock.NotOwner:
                        continue
                    os._exit(3)
                assert lock.try_lock() is None
                with client.get_lock("the child's own"):
                    sys.exit(0)
            assert os.waitpid(pid, 0)[1] == 0
            assert lock.is_owned()
        assert client.metrics().as_dict()["reconnections"] == 0
        """,
        server.url,
    )


def test_forking_while_other_threads_are_in_calls(server):
    run_program(
        """
        import os, threading, fastlock
        client, done = fastlock.Client(timeout=30), threading.Event()

        def work(name):
            while not done.is_set():
                with client.get_lock(name):
                    pass

        threads = [threading.Thread(target=work, args=[f"n{i % 3}"]) for i in range(6)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(25):
                if (pid := os.fork()) == 0:
                    with client.get_lock("n0").lock(wait=30):
                        pass
                    os._exit(0)
                assert os.waitpid(pid, 0)[1] == 0
        finally:
            done.set()
        """,
        server.url,
    )


def test_forking_while_the_first_connection_is_being_made(server):
    run_program(
        """
        import os, threading, time, fastlock
        client, children = fastlock.Client(timeout=20), []
        threading.Thread(target=client.get_lock("parent").is_locked).start()
        for _ in range(15):
            time.sleep(0.0003)
            if (pid := os.fork()) == 0:
                os._exit(client.get_lock("child").is_locked())
            children.append(pid)
        assert not any(os.waitpid(pid, 0)[1] for pid in children)
        """,
        server.url,
    )


def test_a_holder_is_told_though_the_process_is_out_of_threads(server):
    run_program(
        """
        import threading, fastlock
        from tests.support.waiting import wait_until
        client, told = fastlock.Client(watchdog_lease=1), []
        client.get_lock("name").lock(lease=0.5, on_lost=told.append)
        threading.stack_size(1 << 50)
        wait_until(lambda: told)
        client.close()
        """,
        server.url,
    )


def test_a_finalizer_that_releases_on_the_engines_thread_does_not_hang_it():
    with TlsServer() as server:
        run_program(
            """
            import gc, fastlock
            client = fastlock.Client()
            gc.set_threshold(7)  # So that the allocations of TLS often start a collection.

            def suspended(number):
                with client.get_lock(str(number)):
                    yield

            for number in range(500):
                cycle = [suspended(number)]
                next(cycle[0])
                cycle.append(cycle)
            """,
            server.url,
        )


def test_under_gevent_waits_yield_and_renewal_needs_no_hub(server):
    run_program(
        """
        import fastlock
        client = fastlock.Client(watchdog_lease=0.9)  # Made before patching, as with --preload.
        from gevent import monkey
        monkey.patch_all()
        import gevent, redis, os

        lock, order = client.get_lock("name"), []

        def waiter():
            assert lock.try_lock() is None
            with lock:
                order.append("waiter")

        with lock as hold:
            waiting = gevent.spawn(waiter)
            doomed = gevent.spawn(lock.lock)
            while client.metrics().as_dict()["lock_wait_queue_size"] < 2:
                gevent.sleep(0.01)
            doomed.kill()
            redis.Redis.from_url(os.environ["FASTLOCK_URL"]).client_kill_filter(_type="normal")
            monkey.get_original("time", "sleep")(2)
            assert hold.held
            order.append("holder")
        waiting.get(timeout=20)
        assert order == ["holder", "waiter"] and not lock.is_locked()
        assert gevent.wait(timeout=20)
        """,
        server.url,
    )


@pytest.mark.parametrize("repeat", range(3))
def test_exiting_with_locks_held_and_waiters_asleep(server, repeat):
    output = run_program(
        """
        import atexit
        atexit.register(lambda: print(client.get_lock("late").try_lock().held))
        import asyncio, threading, time, fastlock, fastlock.asyncio
        client = fastlock.Client()
        client.get_lock("name").lock(on_lost=print)

        def churn():
            while True:
                with client.get_lock("hot"):
                    pass

        async def wait():
            await fastlock.asyncio.Client().get_lock("name").lock()

        for body in [client.get_lock("name").lock, churn, churn, lambda: asyncio.run(wait())]:
            threading.Thread(target=body, daemon=True).start()
        while client.metrics().as_dict()["hand_overs"] < 100:
            time.sleep(0.01)
        """,
        server.url,
    )
    assert output == "True"


def test_a_block_that_is_left_while_the_interpreter_finalizes(server, admin):
    run_program(
        """
        import fastlock

        def suspended():
            with fastlock.Client() as client, client.get_lock("name"):
                yield

        generator = suspended()
        next(generator)
        """,
        server.url,
    )
    assert not admin.keys()


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="counts threads through /proc")
@pytest.mark.parametrize(
    "ending",
    ["client.close()", "client.try_lock_many([str(os.urandom(8))]); client.close()", "pass"],
    ids=["closed", "closed while holding", "dropped"],
)
def test_a_client_frees_its_threads_sockets_and_memory(server, rival, ending):
    rival.get_lock("busy").lock()
    run_program(
        f"""
        import gc, os, fastlock
        from tests.support.probes import count_allocations
        from tests.support.waiting import wait_until

        def use():
            client = fastlock.Client()
            with client.get_lock("name"):
                assert client.get_lock("busy").try_lock(wait=0.05) is None
            {ending}

        def resources():
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        fastlock.Client().get_lock("has its kind linked")
        before, allocations = resources(), count_allocations()
        for _ in range(10):
            use()
        wait_until(lambda: resources() == before)
        # One more is left: the list of descriptors that a fork closes.
        wait_until(lambda: (gc.collect(), count_allocations())[1] <= allocations + 1)
        """,
        server.url,
    )
