"""The rule of `replicas="auto"`.

A grant or renewal counts when every server that could become the master has it, or when whoever
picks the master has just confirmed this one.

A master whose replica has been promoted reports one replica less, exactly like one whose replica
has died. So a replica that goes missing is still required until the sentinels, the other masters
or, failing those, the address tell the two apart. Nothing here does I/O or reads a clock.

A lease that rests on a confirmation ends with it, but a guarded write must last. Voters go on
confirming a master that is cut off until their timeout has passed, so a write needs more: a sign
that the fault is the replica's. Only a second fault can then lose it. Those signs are that the
voters have heard the master since, that their links to the replica are down, that it is on its
first sync, or that it is the master which was just replaced. The client does not dial the replica
itself: that can fail because only the client is cut off, or because the address is private.

Whatever acknowledges is a replica. One that INFO lists with no address or offset is *hidden*. It is
awaited until a WAIT falls short, and is then missed only if it has been seen to acknowledge.
"""

import ipaddress
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

from fastlock._base.types import MS, NEVER_NS, SECOND
from fastlock._topology.address import Endpoint
from fastlock._topology.server_info import Replica, ServerInfo

Place: TypeAlias = tuple[str, int]

MAX_SILENT_S = 2  # A replica reports to its master every second.
CATCH_UP_NS = 1500 * MS
RELAPSE_NS = 5 * SECOND
# Sentinels and masters ping once a second, so less than this leaves no time to renew within.
MIN_DETECTION_NS = 2000 * MS
SHORTFALL = "too few replicas acknowledged the write: see that they keep up with the master"
CONFIRMED_SHORTFALL = (
    "a replica is missing, and either another did not acknowledge the write, or this process did "
    "not get to confirm the master again in time"
)
UNHEARD = (
    "a replica is missing, and guarded writes wait until those who pick the master have heard from "
    "it since: try again in a few seconds, and then check the network around the master"
)
# A replica may have come back unseen in a longer time, and a cut would then be the only fault.
MAX_UNOBSERVED_NS = 12 * SECOND
IN_FLIGHT_NS = 50 * MS  # What a voter hears so soon after a cut may have been sent before it.


class Policy(NamedTuple):
    """What src/engine/net/replication enforces."""

    required: int
    present: int
    confirmed_until_ns: int = 0
    confirms_grants: bool = True
    confirms_writes: bool = False
    problem: str = SHORTFALL


class Vote(NamedTuple):
    """What one sentinel, or one master of a Cluster, thinks of a master and its replicas."""

    hears_master: bool  # It takes it for the master, and does not think it down.
    heard_until_ns: int  # It cannot declare the master down before then.
    known: frozenset[Place]  # The replicas.
    alive: frozenset[Place]
    unreachable: frozenset[Place] = frozenset()  # It has no connection to them.
    heard_ns: int = 0  # It has heard the master since then.
    voter: Endpoint | None = None  # None for the master's own vote.


class Poll(NamedTuple):
    """The votes of those who pick the master, and what it takes for them to decide."""

    votes: Sequence[Vote]
    votes_to_uphold: int  # With so many that hear the master, nobody has replaced it.
    votes_to_confirm: int  # With so many, nobody can start to.
    votes_to_declare: int  # So many must have declared a replica down.
    detection_ns: int  # How long they take to declare a master down; 0 if that is not known.
    doubt_problem: str  # What callers are told while the master is not upheld,
    waiting_problem: str  # and while it is upheld but cannot be confirmed.
    vetoed: bool = False  # A failover is under way, or over.
    deposed: frozenset[Place] = frozenset()  # Former masters that are yet to become replicas.
    shares_addresses: bool = True  # They know a replica by the address that the master lists.
    vote_of: Callable[[Any], Vote] | None = None  # Asks one again, given a connection to it.
    advice: str | None = None  # To be logged if anything relies on the confirmation.


class _Goal(NamedTuple):
    offset: int
    set_ns: int


class _Lapse(NamedTuple):
    """A run of times that a replica fell behind."""

    first_ns: int
    latest_ns: int


