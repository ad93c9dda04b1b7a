"""The Python thread beside each engine. It passes the engine's events on, and never does I/O."""

import atexit
import logging
import os
import uuid
from typing import Any

import redis

from fastlock._connector import Connector
from fastlock._core import EventKind, Session, monotonic_ns
from fastlock._metrics_files import claim_blocks
from fastlock._notices import call_those_left, tell
from fastlock._settings import Settings
from fastlock._threads import log, spawn, spawn_or_run
from fastlock._types import MS

MIN_SWEEP_INTERVAL_NS = 20 * MS

_running: set[Session] = set()
_exiting = False


class Supervisor:
    """Has no reference to the client, which can therefore be dropped."""

    def __init__(self, settings: Settings) -> None:
        client_id = str(uuid.uuid4())
        self._pooled = claim_blocks(settings.metric_groups)
        self.session = Session(
            client_id=client_id.encode(),
            lease_ms=settings.watchdog_lease_ms,
            timeout_ns=settings.timeout_ns,
            retry_ns=settings.retry_interval_ns,
            follows_replicas=settings.replicas is None,
            broadcasts=settings.broadcast,
            group_count=1 + len(settings.metric_groups),
            pooled_blocks=[block.memory for block in self._pooled],
            tell=tell,
        )
        self._encrypted = settings.address.seeds[0].encrypted
        self._connector = Connector(self.session, settings, client_id)
        # Twice per renewal, so that an owner that has ended gets one more renewal at most.
        self._sweep_interval_ns = max(MIN_SWEEP_INTERVAL_NS, settings.watchdog_lease_ms * MS // 6)
        _running.add(self.session)
        spawn(self._run, lasting=True)

    def _run(self) -> None:
        sweep_ns = 0
        while self.session in _running:
            if monotonic_ns() >= sweep_ns:
                self.session.drop_ended_owners()
                sweep_ns = monotonic_ns() + self._sweep_interval_ns
            call_those_left()
            due_ns = sweep_ns if _exiting else min(sweep_ns, self._connector.tick(monotonic_ns()))
            for kind, details in self.session.take_events(max(0, due_ns - monotonic_ns())):
                try:
                    self._handle(kind, *details)
                except Exception:
                    log.exception("fastlock could not handle %s", kind.name)

    def _handle(self, kind: EventKind, *details: Any) -> None:
        connector = self._connector
        match kind:
            case EventKind.HOLD_LOST:
                key, reason, ran_out = details
                level = logging.DEBUG if ran_out else logging.WARNING
                log.log(level, "lock %r was lost: %s", key, reason)
            case EventKind.HOLD_ABANDONED:
                log.warning(
                    "lock %r was never released and no longer can be, so it is left to expire",
                    details[0],
                )
            case EventKind.HOLD_OVERDUE:
                log.warning("lock %r has reached max_hold, so it is left to expire", details[0])
            case EventKind.CONNECT if self._encrypted and _exiting:
                pass  # Exit is waiting for the threads that are inside OpenSSL.
            case EventKind.CONNECT:
                spawn_or_run(connector.connect, *details[:3])
            case EventKind.REFRESH_ROUTES:
                spawn_or_run(connector.routes_wanted)
            case EventKind.REPLICAS_SURVEYED:
                connector.replicas_surveyed(details[0], details[3])
            case EventKind.REPLICAS_FELL_SHORT:
                connector.replicas_fell_short(details[0], details[2])
            case EventKind.TLS_DROPPED:
                details[0].close()
            case EventKind.INFO_REFUSED:
                connector.info_refused()
            case EventKind.WAIT_REFUSED:
                connector.warn_once("WAIT is refused, so a failover can lose a lock")
            case EventKind.CHANNELS_REFUSED:
                connector.warn_once("SUBSCRIBE is refused, so waiters poll")
            case EventKind.ENGINE_STOPPED:
                _running.discard(self.session)
                connector.close()
                for block in self._pooled:
                    block.give_up()
                self.session.finish_closing()


@atexit.register
def _prepare_for_exit() -> None:
    global _exiting
    for session in list(_running):
        session.prepare_for_exit()
    _exiting = True


# Whatever a first connection imports is imported now. A child that was forked while a connecting
# thread held a module's import lock could never connect.
redis.Connection()  # type: ignore[no-untyped-call]
"".encode("idna")

os.register_at_fork(after_in_child=_running.clear)
