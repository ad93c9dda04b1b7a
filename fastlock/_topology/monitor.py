"""Keeps checking that the server which a node's connections lead to is still the one to lock on.

A lone address has no voters. So for some leases after a replica has gone, it is dialled afresh each
second, and followed if it has come to lead to another server.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from fastlock._base.threads import new_mutex
from fastlock._base.types import MS, NEVER_NS, SECOND
from fastlock._core import ConnectionRole, Session, monotonic_ns
from fastlock._topology.acknowledgements import count_acknowledgements
from fastlock._topology.address import Endpoint
from fastlock._topology.confirmation import Confirmation
from fastlock._topology.dial import DirectConnection
from fastlock._topology.errors import CommandDenied, ServerError
from fastlock._topology.fan_out import KeptConnections
from fastlock._topology.handshake import shake_hands
from fastlock._topology.host_names import has_host_name, resolve
from fastlock._topology.periodic import Periodic
from fastlock._topology.replicas import Policy, Poll, Replicas
from fastlock._topology.server_info import ServerInfo
from fastlock._topology.settings import Settings

MIN_REVIEW_INTERVAL_NS = 100 * MS
MAX_REVIEW_INTERVAL_NS = SECOND
STOPPED_REVIEW_INTERVAL_NS = 400 * MS  # At most, while locks or guarded writes are stopped.
MISSING_INFO_INTERVAL_NS = 5 * SECOND  # At most, while a replica is missing.
ADDRESS_WATCH_LEASES = 4  # For so long after a replica has gone, the address is dialled afresh.


class ServerIdentity(NamedTuple):
    endpoint: Endpoint
    id: str | None  # None if it does not say.


class Monitor:
    """Watches one server for as long as a node leads to it. A lone address has no `poll`."""

    def __init__(
        self,
        session: Session,
        settings: Settings,
        node: int,
        server: ServerIdentity,
        poll: Callable[[KeptConnections, int], Poll] | None,  # Given how many replicas are present.
    ) -> None:
        self.server = server
        self._session = session
        self._settings = settings
        self._node = node
        self._poll = poll
        self._sixth_of_lease_ns = settings.watchdog_lease_ms * MS // 6
        self._reviews = Periodic(session, self._review)
        self._name_checks = Periodic(session, self._check_name)
        self._hidden_checks = Periodic(session, self._check_hidden_replicas)
        self._connections = KeptConnections(session.silence_s(ConnectionRole.RENEWING))
        self._info_seen_ns = 0  # When INFO last came or was asked for. Owned by the supervisor.
        self._mutex = new_mutex()  # Guards the rest. Nobody does I/O while holding it.
        self._replicas = Replicas()
        self._info = ServerInfo()
        self._shortfall: int | None = None
        self._confirmation: Confirmation | None = None
        self._has_news = False  # Something has changed, so the next review starts afresh.
        self._is_wanted = False  # The engine has needed a confirmation since the last review.
        self._is_dormant = False  # A replica is missing, but reviews wait until `_is_wanted`.
        self._doubt_since_ns = 0  # About a hidden replica; 0 if there is none.
        self._address_watch_end_ns = 0
        self._peers: dict[ConnectionRole, str] = {}  # The IP address of each connection.
        self._aliases: set[str] = set()  # Other IP addresses of the same server.
        self.is_retired = False

    def start(self, info: ServerInfo) -> None:
        """Set the policy, before the engine gets its first connection to this server."""
        if self._poll is None and has_host_name(self.server.endpoint):
            self._name_checks.schedule(monotonic_ns() + self._sixth_of_lease_ns)
        if (count := self._settings.replicas) is None:
            due_ns = NEVER_NS
            try:
                due_ns = self._decide(info, monotonic_ns(), None)
            finally:
                self._reviews.schedule(self._unless_idle(due_ns))
        else:
            problem = f"too few replicas acknowledged: restore them, or lower replicas={count}"
            self._enforce(Policy(count, count, problem=problem))

    def retire(self) -> None:
        """Leave this server. The node's next connection finds out afresh where it leads."""
        with self._mutex:
            if not self.is_retired:
                self.is_retired = True
                self._session.reconnect(self._node)
        self._reviews.retire()
        self._name_checks.retire()
        self._hidden_checks.retire()
        self._connections.close()

    def record_connection(self, role: ConnectionRole, peer: str) -> None:
        with self._mutex:
            self._peers[role] = peer

    def record_replication_info(self, info: ServerInfo) -> None:
        with self._mutex:
            self._info = info
            changed = self._replicas.observe(info, monotonic_ns())
            self._has_news |= changed
        self._info_seen_ns = monotonic_ns()
        if changed:
            self.review_now()

    def record_shortfall(self, acknowledgements: int) -> None:
        with self._mutex:
            is_news = acknowledgements < len(self._replicas.present) or not self._replicas.listed
            self._shortfall = acknowledgements if is_news else self._shortfall
        if is_news:
            self.review_now()

    def record_confirmation_wanted(self) -> None:
        with self._mutex:
            was_dormant, self._is_dormant, self._is_wanted = self._is_dormant, False, True
        if was_dormant:
            self._reviews.schedule(0)

    @property
    def advice(self) -> str | None:
        confirmation = self._confirmation
        return confirmation.poll.advice if confirmation else None

    def review_now(self) -> None:
        if self._settings.replicas is None:
            with self._mutex:
                self._has_news = True
            self._reviews.schedule(0)

    def tick(self, now_ns: int) -> int:
        """Start whatever is due, and return when to be called again."""
        checks = (self._reviews, self._name_checks, self._hidden_checks)
        due_ns = min([check.start_if_due(now_ns) for check in checks])
        if self.is_retired or not (self._replicas.listed or self._replicas.absent_count):
            return due_ns
        # An idle client reads the replication info too. It then sees a lost replica early, so the
        # pause in new grants is over before it wants a lock; and it sees one come back.
        interval_ns = self._sixth_of_lease_ns
        if self._replicas.absent_count:
            interval_ns = min(interval_ns, MISSING_INFO_INTERVAL_NS)
        if now_ns >= self._info_seen_ns + interval_ns:
            self._info_seen_ns = now_ns
            self._session.ask_replication_info(self._node)
        return min(due_ns, self._info_seen_ns + interval_ns)

    def _retire_unless_master(self, info: ServerInfo, server_id: str | None) -> None:
        if server_id != self.server.id or info.is_replica:
            self.retire()

    def _dial_afresh(self) -> tuple[ServerInfo, str] | None:
        """The server's INFO and IP address, or None if the address has come to lead elsewhere."""
        endpoint = self.server.endpoint
        handshake = shake_hands(endpoint, self._session.silence_s(ConnectionRole.RENEWING))
        with handshake.connection as connection:
            self._retire_unless_master(handshake.info, handshake.server_id(self._settings.prefix))
            return None if self.is_retired else (handshake.info, connection.peer)

    def _review(self) -> int:
        started_ns = monotonic_ns()
        with self._mutex:
            shortfall, self._shortfall = self._shortfall, None
            confirmation = None if self._has_news or shortfall is not None else self._confirmation
            self._has_news = False
        try:
            due_ns = confirmation and self._prolong(confirmation, started_ns)
            if not due_ns:
                self._confirmation, info = None, self._latest_info()
                due_ns = NEVER_NS if info is None else self._decide(info, started_ns, shortfall)
        except ServerError as error:
            problem = f"a replica did not acknowledge, and the master cannot be confirmed: {error}"
            self._session.explain_shortfall(self._node, problem.encode(errors="replace"))
            self._confirmation, due_ns = None, started_ns + MAX_REVIEW_INTERVAL_NS
        time.sleep(max(0, started_ns + MIN_REVIEW_INTERVAL_NS - monotonic_ns()) / SECOND)
        return self._unless_idle(due_ns)

    def _unless_idle(self, due_ns: int) -> int:
        """The voters are left alone, and their connections closed, while no lock needs them."""
        if self._poll is None:
            return due_ns
        is_held = self._session.holds_any()
        with self._mutex:
            self._is_dormant = due_ns != NEVER_NS and not (is_held or self._is_wanted)
            self._is_wanted = False
            if not (self._is_dormant or self.is_retired or due_ns == NEVER_NS):
                return due_ns
        self._connections.close()
        return NEVER_NS

    def _latest_info(self) -> ServerInfo | None:
        if self._poll is None:
            found = self._dial_afresh()
            return found[0] if found else None
        try:
            info = ServerInfo(self._connections.ask(self.server.endpoint, _ask_info))
        except ServerError:
            # A master that accepts no new connection can still be confirmed by the voters.
            return self._info
        self._retire_unless_master(info, info.get("run_id"))
        return None if self.is_retired else info

    def _prolong(self, confirmation: Confirmation, started_ns: int) -> int | None:
        """Returns when to review it again; None if a new decision is needed."""
        policy = confirmation.prolonged(self._connections, started_ns)
        with self._mutex:
            if policy is None or self._has_news or self._replicas.is_out_of_date(started_ns):
                return None
            self._enforce(policy)
        return self._next_poll_ns(policy, started_ns)

    def _decide(self, info: ServerInfo, started_ns: int, shortfall: int | None) -> int:
        """Returns when to review the decision."""
        with self._mutex:
            self._info = info
            self._replicas.observe(info, monotonic_ns(), shortfall)
            if self._replicas.doubts_hidden and not self._doubt_since_ns:
                self._doubt_since_ns = started_ns
                self._hidden_checks.schedule(0)
            if self._poll is None:
                return self._decide_by_address(started_ns)
        poll = self._poll(self._connections, len(self._replicas.present))
        with self._mutex:
            policy = self._replicas.judge_by_poll(poll, monotonic_ns())
            if policy.confirmed_until_ns:
                self._confirmation = Confirmation(poll, policy, started_ns)
            self._enforce(policy)
        return self._next_poll_ns(policy, started_ns)

    def _next_poll_ns(self, policy: Policy, started_ns: int) -> int:
        """After a quarter of the confirmation, so that one failed poll does not let it lapse."""
        if policy.required == policy.present:
            return NEVER_NS
        pause_ns = max(0, policy.confirmed_until_ns - started_ns) // 4
        if not policy.confirms_writes:  # Soon at first, since something is stopped meanwhile.
            waited_ns = started_ns - self._replicas.short_since_ns
            pause_ns = min(pause_ns or NEVER_NS, waited_ns // 8, STOPPED_REVIEW_INTERVAL_NS)
        return started_ns + pause_ns

    def _decide_by_address(self, started_ns: int) -> int:
        replicas, pause_ns = self._replicas, self._sixth_of_lease_ns
        if replicas.missing_since_ns:
            self._address_watch_end_ns = started_ns + ADDRESS_WATCH_LEASES * 6 * pause_ns
        self._enforce(replicas.judge_by_address(started_ns, pause_ns))
        if started_ns >= self._address_watch_end_ns:
            return NEVER_NS
        due_ns = started_ns + min(pause_ns, MAX_REVIEW_INTERVAL_NS)
        for since_ns in replicas.missing_since_ns.values():
            # Often at first, since a replica that was only slow ends the pause by catching up.
            due_ns = min(due_ns, since_ns + pause_ns, started_ns + (started_ns - since_ns) // 4)
        return due_ns

    def _check_hidden_replicas(self) -> int:
        """INFO cannot show whether a hidden replica acknowledges, so try a write and a WAIT."""
        timeout_s = self._session.silence_s(ConnectionRole.COMMANDING)
        with DirectConnection(self.server.endpoint, timeout_s) as connection:
            try:
                count = count_acknowledgements(
                    connection, self._settings.prefix, self._replicas.listed, timeout_s / 2
                )
            except CommandDenied:
                with self._mutex:
                    if len(self._replicas.present) < self._replicas.listed:
                        raise  # WAIT has worked here before, so this refusal is temporary.
                    self._doubt_since_ns = 0
                return NEVER_NS
        with self._mutex:
            self._replicas.record_acknowledged(count)
            changed = self._replicas.observe(self._info, now_ns := monotonic_ns())
            if not self._replicas.doubts_hidden:
                self._doubt_since_ns = 0
            since_ns = self._doubt_since_ns
        if changed:
            self.review_now()
        # Ever more seldom, since there may be no replica at all.
        pause_ns = max((now_ns - since_ns) // 4, MIN_REVIEW_INTERVAL_NS)
        return now_ns + min(pause_ns, self._sixth_of_lease_ns) if since_ns else NEVER_NS

    def _enforce(self, policy: Policy) -> None:
        if not self.is_retired:
            self._session.set_replica_policy(
                self._node,
                required=policy.required,
                present=policy.present,
                listed=self._replicas.listed,
                confirmed_until_ns=policy.confirmed_until_ns,
                confirms_grants=policy.confirms_grants,
                confirms_writes=policy.confirms_writes,
                problem=policy.problem.encode(),
            )

    def _check_name(self) -> int:
        """Follow a host name that has moved, though the old server is still up."""
        due_ns = monotonic_ns() + self._sixth_of_lease_ns
        answers = resolve(self.server.endpoint)
        with self._mutex:
            peers = set(self._peers.values())
        if not answers or (
            answers & (peers | self._aliases) if self.server.id else answers >= peers
        ):
            return due_ns
        found = None
        # Leave even if the new address does not answer, since other clients may be locking there.
        with suppress(ServerError):
            found = self.server.id and self._dial_afresh()
        if found:
            self._aliases.add(found[1])
        else:
            self.retire()
        return due_ns


def _ask_info(connection: DirectConnection) -> bytes:
    """Empty if it is refused."""
    with suppress(CommandDenied):
        return bytes(connection.ask("INFO"))
    return b""
