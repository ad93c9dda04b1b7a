"""When `replicas="auto"` waits for a replica's acknowledgement.

A master whose replica has just been promoted reports no replicas, exactly like one whose replica
has died. So the requirement outlives the replica until something else tells the two apart.

The engine raises the requirement by itself, and only this file lifts it. Several threads run
here with no mutex. `stands` is set after the engine's requirement is raised and cleared before
it is lifted, so none is left with nobody to review it; and after any change the engine surveys
the replicas again, so one that was lifted on old news comes back.
"""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from fastlock._address import Endpoint
from fastlock._cluster import ClusterMap, misses_a_replica
from fastlock._core import Session, monotonic_ns
from fastlock._dial import Dialled, Refused
from fastlock._errands import Errands
from fastlock._sentinel import Sentinels

# A master lists a replica whose host has died as online for a minute more. The engine's survey,
# in src/engine/replies.pxi, has the same limit.
MAX_LAG_S = 3


@dataclass
class Requirement:
    """The state of one master."""

    stands: bool = False
    had_replicas: bool = False
    lifted: bool = False  # Then a replica that is listed but silent does not raise it again.
    alone_since_ns: int | None = None

    def note_replica(self) -> None:
        self.stands = self.had_replicas = True
        self.alone_since_ns = None

    def note_none(self) -> None:
        if self.alone_since_ns is None:
            self.alone_since_ns = monotonic_ns()


class ReplicaGuard:
    def __init__(
        self,
        session: Session,
        patience_ns: int,
        errands: Errands,
        sentinels: Sentinels | None,
        cluster: ClusterMap,
    ) -> None:
        self._session = session
        self._patience_ns = patience_ns
        self._errands = errands
        self._sentinels = sentinels
        self._cluster = cluster
        self._requirements: defaultdict[int, Requirement] = defaultdict(Requirement)

    def forget(self, node: int) -> None:
        """Another server has taken the node's place."""
        self._requirements.pop(node, None)

    def connected(self, node: int, connection: Dialled, info: dict[str, str]) -> None:
        """Decide before the engine gets the connection."""
        requirement = self._requirements[node]
        listed = [line for line in info.values() if ",state=" in line]
        online = [line for line in listed if ",state=online" in line]
        silent = sum(int(lag) > MAX_LAG_S for lag in re.findall(r",lag=(\d+)", " ".join(online)))
        attached = len(listed) - silent
        if len(online) > silent or (online and not (requirement.stands or requirement.lifted)):
            requirement.note_replica()
        if len(online) > silent:
            required = True
        elif not (requirement.stands or self._is_suspect(node, connection, attached)):
            required = False
        elif (verdict := self._vouch_for(node, connection.endpoint, attached)) is not None:
            required = not verdict
        elif self._has_run_out(requirement):
            self._session.reconnect(node)  # Older connections may lead to an older master.
            required = False
        else:
            required = requirement.stands
        if required:
            self._session.require_replicas(node, 1)
            self._requirements[node].stands = True
        else:
            self._lift(node)

    def surveyed(self, node: int, master: Endpoint, responsive: int, attached: int) -> None:
        """The engine reports this about once a second while it writes."""
        requirement = self._requirements[node]
        if responsive:
            requirement.note_replica()
        elif requirement.stands:
            requirement.note_none()
            self._errands.start(node, lambda: self._review(node, master, attached, requirement))

    def _review(self, node: int, master: Endpoint, attached: int, requirement: Requirement) -> None:
        verdict = self._vouch_for(node, master, attached)
        if requirement is not self._requirements[node] or requirement.alone_since_ns is None:
            return  # The master has been replaced, or a replica has come, meanwhile.
        if verdict:
            self._lift(node)
        elif verdict is None and self._has_run_out(requirement):
            self._session.reconnect(node)  # A fresh connection has the last word.

    def _is_suspect(self, node: int, connection: Dialled, attached: int) -> bool:
        """Whether a master that we never saw with a replica may yet have been replaced."""
        with suppress(Refused):
            return bool(self._sentinels) or (node != 0 and misses_a_replica(connection, attached))
        return False

    def _vouch_for(self, node: int, master: Endpoint, attached: int) -> bool | None:
        """Whether a master that no replica answers is still the master. None: nobody can say."""
        with suppress(Refused):
            if self._sentinels:
                # A master that was just promoted has yet to be joined by the one it replaced.
                had_replicas = self._requirements[node].had_replicas
                verdict = self._sentinels.vouch_for(master, attached if had_replicas else math.inf)
                if not verdict and self._sentinels.master() != master:
                    self._session.reconnect(node)
                return verdict
            if node != 0:
                return self._cluster.vouch_for(master, attached)
        return None

    def _has_run_out(self, requirement: Requirement) -> bool:
        """With nobody to ask, time decides: by now a promoted replica would have the address."""
        since_ns = requirement.alone_since_ns
        return since_ns is not None and monotonic_ns() - since_ns >= self._patience_ns

    def _lift(self, node: int) -> None:
        self._requirements[node] = Requirement(lifted=True)
        self._session.require_replicas(node, 0)
