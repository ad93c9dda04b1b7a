"""Judges a history. It knows nothing of how the locks work."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

DOCUMENTED_ERRORS = {
    "acquire": {"LockTimeout", "Interrupted", "Unavailable"},
    "hold": {"LockLost", "Unavailable"},
}


@dataclass
class Verdict:
    violations: list[str] = field(default_factory=list)
    excused: Counter = field(default_factory=Counter)

    def judge(self, offence, evidence, excused=False):
        if excused:
            self.excused[offence] += 1
        else:
            self.violations.append(f"{offence}: {evidence}")


def check(history):
    verdict = Verdict()
    by_name = defaultdict(list)
    for belief in sorted(history.beliefs.values(), key=lambda belief: belief.start_ns):
        for name in belief.names:
            by_name[name].append(belief)
        if belief.lost_ns < belief.promised_ns:
            excused = any(_robbed(history, belief, name, belief.lost_ns) for name in belief.names)
            verdict.judge("early loss", belief, excused)
    for name, beliefs in by_name.items():
        _check_overlaps(history, name, beliefs, verdict)
        _check_tokens(history, name, beliefs, verdict)
    for error in history.errors:
        if error.type not in DOCUMENTED_ERRORS.get(error.step, ()):
            verdict.judge("undocumented error", f"{error.type} in {error.step}: {error.text}")
    return verdict


def _robbed(history, belief, name, by_ns):
    """The only excuse: this very key was destroyed by then, after the belief's last lease began.

    A lease counts from when it was asked for. One that was granted or renewed after the
    destruction promises time beyond it, and so has no excuse.
    """
    return any(
        name in destruction.names
        and destruction.start_ns <= by_ns
        and belief.promised_ns <= destruction.end_ns + belief.lease_ns
        for destruction in history.destructions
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
