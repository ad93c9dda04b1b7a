"""Judges a history. It knows nothing of how the locks work.

These are what it reports, each with what excuses it:

- Two beliefs that overlap, a falling token, or a loss before the promised time: The schedule
  destroyed that very key. Failovers, partitions and migrations are no excuse.
- `LockLost` from an outermost release that began with 0.1 s or more to spare: The key was
  destroyed, or the worker stopped past its lease.
- The loss of a renewed hold: The key was destroyed, or in its last lease the worker was stopped,
  its link or master failed, a planned failover took over half a lease, or the process that relays
  the traffic stood still for a quarter of one.
- A busy answer for a private name: An acquire of it was delayed in the network, less than a lease
  ago.
- A name that is busy for another client half a lease after its release: The same, or its master
  crashed or was cut off meanwhile.
- More holders of a semaphore than its permits: The server's data was destroyed.
- A ledger line from a stale read, one written twice, or one that was refused.
- A missing ledger line that was acknowledged: The server's data was destroyed. An `OutcomeUnknown`
  counts as either result.
- A repeated token, an undocumented error, a key left behind, or a kind that makes no progress.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos.history import LEDGER_LINES, NEVER_NS, PERMITS, SEMAPHORE_NAME

# A release begins a moment after its time is noted, and the lease may end in between.
RELEASE_MARGIN_NS = 100_000_000

DOCUMENTED_ERRORS = {
    "acquire": {"LockTimeout", "Interrupted", "Unavailable"},
    "hold": {"LockLost", "Unavailable"},
    "exclusive": {"LockLost", "Unavailable"},
    "probe": {"LockLost", "Unavailable"},
    "ticket": {"LockLost", "Unavailable"},
    # A full server refuses a command.
    "ledger": {"LockTimeout", "LockLost", "Unavailable", "OutcomeUnknown", "CommandError"},
}


@dataclass
class Verdict:
    violations: list[str] = field(default_factory=list)
    excused: Counter = field(default_factory=Counter)

    @property
    def offences(self):
        return [violation.partition(":")[0] for violation in self.violations]

    def judge(self, offence, evidence, excused=False):
        if excused:
            self.excused[offence] += 1
        else:
            self.violations.append(f"{offence}: {evidence}")


def check(history):
    verdict = Verdict()
    outermost = {}
    for belief in _in_order(history):
        is_outermost = outermost.setdefault(belief.visit, belief) is belief
        if belief.lost_ns != NEVER_NS:
            _check_loss(history, belief, is_outermost, verdict)
    _check_busy_answers(history, verdict)
    _check_ledger(history, verdict)
    check_exclusion(history, verdict)
    for error in history.errors:
        if error.type not in DOCUMENTED_ERRORS.get(error.step, ()):
            verdict.judge("undocumented error", f"{error.type} in {error.step}: {error.text}")
    return verdict


def check_exclusion(history, verdict):
    by_name = defaultdict(list)
    for belief in _in_order(history):
        for name in belief.names:
            by_name[name].append(belief)
    _check_permits(history, by_name.pop(SEMAPHORE_NAME, []), verdict)
    for name, beliefs in by_name.items():
        _check_overlaps(history, name, beliefs, verdict)
        _check_tokens(history, name, beliefs, verdict)


def _in_order(history):
    return sorted(history.beliefs.values(), key=lambda belief: belief.start_ns)


def _robbed(history, belief, name, by_ns):
    """This very key was destroyed by then, after the belief's last lease began.

    A lease counts from when it was asked for. One that was granted or renewed after the
    destruction promises time beyond it, and so has no excuse.
    """
    return any(
        name in destruction.names
        and destruction.start_ns <= by_ns
        and belief.promised_ns <= destruction.end_ns + belief.lease_ns
        for destruction in history.destructions
    )


def _check_loss(history, belief, is_outermost, verdict):
    def affected(periods, since_ns):
        return any(
            one.affects(belief.worker, belief.names, since_ns, belief.lost_ns) for one in periods
        )

    robbed = any(_robbed(history, belief, name, belief.lost_ns) for name in belief.names)
    early = belief.lost_ns < belief.promised_ns
    released_in_time = belief.ended_ns < min(belief.lost_ns, belief.promised_ns - RELEASE_MARGIN_NS)
    # The release of a re-entry leaves the lock held, so a real loss can overtake it.
    if released_in_time and is_outermost:
        paused = not early and affected(history.pauses, belief.ended_ns)
        verdict.judge("false LockLost", belief, robbed or paused)
    elif early:
        verdict.judge("early loss", belief, robbed)
    elif belief.renewed:
        last_lease_ns = belief.promised_ns - belief.lease_ns
        disturbed = affected([*history.pauses, *history.outages], last_lease_ns)
        faults = [fault for fault in history.faults if fault[0] <= belief.lost_ns][-3:]
        verdict.judge("needless loss", f"{belief}, after {faults}", robbed or disturbed)


def _check_busy_answers(history, verdict):
    earlier = defaultdict(list)
    for attempt in sorted(history.attempts, key=lambda attempt: attempt.start_ns):
        before = earlier[attempt.names[0]]
        if attempt.busy:
            excused = _follows_late_acquire(history, attempt, before) or (
                attempt.by_another_client and _follows_crash(history, attempt, before[-1])
            )
            verdict.judge("false busy", attempt, excused)
        before.append(attempt)


def _follows_late_acquire(history, attempt, before):
    """An acquire of this name was kept in the network, and what it won may not have expired."""
    return any(
        delay.affects(one.worker, one.names, one.start_ns, one.end_ns)
        for delay in history.delays
        if attempt.start_ns <= delay.end_ns + attempt.lease_ns
        for one in before
    )


def _follows_crash(history, attempt, previous):
    """The release may have died with a master, and its sender not yet have reached the next."""
    return any(
        crash.affects(attempt.worker, attempt.names, previous.start_ns, attempt.end_ns)
        for crash in history.crashes
    )


def _check_overlaps(history, name, beliefs, verdict):
    standing = []
    for later in beliefs:
        standing = [earlier for earlier in standing if earlier.end_ns > later.start_ns]
        for earlier in standing:
            if earlier.visit != later.visit and not earlier.kind == later.kind == "read":
                # The one that was robbed may have been slow to hear of its grant.
                excused = _robbed(history, earlier, name, later.start_ns) or _robbed(
                    history, later, name, earlier.start_ns
                )
                verdict.judge("overlap", f"{name}: {earlier} and {later}", excused)
        standing.append(later)


def _check_permits(history, beliefs, verdict):
    standing = []
    for later in beliefs:
        standing = [*(earlier for earlier in standing if earlier.end_ns > later.start_ns), later]
        if len(standing) > PERMITS:
            robbed = sum(_robbed(history, one, SEMAPHORE_NAME, later.start_ns) for one in standing)
            verdict.judge("too many permits", standing, len(standing) - robbed <= PERMITS)


def _check_ledger(history, verdict):
    """Deleting the lock's key excuses nothing here."""
    for number, (total, identity) in enumerate(history.ledger, 1):
        if total != number:
            verdict.judge("stale write", f"line {number} has {total}, from {identity}")
            break
    check_bookings(history, [identity for _, identity in history.ledger], verdict)


def check_bookings(history, identities, verdict):
    """`identities` are those of the bookings that the server has at the end."""
    lines = Counter(identities)
    for identity, booking in history.bookings.items():
        if lines[identity] > 1:
            verdict.judge("command run twice", identity)
        elif booking.outcome == "refused" and lines[identity]:
            verdict.judge("refused command ran", identity)
        elif booking.outcome == "written" and not lines[identity]:
            wiped = any(
                LEDGER_LINES in one.names and booking.sent_ns <= one.end_ns
                for one in history.destructions
            )
            verdict.judge("lost write", identity, wiped)


def _check_tokens(history, name, beliefs, verdict):
    highest = None
    visit_of_token = {}
    for belief in beliefs:
        if belief.token is None:
            continue
        if visit_of_token.setdefault(belief.token, belief.visit) != belief.visit:
            verdict.judge("repeated token", f"{name}: {belief}")
        elif highest is None or belief.token >= highest.token:
            highest = belief
        else:
            # Losing the counter is no excuse. A robbed holder that was slow to start has one.
            excused = _robbed(history, belief, name, highest.start_ns)
            verdict.judge("falling token", f"{name}: {highest} and {belief}", excused)