class Replicas:
    """One master's replicas, over time."""

    def __init__(self) -> None:
        self.listed = 0  # As the engine counts them: whatever is online.
        self.present: set[Place] = set()  # Those that acknowledge.
        self.missing_since_ns: dict[Place, int] = {}  # Were present, and are still required.
        self._hidden: dict[Place, Replica] = {}  # Under made-up places.
        self._hidden_answers: dict[Place, bool] = {}  # Whether each acknowledged, when last asked.
        self._is_observed = False
        self._syncing: set[Place] = set()
        self._has_synced: set[Place] = set()
        self._lagging: dict[Place, _Goal] = {}
        self._lapses: dict[Place, _Lapse] = {}
        self._candidates: set[Place] = set()
        self._declared: set[Place] = set()
        self.absent_count = 0  # At the last poll.
        self._observed_ns = 0
        self.short_since_ns = 0  # No replica that is still required went missing after this.

    def observe(self, info: ServerInfo, now_ns: int, acknowledgements: int | None = None) -> bool:
        """Take in the master's INFO, and the result of a WAIT that fell short. True on a change."""
        before = self.present, self._syncing, self.listed
        if has_gap := self.absent_count > 0 and self.is_out_of_date(now_ns):
            self.short_since_ns = now_ns
        self._observed_ns = now_ns
        self._is_observed = "role" in info
        self.listed = sum(one.online for one in info.replicas)
        # With no port or offset it is hidden, or a tool such as redis-cli.
        attached = {(one.host, one.port): one for one in info.replicas if one.port or one.offset}
        online = {place: one for place, one in attached.items() if one.online}
        self._find_lagging(online, info.offset, now_ns, acknowledgements)

        # A replica that is still loading its first copy has no lock, so it is not missed if it
        # goes. One that had the data may have been promoted, so it is.
        synced = {place for place, one in online.items() if one.offset or not info.offset}
        loading = online.keys() - synced - self._has_synced
        had_data = (self.present - loading) | (synced - self._has_synced)
        had_data -= {place for place in self._hidden if not self._hidden_answers.get(place)}
        self._has_synced = online.keys() - loading
        self.present = online.keys() - self._lagging.keys()
        self._observe_hidden(info, acknowledgements)
        online |= self._hidden
        self._syncing = attached.keys() - self.present - self._has_synced
        for place in had_data - self.present:
            self.short_since_ns = now_ns
            self.missing_since_ns.setdefault(place, now_ns)
            if place in online:
                self.missing_since_ns[place] = self._lagging_since(place, online[place], now_ns)
        for place in self.present:
            self.missing_since_ns.pop(place, None)
        self._lapses = {place: one for place, one in self._lapses.items() if place in online}
        return has_gap or before != (self.present, self._syncing, self.listed)

    def is_out_of_date(self, now_ns: int) -> bool:
        return now_ns - self._observed_ns > MAX_UNOBSERVED_NS

    @property
    def doubts_hidden(self) -> bool:
        """Whether a hidden replica has not been seen to acknowledge, or has stopped."""
        return not all(map(self._hidden_answers.get, self._hidden))

    def record_acknowledged(self, count: int) -> None:
        """So many have acknowledged a write. It takes effect with the next INFO."""
        named = len(self.present - self._hidden.keys())
        self._hidden_answers |= dict.fromkeys(list(self._hidden)[: max(0, count - named)], True)

    def _observe_hidden(self, info: ServerInfo, acknowledgements: int | None) -> None:
        """Adds those that are awaited to `present`, which has only the others so far."""
        self._hidden = {("", number): one for number, one in enumerate(info.hidden_replicas)}
        answers = {at: one for at, one in self._hidden_answers.items() if at in self._hidden}
        if acknowledgements is not None:
            silent = list(self._hidden)[max(0, acknowledgements - len(self.present)) :]
            answers |= dict.fromkeys(silent, False)
        self._hidden_answers = answers
        self.present |= {place for place in self._hidden if answers.get(place, True)}

    def _find_lagging(
        self, online: dict[Place, Replica], offset: int, now_ns: int, acknowledgements: int | None
    ) -> None:
        """A replica has caught up once it reaches an offset that the master had moments ago."""
        behind = [place for place, one in online.items() if one.offset < offset]
        behind.sort(key=lambda place: online[place].offset)
        short = (
            behind[: max(0, len(online) - acknowledgements)] if acknowledgements is not None else []
        )
        lagging = {}
        for place in behind:
            goal = self._lagging.get(place)
            if goal and online[place].offset < goal.offset:
                is_recent = now_ns - goal.set_ns < CATCH_UP_NS
                lagging[place] = goal if is_recent else _Goal(offset, now_ns)
            elif place in short or online[place].silent_s > MAX_SILENT_S:
                lagging[place] = _Goal(offset, now_ns)
        self._lagging = lagging

    def _lagging_since(self, place: Place, replica: Replica, now_ns: int) -> int:
        """When it fell behind. Lapses close together count as one, so that grants pause once."""
        since_ns = now_ns - max(0, replica.silent_s - 1) * SECOND
        if (lapse := self._lapses.get(place)) and now_ns - lapse.latest_ns < RELAPSE_NS:
            since_ns = lapse.first_ns
        self._lapses[place] = _Lapse(since_ns, now_ns)
        return since_ns

    def judge_by_address(self, now_ns: int, pause_ns: int) -> Policy:
        """The address, dialled afresh at `now_ns`, has led to this master.

        Holds are kept on that. New grants first pause, which gives the address time to move.
        """
        self.missing_since_ns = {
            place: since_ns
            for place, since_ns in self.missing_since_ns.items()
            if now_ns < since_ns + pause_ns
        }
        present = len(self.present)
        if not self.missing_since_ns:
            return Policy(present, present)
        problem = (
            f"a replica has gone missing, so new locks pause for {pause_ns / SECOND:.3g} s in case "
            "it was promoted: try again then, or raise timeout above that"
        )
        return Policy(
            present + len(self.missing_since_ns), present, NEVER_NS, False, False, problem
        )

    def judge_by_poll(self, poll: Poll, now_ns: int) -> Policy:
        agreeing = [] if poll.vetoed else [vote for vote in poll.votes if vote.hears_master]
        upheld = len(agreeing) >= poll.votes_to_uphold
        known = self._candidates.union(*(vote.known for vote in poll.votes))
        if upheld:
            self._declared = {
                place
                for place in known
                if sum(place not in vote.alive for vote in poll.votes) >= poll.votes_to_declare
            }
            self.missing_since_ns.clear()
        else:  # These votes may be from a partition's minority, so they declare no replica down.
            self._declared.difference_update(*(vote.alive for vote in poll.votes))
        self._candidates = candidates = known - self._declared
        if not self._is_observed:  # Without INFO, only WAIT can tell who is there.
            return Policy(len(candidates), len(candidates))

        can_confirm = poll.detection_ns >= MIN_DETECTION_NS
        accounted_for = self.present
        if upheld and not can_confirm:  # Otherwise locking would stop while a new replica syncs.
            accounted_for = accounted_for | self._syncing | poll.deposed
        missing = _count_absent(candidates, accounted_for, known, poll.shares_addresses)
        present = len(self.present)
        required = present + max(missing, len(self.missing_since_ns))
        if required - present > self.absent_count:
            self.short_since_ns = now_ns
        self.absent_count = required - present
        if required == present:
            return Policy(present, present)
        if can_confirm and len(agreeing) >= poll.votes_to_confirm:
            ends_ns = sorted(vote.heard_until_ns for vote in agreeing)
            until_ns = ends_ns[-poll.votes_to_confirm]
            blames = sum(self._blames_replicas(vote, poll, known) for vote in agreeing)
            confirms_writes = blames >= poll.votes_to_confirm
            problem = CONFIRMED_SHORTFALL if confirms_writes else UNHEARD
            return Policy(required, present, until_ns, True, confirms_writes, problem)
        waits = upheld and not can_confirm
        return Policy(
            required, present, problem=poll.waiting_problem if waits else poll.doubt_problem
        )

    def _blames_replicas(self, vote: Vote, poll: Poll, known: Collection[Place]) -> bool:
        """Whether this vote shows that the replicas are not missing because the master is cut off.

        It has heard the master since, or each is absent for a reason that such a cut does not give.
        """
        if vote.heard_ns > self.short_since_ns + IN_FLIGHT_NS:
            return True
        # Each is asked apart, since one that is present under another address may be unreachable.
        attached = self.present | self._syncing | poll.deposed
        return self._candidates <= attached | vote.unreachable or not _count_absent(
            self._candidates, attached, known, poll.shares_addresses
        )


