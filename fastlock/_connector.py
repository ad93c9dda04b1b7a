"""Finds, vets and connects the servers that the engine asks for.

Every attempt has a thread of its own, so that a dead node delays no other.
"""

import math
import os
import re
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from fastlock._address import Endpoint
from fastlock._cluster import ClusterMap, Route
from fastlock._core import Outcome, Role, Session, monotonic_ns
from fastlock._dial import Dialled, Refused, Rejected, Unreachable
from fastlock._errors import UnsafeServer
from fastlock._replicas import ReplicaRequirement
from fastlock._sentinel import Sentinels, vouch_for
from fastlock._settings import Settings
from fastlock._threads import log, spawn
from fastlock._types import MS


def connection_name(client_id: str) -> str:
    """How `fastlock ls` finds the host and process behind a lock's field."""
    return f"fastlock:{client_id}:{re.sub(r'[^!-~]', '_', socket.gethostname())}:{os.getpid()}"


def eviction_policy(info: dict[str, str]) -> str | None:
    """The policy by which the server may evict keys, if it may."""
    policy = info.get("maxmemory_policy", "noeviction")
    return policy if policy != "noeviction" and info.get("maxmemory", "0") != "0" else None


class Connector:
    def __init__(self, session: Session, settings: Settings, client_id: str) -> None:
        self._session = session
        self._settings = settings
        self._name = connection_name(client_id)
        timeout_s = session.silence_s(Role.RENEWING)
        address = settings.address
        self._sentinels = Sentinels(address, timeout_s) if address.sentinels else None
        self._cluster = ClusterMap(address, timeout_s)
        self._seeds = list(address.seeds)
        self._endpoints: dict[int, Endpoint] = {}  # Where each node's links lead.
        self._requirements: defaultdict[Endpoint, ReplicaRequirement] = defaultdict(
            lambda: ReplicaRequirement(settings.watchdog_lease_ms * MS)
        )
        self._vetted: set[Endpoint] = set()
        self._online_replicas = 0  # At a Sentinel master's last survey.
        self._next_try_ns: dict[object, int] = {}
        self._errands: dict[object, object] = {}
        self._warned: set[str] = set()

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s: %s", self._settings.address, message)

    def info_refused(self) -> None:
        self.warn_once("INFO is refused, so replicas and the eviction policy cannot be checked")

    def connect(self, node: int, node_address: str, roles: int) -> None:
        """Serve one CONNECT event."""
        problem, rejection = "", Outcome.PENDING
        try:
            for role in Role:
                if roles >> role & 1 and not self._connect_link(node, node_address, role):
                    break
        except UnsafeServer as error:
            problem, rejection = str(error), Outcome.UNSAFE
        except Rejected as error:
            problem, rejection = str(error), Outcome.UNAVAILABLE
        except Unreachable as error:
            problem = str(error)
            if node == 0:
                self._seeds.append(self._seeds.pop(0))
        except Exception as error:  # A credential provider's, whose text could hold a secret.
            problem = f"connecting to {self._settings.address} raised {type(error).__name__}"
        finally:
            self._session.end_connecting(node, problem.encode(errors="replace"), rejection)

    def _connect_link(self, node: int, node_address: str, role: Role) -> bool:
        """False if the node turned out to be only a way into a Cluster."""
        self._pace((node, role))
        if node_address and node in self._endpoints:
            self.refresh_routes(self._endpoints[node])  # It may have been failed over.
        endpoint = self._locate(node, node_address)
        with Dialled(endpoint, self._session.silence_s(role)) as connection:
            if role is not Role.LISTENING and not self._vet(node, connection):
                return False
            with suppress(Refused):
                connection.ask("CLIENT", "SETNAME", self._name)
            self._session.attach(node, role, connection.take_socket(), endpoint.encrypted)
        return True

    def _locate(self, node: int, node_address: str) -> Endpoint:
        if node_address:
            endpoint = self._cluster.endpoint(node_address)
        else:
            endpoint = self._sentinels.master() if self._sentinels else self._seeds[0]
        if self._endpoints.setdefault(node, endpoint) != endpoint:
            self._session.reconnect(node)  # No link may stay with the old master.
            self._endpoints[node] = endpoint
        return endpoint

    def _vet(self, node: int, connection: Dialled) -> bool:
        endpoint = connection.endpoint
        try:
            info = connection.info()
        except Refused:
            self.info_refused()
            return True
        if "sentinel" in (info.get("redis_mode"), info.get("server_mode")):
            raise Rejected(f"{endpoint} is a sentinel: write redis+sentinel://{endpoint}/SERVICE")
        if node == 0 and info.get("cluster_enabled") == "1":
            with suppress(Refused):  # Then the engine learns the layout from redirections.
                if routes := self._cluster.routes_from(connection):
                    self._set_routes(routes)
                    return False
        if info.get("role") == "slave":
            raise Unreachable(f"{endpoint} is a replica, and locks live on the master")
        policy = eviction_policy(info)
        if policy and not self._settings.allow_eviction and endpoint not in self._vetted:
            raise UnsafeServer(
                f"{endpoint} may evict held locks (maxmemory-policy {policy}): set its "
                "maxmemory-policy to noeviction, or accept the risk with allow_eviction=True"
            )
        self._vetted.add(endpoint)
        if "run_id" in info:
            self._settings.server_ids.add(info["run_id"])
        if self._settings.replicas is None:
            self._decide_on_replicas(node, endpoint, info)
        return True

    def _decide_on_replicas(self, node: int, endpoint: Endpoint, info: dict[str, str]) -> None:
        requirement = self._requirements[endpoint]
        online = sum(",state=online" in value for value in info.values())
        requirement.observe(online)
        required = requirement.stands
        if not online and (required or self._sentinels):
            verdict = self._vouch_for(node, endpoint, int(info.get("connected_slaves", 0)))
            if verdict or (verdict is None and requirement.has_run_out()):
                requirement.lift()
            required = requirement.stands or verdict is False
        self._session.require_replicas(node, int(required))

    def _vouch_for(self, node: int, endpoint: Endpoint, attached: int) -> bool | None:
        """Whether a master with no replica online is still the master. None: nobody can say."""
        with suppress(Refused):
            if self._sentinels:
                # A master that was just promoted has yet to be joined by the one it replaced.
                had_replicas = self._requirements[endpoint].stands
                opinions = self._sentinels.opinions()
                if opinions and opinions[0].master != endpoint:
                    self._session.reconnect(node)
                if not had_replicas and opinions and not opinions[0].live_replicas:
                    return opinions[0].master == endpoint
                return vouch_for(endpoint, opinions, attached if had_replicas else math.inf)
            if node != 0:
                return self._cluster.vouch_for(endpoint, attached)
        return None

    def replicas_surveyed(self, node: int, online: int, attached: int) -> None:
        """The engine reports this about once a second while it writes."""
        endpoint = self._endpoints[node]
        requirement = self._requirements[endpoint]
        requirement.observe(online)
        follows = self._settings.replicas is None
        changed, self._online_replicas = online != self._online_replicas, online
        if follows and not online and (requirement.stands or self._sentinels):
            self._run_errand(node, lambda: self._review_lone_master(node, endpoint, attached))
        elif self._sentinels and (changed or not follows):
            self._run_errand(node, lambda: self._follow_master(node, endpoint))

    def _review_lone_master(self, node: int, endpoint: Endpoint, attached: int) -> None:
        requirement = self._requirements[endpoint]
        verdict = self._vouch_for(node, endpoint, attached)
        if verdict is None:
            self._follow_master(node, endpoint)
            if requirement.has_run_out():
                self._session.reconnect(node)  # A fresh connection has the last word.
        elif verdict and self._endpoints[node] == endpoint:
            requirement.lift()
            self._session.require_replicas(node, 0)

    def _follow_master(self, node: int, endpoint: Endpoint) -> None:
        if self._sentinels and self._sentinels.master() != endpoint:
            self._session.reconnect(node)

    def refresh_routes(self, suspect: Endpoint | None = None) -> None:
        self._run_errand("routes", lambda: self._set_routes(self._cluster.routes(suspect)))

    def routes_wanted(self) -> None:
        """The engine asks no more until it is answered, so this one is never skipped."""
        routes = []
        try:
            self._pace("routes")
            routes = self._cluster.routes()
        finally:
            self._set_routes(routes)

    def _set_routes(self, routes: list[Route]) -> None:
        self._session.set_routes([(first, last, at.encode()) for first, last, at in routes])

    def _run_errand(self, subject: object, errand: Callable[[], None]) -> None:
        """In a thread, unless one on the same subject is under way."""

        def run() -> None:
            try:
                with suppress(Unreachable):
                    self._pace(subject)
                    errand()
            finally:
                del self._errands[subject]

        if self._errands.setdefault(subject, run) is run:
            spawn(run)

    def _pace(self, subject: object) -> None:
        time.sleep(max(0, self._next_try_ns.get(subject, 0) - monotonic_ns()) / 1e9)
        self._next_try_ns[subject] = monotonic_ns() + self._settings.retry_interval_ns
