"""Asks a Cluster for its layout."""

from contextlib import suppress
from typing import NamedTuple, TypeAlias

from fastlock._address import Address, Endpoint
from fastlock._dial import Dialled, Unreachable, as_text
from fastlock._errands import canvass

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
            master_id = _own_id(_view_of(connection))
            # Only the routes have the addresses that are meant for clients.
            voters = {self.endpoint(address) for *_, address in self.routes_from(connection)}
        votes = sum(
            any(one.id == master_id and one.serves_slots and one.alive for one in view)
            and _live_replicas(view, master_id) <= attached_replicas
            for view in canvass(voters, _view_of, self._timeout_s)
        )
        return votes > len(voters) // 2


def misses_a_replica(master: Dialled, attached_replicas: int) -> bool:
    """Whether, as far as the master itself knows, a replica of its own lives but has left it."""
    view = _view_of(master)
    return _live_replicas(view, _own_id(view)) > attached_replicas


class _Member(NamedTuple):
    id: str
    master_id: str
    is_myself: bool
    alive: bool
    serves_slots: bool


def _view_of(connection: Dialled) -> list[_Member]:
    view = []
    for line in as_text(connection.ask("CLUSTER", "NODES")).splitlines():
        node_id, _, flag_list, master_id, _, _, _, _, *slots = line.split()
        flags = set(flag_list.split(","))
        alive = flags.isdisjoint({"fail", "fail?", "noaddr"})
        view.append(_Member(node_id, master_id, "myself" in flags, alive, bool(slots)))
    return view


def _own_id(view: list[_Member]) -> str:
    return next(one.id for one in view if one.is_myself)


def _live_replicas(view: list[_Member], master_id: str) -> int:
    return sum(one.alive and one.master_id == master_id for one in view)
