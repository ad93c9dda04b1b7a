"""Real threads for the work that needs Python, also where gevent has patched `threading`."""

import _thread
import atexit
import logging
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")

EXIT_PATIENCE_S = 2

log = logging.getLogger("fastlock")

_brief_threads: set[object] = set()


def _unpatched(module: Any, name: str) -> Any:
    monkey = sys.modules.get("gevent.monkey")
    return monkey.get_original(module.__name__, name) if monkey else getattr(module, name)


def new_mutex() -> _thread.LockType:
    """One that works between real threads."""
    mutex: _thread.LockType = _unpatched(_thread, "allocate_lock")()
    return mutex


def spawn(
    body: Callable[[*Arguments], object], *arguments: *Arguments, lasting: bool = False
) -> None:
    """Run in a daemon thread. A greenlet would not do: it stops while its hub is blocked."""

    def run() -> None:
        try:
            body(*arguments)
        except Exception:
            log.exception("a background task of fastlock failed")
        finally:
            # Patched sockets make a hub, which would outlive its thread.
            hubs = sys.modules.get("gevent._hub_local")
            if hubs and (hub := hubs.get_hub_if_exists()):
                hub.destroy(destroy_loop=True)
            _brief_threads.discard(token)

    token = object()
    if not lasting:
        _brief_threads.add(token)
    try:
        _unpatched(_thread, "start_new_thread")(run, ())
    except RuntimeError:
        _brief_threads.discard(token)
        raise


def spawn_or_run(body: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
    """For work that somebody waits for: when the process is out of threads, late beats never."""
    try:
        spawn(body, *arguments)
    except RuntimeError:
        body(*arguments)


@atexit.register
def _let_brief_threads_end() -> None:
    """Exiting can crash under a thread that is inside OpenSSL, or that has greenlets."""
    patience_end_s = time.monotonic() + EXIT_PATIENCE_S
    while _brief_threads and time.monotonic() < patience_end_s:
        _unpatched(time, "sleep")(0.005)


os.register_at_fork(after_in_child=_brief_threads.clear)
