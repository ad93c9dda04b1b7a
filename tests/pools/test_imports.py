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
        imported = []
        sys.addaudithook(lambda event, details: event == "import" and imported.append(details[0]))
        with fastlock.Client() as client, client.get_lock("job"):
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
        print(*{"multiprocessing", "fractions", "email.parser"} & (sys.modules.keys() - before))
        """
    assert run_program(source, None) == ""
