"""Keeps repeated work from piling up, or from hammering a server."""

import time
from collections.abc import Callable
from contextlib import suppress

from fastlock._base.background import spawn_or_run
from fastlock._core import monotonic_ns
from fastlock._topology.errors import ServerError


class SingleFlight:
    """At most one call per subject at a time, with at least `interval_ns` between starts."""

    def __init__(self, interval_ns: int) -> None:
        self._interval_ns = interval_ns
        self._next_try_ns: dict[object, int] = {}
        self._under_way: dict[object, object] = {}

    def pace(self, subject: object) -> None:
        if (pause_ns := self._next_try_ns.get(subject, 0) - monotonic_ns()) > 0:
            time.sleep(pause_ns / 1e9)
        self._next_try_ns[subject] = monotonic_ns() + self._interval_ns

    def start(self, subject: object, call: Callable[[], object]) -> None:
        """Make the call in a new thread, unless one on the same subject is under way."""

        def run() -> None:
            try:
                with suppress(ServerError):
                    self.pace(subject)
                    call()
            finally:
                del self._under_way[subject]

        if self._under_way.setdefault(subject, run) is run:
            spawn_or_run(run)
