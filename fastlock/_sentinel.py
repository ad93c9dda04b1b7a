"""Asks Sentinel who the master is."""

from contextlib import suppress
from dataclasses import dataclass

from fastlock._address import Address, Endpoint
from fastlock._dial import Dialled, Refused, Rejected, Unreachable, as_record, as_text

FLAGS_OF_DOUBT = {"s_down", "o_down", "failover_in_progress"}


@dataclass(frozen=True)
class Opinion:
    """What one sentinel thinks."""

    master: Endpoint
    epoch: int
    in_doubt: bool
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
        problem = Unreachable("no sentinel was given")
        for sentinel in self._sentinels:
            try:
                with Dialled(sentinel, self._timeout_s) as connection:
                    master = self._master_according_to(connection)
            except Unreachable as error:
                problem = error
            else:
                self._prefer(sentinel)
                return master
        raise problem

    def opinions(self) -> list[Opinion]:
        """From every sentinel that answers, the newest first. Raises Refused if all forbid it."""
        opinions: dict[str, tuple[Opinion, Endpoint]] = {}
        refusals = []
        to_ask = list(self._sentinels)
        for sentinel in to_ask:
            try:
                with Dialled(sentinel, self._timeout_s) as connection:
                    opinion = self._opinion_of(connection)
                    # By id, so that one sentinel known under two addresses has one vote.
                    opinions[as_text(connection.ask("SENTINEL", "MYID"))] = opinion, sentinel
                    if len(to_ask) < opinion.votes_needed + 1:
                        to_ask += [peer for peer in self._peers(connection) if peer not in to_ask]
            except Refused as refusal:
                refusals.append(refusal)
            except Unreachable:
                continue
        if refusals and not opinions:
            raise refusals[0]
        ranked = sorted(opinions.values(), key=lambda pair: -pair[0].epoch)
        with suppress(IndexError):
            self._prefer(ranked[0][1])
        return [opinion for opinion, _ in ranked]

    def _prefer(self, sentinel: Endpoint) -> None:
        self._sentinels = [sentinel, *(other for other in self._sentinels if other != sentinel)]

    def _master_according_to(self, connection: Dialled) -> Endpoint:
        place = as_text(connection.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service))
        if not place:
            raise Rejected(f"sentinel {connection.endpoint} knows no service {self._service!r}")
        return self._login.at(place[0], int(place[1]))

    def _peers(self, connection: Dialled) -> list[Endpoint]:
        peers = map(as_record, connection.ask("SENTINEL", "SENTINELS", self._service))
        return [connection.endpoint.at(peer["ip"], int(peer["port"])) for peer in peers]

    def _opinion_of(self, connection: Dialled) -> Opinion:
        master = self._master_according_to(connection)
        state = as_record(connection.ask("SENTINEL", "MASTER", self._service))
        replicas = map(as_record, connection.ask("SENTINEL", "REPLICAS", self._service))
        # Late in a failover, the flags still describe the master that has been replaced.
        describes_master = self._login.at(state["ip"], int(state["port"])) == master
        majority = (int(state["num-other-sentinels"]) + 1) // 2 + 1
        return Opinion(
            master,
            epoch=int(state["config-epoch"]),
            in_doubt=describes_master and not FLAGS_OF_DOUBT.isdisjoint(state["flags"].split(",")),
            live_replicas=sum("s_down" not in replica["flags"] for replica in replicas),
            votes_needed=max(majority, int(state["quorum"])),
        )


def vouch_for(master: Endpoint, opinions: list[Opinion], attached_replicas: float) -> bool:
    """Whether enough sentinels say that this is the master, and that no live replica left it."""
    if not opinions or opinions[0].master != master:
        return False
    agreeing = [opinion for opinion in opinions if opinion.master == master]
    votes = sum(opinion.live_replicas <= attached_replicas for opinion in agreeing)
    return votes >= opinions[0].votes_needed and not any(one.in_doubt for one in agreeing)
