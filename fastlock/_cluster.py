"""Asks a Cluster for its layout."""

from contextlib import suppress
from typing import TypeAlias

from fastlock._address import Address, Endpoint
from fastlock._dial import Dialled, Refused, Unreachable, as_text

Route: TypeAlias = tuple[int, int, str]  # First slot, last slot, "host:port".


class ClusterMap:
    def __init__(self, address: Address, timeout_s: float) -> None:
        self._address = address
        self._timeout_s = timeout_s
        # The next to ask comes first. Replaced whole, since several threads use it.
        self._nodes = list(address.seeds)

    def endpoint(self, node_address: str) -> Endpoint:
        host, _, port = node_address.rpartition(":")
        place = (host, int(port))
        if self._address.remap:
            place = self._address.remap(place)
        return self._address.seeds[0].at(*place)

    def routes_from(self, connection: Dialled) -> list[Route]:
        routes: list[Route] = []
        nodes = list(self._address.seeds)
        for first, last, *servers in as_text(connection.ask("CLUSTER", "SLOTS")):
            addresses = [f"{host or ''}:{port}" for host, port, *_ in servers]
            routes.append((first, last, addresses[0]))
            nodes += map(self.endpoint, addresses)
        if routes:
            self._nodes = list(dict.fromkeys([*filter(nodes.__contains__, self._nodes), *nodes]))
        return routes

    def routes(self, suspect: Endpoint | None = None) -> list[Route]:
        """From the next node that answers, so that one with a stale view is not asked for ever."""
        for node in sorted(self._nodes, key=lambda node: node == suspect):
            self._nodes = [*(other for other in self._nodes if other != node), node]
            with suppress(Unreachable), Dialled(node, self._timeout_s) as connection:
                if routes := self.routes_from(connection):
                    return routes
        return []

    def vouch_for(self, master: Endpoint, attached_replicas: int) -> bool:
        """Whether most masters say that it is one of them, and that no replica has left it alive.

        Raises Refused if the user may not ask.
        """
        with Dialled(master, self._timeout_s) as connection:
            view = _view_of(connection)
        master_id = next(fields[0] for fields in view if "myself" in fields[2])
        masters = [fields for fields in view if _serves_slots(fields)]
        votes = 0
        for fields in masters:
            try:
                voter = self.endpoint(fields[1].partition("@")[0])
                with Dialled(voter, self._timeout_s) as connection:
                    votes += _agrees(_view_of(connection), master_id, attached_replicas)
            except Refused:
                raise
            except Unreachable:
                continue
            if votes > len(masters) // 2:
                return True
        return False


def _view_of(connection: Dialled) -> list[list[str]]:
    """Per node: id, address, flags, its master's id, four more fields, then its slots."""
    return [line.split() for line in as_text(connection.ask("CLUSTER", "NODES")).splitlines()]


def _serves_slots(fields: list[str]) -> bool:
    return "master" in fields[2] and len(fields) > 8


def _agrees(view: list[list[str]], master_id: str, attached_replicas: int) -> bool:
    alive = [fields for fields in view if "fail" not in fields[2]]
    return (
        any(fields[0] == master_id and _serves_slots(fields) for fields in alive)
        and sum(fields[3] == master_id for fields in alive) <= attached_replicas
    )
