"""Real threads for the work that needs Python, also where gevent has patched `threading`."""

import _thread
import logging
import sys
from collections.abc import Callable
from typing import TypeVarTuple

Arguments = TypeVarTuple("Arguments")

log = logging.getLogger("fastlock")


def spawn(body: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """Run in a daemon thread. A greenlet would not do: it stops while its hub is blocked."""
    monkey = sys.modules.get("gevent.monkey")
    start = _thread.start_new_thread
    if monkey is not None:
        start = monkey.get_original("_thread", "start_new_thread")

    def run() -> None:
        try:
            body(*arguments)
        except Exception:
            log.exception("a background task of fastlock failed")
        finally:
            if monkey is not None:  # Patched sockets make a hub, which outlives its thread.
                sys.modules["gevent"].get_hub().destroy(destroy_loop=True)

    start(run, ())


def spawn_or_run(body: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """For work that somebody waits for: when the process is out of threads, late beats never."""
    try:
        spawn(body, *arguments)
    except RuntimeError:
        body(*arguments)
