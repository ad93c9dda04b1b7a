"""Finds, vets and connects the servers that the engine asks for.

Every attempt has a thread of its own, so that a dead node delays no other.
"""

import os
import re
import socket
import weakref
from collections.abc import Generator
from contextlib import closing, suppress

from fastlock._address import Endpoint
from fastlock._cluster import ClusterMap, Route
from fastlock._core import Outcome, Role, Session
from fastlock._dial import Dialled, Refused, Rejected, Unreachable
from fastlock._errands import Errands
from fastlock._errors import UnsafeServer
from fastlock._log import log
from fastlock._replicas import ReplicaGuard
from fastlock._sentinel import Sentinels
from fastlock._settings import Settings
from fastlock._threads import spawn
from fastlock._types import MS

CANVASS_INTERVAL_NS = 1000 * MS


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
        self._errands = Errands(settings.retry_interval_ns)
        self._slow_errands = Errands(CANVASS_INTERVAL_NS)
        self._guard = ReplicaGuard(
            session, settings.watchdog_lease_ms * MS, self._errands, self._sentinels, self._cluster
        )
        self._vetted: set[Endpoint] = set()
        self._tried: set[tuple[int, Role]] = set()
        self._warned: set[str] = set()
        if self._sentinels:
            spawn(_follow_master, weakref.ref(self), self._sentinels.watch(), lasting=True)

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
            if self._sentinels:
                self._slow_errands.start(node, self._sentinels.prefer_the_best_informed)
            elif node == 0:
                self._seeds.append(self._seeds.pop(0))
        except Exception as error:  # A credential provider's, whose text could hold a secret.
            problem = f"connecting to {self._settings.address} raised {type(error).__name__}"
        finally:
            self._session.end_connecting(node, problem.encode(errors="replace"), rejection)

    def _connect_link(self, node: int, node_address: str, role: Role) -> bool:
        """False if the node turned out to be only a way into a Cluster."""
        self._errands.pace((node, role))
        if node_address and (node, role) in self._tried:  # It may have been failed over.
            suspect = self._cluster.endpoint(node_address)
            self._errands.start("routes", lambda: self._set_routes(self._cluster.routes(suspect)))
        self._tried.add((node, role))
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
            self._guard.forget(node)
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
            self._guard.connected(node, connection, info)
        return True

    def replicas_surveyed(self, node: int, responsive: int, attached: int) -> None:
        if self._settings.replicas is None:
            self._guard.surveyed(node, self._endpoints[node], responsive, attached)

    def master_named(self, master: Endpoint | None) -> None:
        """A master that Sentinel has replaced goes on taking writes for some seconds."""
        if master and self._endpoints.get(0, master) != master:
            self._session.reconnect(0)

    def routes_wanted(self) -> None:
        """The engine asks no more until it is answered, so this one is never skipped."""
        routes = []
        try:
            self._errands.pace("routes")
            routes = self._cluster.routes()
        finally:
            self._set_routes(routes)

    def _set_routes(self, routes: list[Route]) -> None:
        self._session.set_routes([(first, last, at.encode()) for first, last, at in routes])


def _follow_master(
    owner: weakref.ref[Connector], masters: Generator[Endpoint | None, None, None]
) -> None:
    """Lasts as long as the connector, which lasts as long as its engine."""
    with closing(masters):
        for master in masters:
            if (connector := owner()) is None:
                return
            connector.master_named(master)
            del connector
