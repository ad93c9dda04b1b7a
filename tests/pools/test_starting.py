"""A client starts one engine, or none."""

import os

import pytest

from tests.support.programs import run_program


@pytest.fixture(autouse=True)
def metrics_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTLOCK_METRICS_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()"])
def test_callers_that_start_together_share_one_engine(server, metrics_directory, patch):
    run_program(
        f"""
        {patch}
        import threading, fastlock
        client, together = fastlock.Client(timeout=30), threading.Barrier(64)

        def call(name):
            together.wait()
            client.get_lock(name).lock().unlock()

        callers = [threading.Thread(target=call, args=[str(number)]) for number in range(64)]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
        """,
        server.url,
    )
    assert len(os.listdir(metrics_directory)) == 1


def test_a_signal_handler_or_a_fork_may_come_during_the_start(server):
    run_program(
        """
        import os, signal, threading, fastlock

        class Client(fastlock.Client):
            def _start_session(self):
                if interruptions:
                    interruptions.pop()()
                return super()._start_session()

        holds, interruptions = [], [lambda: signal.raise_signal(signal.SIGUSR1)]
        client = Client()
        signal.signal(signal.SIGUSR1, lambda *_: holds.append(client.get_lock("a").lock()))
        assert client.get_lock("a").is_owned() and holds[0].held

        starting, forked = threading.Event(), threading.Event()
        interruptions.append(lambda: (starting.set(), forked.wait()))
        client = Client()
        threading.Thread(target=client.get_lock("b").is_locked).start()
        starting.wait()
        if (pid := os.fork()) == 0:
            os._exit(client.get_lock("b").is_locked())
        forked.set()
        assert os.waitpid(pid, 0)[1] == 0
        """,
        server.url,
    )


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="counts threads through /proc")
def test_a_failed_start_leaves_nothing(server, metrics_directory):
    run_program(
        """
        import os, threading, fastlock
        from tests.support.waiting import wait_until

        def resources():
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        client, errors, before = fastlock.Client(), [], resources()
        threading.stack_size(1 << 50)
        for _ in range(5):
            try:
                client.get_lock("name").lock()
            except RuntimeError as error:
                errors.append(error)
        assert len(errors) == 5
        wait_until(lambda: resources() == before)
        threading.stack_size(0)
        assert client.get_lock("name").try_lock()
        """,
        server.url,
    )
    assert len(os.listdir(metrics_directory)) == 1
