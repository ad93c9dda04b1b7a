from dataclasses import replace

import pytest

from tests.chaos.broken import BROKEN
from tests.chaos.checker import check
from tests.chaos.history import Belief, Destruction, Error, History, Journal, Witness, now_ns
from tests.chaos.run import figures, run
from tests.chaos.stages import Lone


@pytest.mark.timeout(300)
def test_every_kind_survives_every_fault_of_a_lone_server(tmp_path):
    history, verdict = run(tmp_path, "lone", seconds=0, seed=1)
    print(figures(history, verdict))
    assert verdict.violations == []
    assert {fault for _, fault in history.faults} >= set(Lone.faults)
    assert history.counts["hand-overs"] and history.counts["re-entries"]


@pytest.mark.parametrize("broken", BROKEN)
def test_a_broken_lock_is_caught(tmp_path, broken):
    _, verdict = run(tmp_path, "lone", seconds=60, seed=1, broken=broken)
    assert "overlap" in offences(verdict)


def offences(verdict):
    return [violation.partition(":")[0] for violation in verdict.violations]


def belief(start, end, *, name="a", kind="plain", token=None):
    """With a lease of 100 that began at `start`."""
    return Belief(f"visit {start}", kind, "threads", [name], token, 100, start, start + 100, end)


def judged(*beliefs, destroyed=None, at=None):
    destructions = [Destruction(frozenset(destroyed), at, at + 1)] if destroyed else []
    return check(History(dict(enumerate(beliefs)), destructions=destructions))


def test_only_readers_and_re_entries_may_overlap():
    reader, writer = belief(0, 50, kind="read"), belief(20, 30, kind="write")
    assert offences(judged(reader, belief(5, 10, kind="read"), writer)) == ["overlap"]
    assert offences(judged(reader, replace(writer, visit=reader.visit))) == []
    assert offences(judged(reader, replace(writer, names=["b"]))) == []
    assert offences(judged(reader, replace(writer, names=["b", "a"]))) == ["overlap"]


def test_a_killed_holder_believes_for_as_long_as_it_was_promised(tmp_path):
    details = "visit", "plain", "threads", ["a"], None, 10**9
    witness = Witness(Journal(tmp_path / "killed.journal"), "hold", details)
    assert witness.look(lambda: 100) and witness.look(lambda: 200)
    [killed] = History().catch_up(tmp_path).beliefs.values()
    assert offences(judged(killed, belief(now_ns() + 150 * 10**9, 1 << 62))) == ["overlap"]
    assert offences(judged(killed, belief(now_ns() + 200 * 10**9, 1 << 62))) == []


@pytest.mark.parametrize(
    ("destroyed", "at", "excused"),
    [("a", 20, True), ("b", 20, False), ("a", 5, False), ("a", 35, False)],
    ids=["between the grants", "another key", "before both", "after both"],
)
def test_the_excuse_is_narrow(destroyed, at, excused):
    verdict = judged(belief(10, 50), belief(30, 40), destroyed=destroyed, at=at)
    assert verdict.excused["overlap"] == excused
    assert offences(verdict) == ([] if excused else ["overlap"])


def test_a_renewal_after_the_destruction_has_no_excuse():
    renewed = replace(belief(10, 50), promised_ns=125)
    assert offences(judged(renewed, belief(30, 40), destroyed="a", at=20)) == ["overlap"]


@pytest.mark.parametrize(
    ("token", "expected"), [(8, []), (7, ["repeated token"]), (1, ["falling token"])]
)
def test_tokens_must_rise_even_after_a_restart(token, expected):
    verdict = judged(belief(0, 10, token=7), belief(30, 40, token=token), destroyed="a", at=20)
    assert offences(verdict) == expected


def test_a_loss_within_the_promised_time_needs_a_cause():
    lost = replace(belief(0, 50), lost_ns=50)
    assert offences(judged(lost)) == ["early loss"]
    assert offences(judged(lost, destroyed="a", at=20)) == []


def test_only_documented_errors_pass():
    errors = [Error(0, "acquire", name, "") for name in ("Unavailable", "LockLost", "OSError")]
    assert offences(check(History(errors=errors))) == ["undocumented error"] * 2
