"""What is imported, and when."""

import pytest

from fastlock.testing import RedisServer
from tests.support.cluster import Cluster
from tests.support.programs import run_program
from tests.support.sentinel import SentinelSet
from tests.support.tls import TlsServer


@pytest.mark.parametrize("deployment", [RedisServer, TlsServer, SentinelSet, Cluster])
def test_connecting_imports_nothing(deployment):
    """A child that is forked during an import inherits a module's lock, held for ever."""
    source = """
        import sys, fastlock
        client, imported = fastlock.Client(), []
        sys.addaudithook(lambda event, details: event == "import" and imported.append(details[0]))
        with client, client.get_lock("job"):
            pass
        print(imported)
        """
    with deployment() as started:
        assert run_program(source, started.url) == "[]"


def test_modules_for_rare_paths_are_not_imported():
    source = """
        import sys, redis
        before = set(sys.modules)
        import fastlock
        fastlock.Client()
        print(*{"multiprocessing", "fractions", "email.parser"} & (sys.modules.keys() - before))
        """
    assert run_program(source, None) == ""


def test_the_slow_modules_wait_for_the_first_client():
    source = """
        import sys
        before = set(sys.modules)
        import fastlock
        print(*{"redis", "asyncio", "ssl", "uuid"} & (sys.modules.keys() - before))
        """
    assert run_program(source, None) == ""


def test_the_first_client_can_come_after_the_main_thread_has_ended(server):
    source = """
        import threading, fastlock
        def work():
            threading.main_thread().join()
            print(fastlock.Client())
        threading.Thread(target=work).start()
        """
    assert run_program(source, server.url).startswith("<fastlock client")