def _count_absent(
    candidates: set[Place], accounted_for: set[Place], known: Collection[Place], comparable: bool
) -> int:
    """A replica that the voters may know under another address stands for any one candidate."""
    strangers = (host for host, port in accounted_for if (host, port) not in known)
    resolves_names = any(is_ip_address(host) for host, _ in known)
    aliases = sum(
        not comparable or (resolves_names and not is_ip_address(host)) for host in strangers
    )
    return max(0, len(candidates - accounted_for) - aliases)


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def slow_failover_advice(
    setting: str, value_ms: int, lease_ms: int, slack: float, renewals: int
) -> str | None:
    """None if a hold outlasts a failover that takes `slack` times that setting, and 2 s more.

    A hold is renewed `renewals` times in each lease.
    """
    longest_ms = int((lease_ms * (renewals - 1) / renewals - 2000) / slack)
    if value_ms <= longest_ms:
        return None
    needed_s = -(-int(value_ms * slack + 2000) * renewals // ((renewals - 1) * 1000))
    lower = f"set it to {longest_ms // 1000 * 1000} or less, or " if longest_ms >= 1000 else ""
    return (
        f"with {setting} at {value_ms}, a failover outlasts the locks that are held: {lower}raise "
        f"watchdog_lease from {lease_ms / 1000:g} s to {needed_s} s"
    )
