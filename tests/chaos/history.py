"""What the workers believed, written so that it survives SIGKILL, and read back.

A belief starts at a clock reading taken before `hold.remaining` was first seen to be positive. It
lasts for all the time that `remaining` promised, unless the holder first noted that it was letting
go or had been told of a loss. So a holder that is killed or stopped goes on believing.
"""

import json
import os
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

# One clock for all the processes of a machine, and the one that leases are counted on.
from fastlock._core import monotonic_ns as now_ns

NEVER_NS = 1 << 63
SEMAPHORE_NAME, PERMITS = "permits", 2
LEDGER = "{ledger}"  # A lock, and the keys that it guards.
LEDGER_TOTAL, LEDGER_LINES = f"{LEDGER}:total", f"{LEDGER}:lines"


class Journal:
    def __init__(self, path):
        self._fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, *record):
        """One system call, so nothing waits in a buffer and threads do not interleave."""
        os.write(self._fd, json.dumps(record).encode() + b"\n")


@dataclass(slots=True)
class Belief:
    visit: str  # Shared by a hold and its re-entries.
    kind: str
    driver: str
    names: list[str]
    token: int | None
    lease_ns: int  # The longest that its visit asked for.
    renewed: bool
    start_ns: int
    promised_ns: int
    ended_ns: int = NEVER_NS
    lost_ns: int = NEVER_NS

    @property
    def end_ns(self):
        return min(self.promised_ns, self.ended_ns)

    @property
    def worker(self):
        return self.visit.partition(".")[0]


class Matching:
    """The names that pass a test."""

    def __init__(self, test):
        self._test = test

    def __contains__(self, name):
        return self._test(name)


EVERY = Matching(lambda name: True)


class Period(NamedTuple):
    """When a fault was active, and the workers and locks that it could affect."""

    start_ns: int
    end_ns: int
    workers: Container[str] = EVERY
    names: Container[str] = EVERY

    def affects(self, worker, names, start_ns, end_ns):
        overlaps = self.start_ns <= end_ns and start_ns <= self.end_ns
        return overlaps and worker in self.workers and any(name in self.names for name in names)


class Attempt(NamedTuple):
    """An acquire of private names, which nobody held at the time."""

    names: list[str]
    worker: str
    lease_ns: int
    start_ns: int
    end_ns: int
    busy: bool
    by_another_client: bool = False  # Than the one that used the name before.


class Destruction(NamedTuple):
    """The schedule destroyed these locks' keys at some moment between the two times."""

    names: Container[str]
    start_ns: int
    end_ns: int


class Booking(NamedTuple):
    """A line that was sent to the ledger. It is "written" or "refused" only if its sender knows."""

    outcome: str
    sent_ns: int


class Error(NamedTuple):
    at_ns: int
    step: str
    type: str
    text: str


@dataclass
class History:
    beliefs: dict[str, Belief] = field(default_factory=dict)
    errors: list[Error] = field(default_factory=list)
    destructions: list[Destruction] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    pauses: list[Period] = field(default_factory=list)  # A worker was stopped.
    outages: list[Period] = field(default_factory=list)  # Renewals could not count.
    delays: list[Period] = field(default_factory=list)  # Requests were kept in the network.
    crashes: list[Period] = field(default_factory=list)  # A master was replaced unannounced.
    faults: list[tuple[int, str]] = field(default_factory=list)
    bookings: dict[str, Booking] = field(default_factory=dict)
    ledger: list[tuple[int, str]] = field(default_factory=list)  # At the end: totals and bookings.
    counts: Counter = field(default_factory=Counter)
    unended: set[str] = field(default_factory=set)
    idle: set[str] = field(default_factory=set)
    last_start_ns: dict[tuple[str, str], int] = field(default_factory=dict)
    _read_bytes: Counter = field(default_factory=Counter)

    def catch_up(self, directory):
        for path in directory.glob("*.journal"):
            with path.open("rb") as journal:
                journal.seek(self._read_bytes[path])
                for line in journal:
                    if not line.endswith(b"\n"):
                        break  # It is being written, and its end would pass for the next line.
                    self._read_bytes[path] += len(line)
                    self._add(json.loads(line))
        return self

    def _add(self, record):
        match record:
            case ["believes", hold, *details]:
                belief = self.beliefs[hold] = Belief(*details)
                self.unended.add(hold)
                party = belief.kind, belief.driver
                self.last_start_ns[party] = max(belief.start_ns, self.last_start_ns.get(party, 0))
            case ["promised", hold, until_ns]:
                self.beliefs[hold].promised_ns = until_ns
            case ["ended", hold, at_ns]:
                self.beliefs[hold].ended_ns = at_ns
                self.unended.remove(hold)
            case ["lost", hold, at_ns]:
                self.beliefs[hold].lost_ns = min(at_ns, self.beliefs[hold].lost_ns)
            case ["attempt", *details]:
                self.attempts.append(Attempt(*details))
            case ["error", *details]:
                self.errors.append(Error(*details))
            case ["booking", identity, *details]:
                self.bookings[identity] = Booking(*details)
            case ["count", what, amount]:
                self.counts[what] += amount
            case ["idle", worker]:
                self.idle.add(worker)
            case _:
                raise ValueError(f"unknown record {record}")


class Witness:
    """Writes one hold's belief to the journal."""

    _SLACK_NS = 1_000_000  # Smaller gains are only jitter between two readings of the clock.

    def __init__(self, journal, identity, details):
        self._journal = journal
        self._identity = identity
        self._details = details
        self._promised_ns = 0

    def look(self, remaining_s):
        """Record what `remaining_s()` promises, and return whether that is anything."""
        before_ns = now_ns()
        left_ns = int(remaining_s() * 1e9)
        until_ns = before_ns + left_ns
        if left_ns and not self._promised_ns:
            self._journal.write("believes", self._identity, *self._details, before_ns, until_ns)
            self._promised_ns = until_ns
        elif left_ns and until_ns > self._promised_ns + self._SLACK_NS:
            self._journal.write("promised", self._identity, until_ns)
            self._promised_ns = until_ns
        elif not left_ns:
            self.note("lost")
        return left_ns > 0

    def note(self, event):
        if self._promised_ns:
            self._journal.write(event, self._identity, now_ns())
