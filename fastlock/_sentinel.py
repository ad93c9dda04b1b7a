"""Asks Sentinel who the master is."""

from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass

from fastlock._address import Address, Endpoint
from fastlock._dial import Dialled, Rejected, Unreachable, as_record, as_text
from fastlock._errands import Rest, canvass

FLAGS_OF_DOUBT = {"s_down", "o_down", "failover_in_progress"}
WATCH_INTERVAL_S = 1


@dataclass(frozen=True)
class Opinion:
    """What one sentinel thinks."""

    sentinel: Endpoint
    sentinel_id: str
    peers: dict[str, Endpoint]  # By id.
    master: Endpoint
    epoch: int
    in_doubt: bool
    known_replicas: int
    live_replicas: int
    votes_needed: int


class Sentinels:
    def __init__(self, address: Address, timeout_s: float) -> None:
        self._login = address.seeds[0]
        self._service = address.service
        self._timeout_s = timeout_s
        # The most useful first. Replaced whole, since several threads use it.
        self._sentinels = list(address.sentinels)

    def master(self) -> Endpoint:
        problems = []
        for sentinel in self._sentinels:
            try:
                with Dialled(sentinel, self._timeout_s) as connection:
                    master = self._master_according_to(connection)
            except Unreachable as error:
                problems.append((isinstance(error, Rejected), str(error)))
            else:
                self._prefer(sentinel)
                return master
        kind = Rejected if all(for_good for for_good, _ in problems) else Unreachable
        raise kind(max(problems, default=(True, "no sentinel was given"))[1])

    def watch(self) -> Generator[Endpoint | None, None, None]:
        """The master, or None if nobody says, once a second and over one connection."""
        with Rest() as rest:
            while True:
                rest.take(WATCH_INTERVAL_S)
                try:
                    with Dialled(self._sentinels[0], self._timeout_s) as connection:
                        while connection.endpoint == self._sentinels[0]:
                            yield self._master_according_to(connection)
                            rest.take(WATCH_INTERVAL_S)
                except Unreachable:
                    with suppress(Unreachable):
                        self.master()  # Finds one that answers.
                yield None

    def prefer_the_best_informed(self) -> None:
        """A sentinel that is cut off from the others names the old master for ever."""
        self._opinions()

    def vouch_for(self, master: Endpoint, attached_replicas: float) -> bool:
        """Whether enough sentinels say that this is the master, and that no live replica left it.

        Raises Refused if the user may not ask.
        """
        opinions = self._opinions()
        if not opinions or opinions[0].master != master:
            return False
        if not any(opinion.known_replicas for opinion in opinions):
            return True  # There is nothing to promote.
        agreeing = [opinion for opinion in opinions if opinion.master == master]
        votes = sum(opinion.live_replicas <= attached_replicas for opinion in agreeing)
        return votes >= opinions[0].votes_needed and not any(one.in_doubt for one in agreeing)

    def _opinions(self) -> list[Opinion]:
        """From every sentinel that answers, the newest first."""
        given = self._sentinels
        # By id, so that one sentinel known under two addresses has one vote.
        by_id = {one.sentinel_id: one for one in canvass(given, self._opinion_of, self._timeout_s)}
        peers = {peer_id: at for one in by_id.values() for peer_id, at in one.peers.items()}
        unasked = [at for peer_id, at in peers.items() if peer_id not in by_id and at not in given]
        if unasked and len(given) <= max(one.votes_needed for one in by_id.values()):
            for opinion in canvass(unasked, self._opinion_of, self._timeout_s):
                by_id[opinion.sentinel_id] = opinion
        ranked = sorted(by_id.values(), key=lambda one: (-one.epoch, one.sentinel != given[0]))
        if ranked:
            self._prefer(ranked[0].sentinel)
        return ranked

    def _prefer(self, sentinel: Endpoint) -> None:
        self._sentinels = [sentinel, *(other for other in self._sentinels if other != sentinel)]

    def _master_according_to(self, connection: Dialled) -> Endpoint:
        place = as_text(connection.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service))
        if not place:
            raise Rejected(f"sentinel {connection.endpoint} knows no service {self._service!r}")
        return self._login.at(place[0], int(place[1]))

    def _opinion_of(self, connection: Dialled) -> Opinion:
        master = self._master_according_to(connection)
        state = as_record(connection.ask("SENTINEL", "MASTER", self._service))
        replicas = [*map(as_record, connection.ask("SENTINEL", "REPLICAS", self._service))]
        peers = map(as_record, connection.ask("SENTINEL", "SENTINELS", self._service))
        # Late in a failover, the flags still describe the master that has been replaced.
        describes_master = self._login.at(state["ip"], int(state["port"])) == master
        majority = (int(state["num-other-sentinels"]) + 1) // 2 + 1
        return Opinion(
            sentinel=connection.endpoint,
            sentinel_id=as_text(connection.ask("SENTINEL", "MYID")),
            peers={p["runid"]: connection.endpoint.at(p["ip"], int(p["port"])) for p in peers},
            master=master,
            epoch=int(state["config-epoch"]),
            in_doubt=describes_master and not FLAGS_OF_DOUBT.isdisjoint(state["flags"].split(",")),
            known_replicas=len(replicas),
            live_replicas=sum("s_down" not in replica["flags"] for replica in replicas),
            votes_needed=max(majority, int(state["quorum"])),
        )
