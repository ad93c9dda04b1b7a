"""The checker's judgements, on made-up histories."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.chaos.checker import check
from tests.chaos.history import (
    PERMITS,
    SEMAPHORE_NAME,
    Attempt,
    Belief,
    Booking,
    Destruction,
    Error,
    History,
    Journal,
    Period,
    Witness,
    now_ns,
)
from tests.chaos.stalls import recording_stalls


def belief(start, end, *, name="a", kind="plain", token=None):
    """With a lease of 100 that began at `start`."""
    return Belief(
        f"visit {start}", kind, "threads", [name], token, 100, False, start, start + 100, end
    )


def judged(*beliefs, destroyed=None, at=None):
    destructions = [Destruction(frozenset(destroyed), at, at + 1)] if destroyed else []
    return check(History(dict(enumerate(beliefs)), destructions=destructions))


def test_only_readers_and_re_entries_may_overlap():
    reader, writer = belief(0, 50, kind="read"), belief(20, 30, kind="write")
    assert judged(reader, belief(5, 10, kind="read"), writer).offences == ["overlap"]
    assert judged(reader, replace(writer, visit=reader.visit)).offences == []
    assert judged(reader, replace(writer, names=["b"])).offences == []
    assert judged(reader, replace(writer, names=["b", "a"])).offences == ["overlap"]


def test_a_killed_holder_believes_for_as_long_as_it_was_promised(tmp_path):
    details = "visit", "plain", "threads", ["a"], None, 10**9, False
    witness = Witness(Journal(tmp_path / "killed.journal"), "hold", details)
    assert witness.look(lambda: 100) and witness.look(lambda: 200)
    [killed] = History().catch_up(tmp_path).beliefs.values()
    assert judged(killed, belief(now_ns() + 150 * 10**9, 1 << 62)).offences == ["overlap"]
    assert judged(killed, belief(now_ns() + 200 * 10**9, 1 << 62)).offences == []


@pytest.mark.parametrize(
    ("destroyed", "at", "excused"),
    [("a", 20, True), ("b", 20, False), ("a", 5, False), ("a", 35, False)],
    ids=["between the grants", "another key", "before both", "after both"],
)
def test_the_excuse_is_narrow(destroyed, at, excused):
    verdict = judged(belief(10, 50), belief(30, 40), destroyed=destroyed, at=at)
    assert verdict.excused["overlap"] == excused
    assert verdict.offences == ([] if excused else ["overlap"])


def test_a_renewal_after_the_destruction_has_no_excuse():
    renewed = replace(belief(10, 50), promised_ns=125)
    assert judged(renewed, belief(30, 40), destroyed="a", at=20).offences == ["overlap"]


@pytest.mark.parametrize(
    ("token", "expected"), [(8, []), (7, ["repeated token"]), (1, ["falling token"])]
)
def test_tokens_must_rise_even_after_a_restart(token, expected):
    verdict = judged(belief(0, 10, token=7), belief(30, 40, token=token), destroyed="a", at=20)
    assert verdict.offences == expected


def test_a_loss_within_the_promised_time_needs_a_cause():
    lost = replace(belief(0, 50), lost_ns=50)
    assert judged(lost).offences == ["early loss"]
    assert judged(lost, destroyed="a", at=20).offences == []


def test_only_documented_errors_pass():
    errors = [Error(0, "acquire", name, "") for name in ("Unavailable", "LockLost", "OSError")]
    assert check(History(errors=errors)).offences == ["undocumented error"] * 2


S = 10**9


def lost_hold(*, ended_s, lost_s, renewed=False):
    """Of worker `w`, whose last lease lasts from 10 s to 20 s."""
    times_ns = 0, 20 * S, int(ended_s * S), int(lost_s * S)
    return Belief("w.0/0", "plain", "threads", ["a"], None, 10 * S, renewed, *times_ns)


def period(start_s, end_s, **scope):
    return [Period(start_s * S, end_s * S, **scope)]


@pytest.mark.parametrize(
    ("lost_s", "circumstances", "excused"),
    [
        (16, {}, False),
        (25, {}, False),
        (25, {"outages": period(14, 25)}, False),
        (25, {"pauses": period(15, 24, workers={"w"})}, True),
        (25, {"pauses": period(15, 24, workers={"another"})}, False),
        (25, {"pauses": period(11, 14, workers={"w"})}, False),
        (18, {"pauses": period(15, 17, workers={"w"})}, False),
        (16, {"destructions": [Destruction({"a"}, 12 * S, 13 * S)]}, True),
        (16, {"destructions": [Destruction({"b"}, 12 * S, 13 * S)]}, False),
    ],
)
def test_a_release_that_began_in_time_may_not_report_a_loss(lost_s, circumstances, excused):
    verdict = check(History({0: lost_hold(ended_s=15, lost_s=lost_s)}, **circumstances))
    assert verdict.offences == ([] if excused else ["false LockLost"])
    assert verdict.excused["false LockLost"] == excused


def test_a_late_release_and_that_of_a_re_entry_may_report_a_loss():
    assert judged(lost_hold(ended_s=19.99, lost_s=21)).offences == []
    re_entry = replace(lost_hold(ended_s=15, lost_s=21), start_ns=1)
    assert judged(lost_hold(ended_s=22, lost_s=22), re_entry).offences == []


@pytest.mark.parametrize(
    ("circumstances", "excused"),
    [
        ({}, False),
        ({"outages": period(12, 13)}, True),
        ({"outages": period(2, 9)}, False),
        ({"outages": period(22, 23)}, False),
        ({"outages": period(12, 19, workers={"another"})}, False),
        ({"outages": period(12, 19, names={"b"})}, False),
        ({"pauses": period(12, 21, workers={"w"})}, True),
        ({"pauses": period(12, 21, workers={"another"})}, False),
    ],
)
def test_a_renewed_hold_is_lost_only_to_a_fault_in_its_last_lease(circumstances, excused):
    verdict = check(History({0: lost_hold(ended_s=21, lost_s=21, renewed=True)}, **circumstances))
    assert verdict.offences == ([] if excused else ["needless loss"])
    assert verdict.excused["needless loss"] == excused


def attempt(at_s, *, name="a", busy=False, **details):
    """It takes a second, and asks for a lease of ten."""
    return Attempt([name], "w", 10 * S, at_s * S, (at_s + 1) * S, busy, **details)


@pytest.mark.parametrize(
    ("earlier", "busy_s", "circumstances", "excused"),
    [
        (attempt(5), 9, {}, False),
        (attempt(5), 9, {"outages": period(4, 8), "crashes": period(4, 8)}, False),
        (attempt(5), 17, {"delays": period(4, 8)}, True),
        (attempt(5), 19, {"delays": period(4, 8)}, False),
        (attempt(1), 9, {"delays": period(4, 8)}, False),
        (attempt(5, name="b"), 9, {"delays": period(4, 8)}, False),
        (attempt(5), 9, {"delays": period(4, 8, workers={"another"})}, False),
    ],
)
def test_only_a_delayed_acquire_makes_a_private_name_busy(earlier, busy_s, circumstances, excused):
    verdict = check(History(attempts=[earlier, attempt(busy_s, busy=True)], **circumstances))
    assert verdict.offences == ([] if excused else ["false busy"])
    assert verdict.excused["false busy"] == excused


@pytest.mark.parametrize(
    ("crashes", "excused"),
    [([], False), (period(6, 8), True), (period(1, 4), False), (period(6, 8, names={"b"}), False)],
)
def test_only_a_crash_hides_a_release_from_another_client(crashes, excused):
    attempts = [attempt(5), attempt(11, busy=True, by_another_client=True)]
    verdict = check(History(attempts=attempts, crashes=crashes))
    assert verdict.offences == ([] if excused else ["false busy"])


@pytest.mark.parametrize(
    ("ledger", "outcome", "offences"),
    [
        ([(1, "a"), (2, "b")], "written", []),
        ([(1, "a"), (2, "b")], "unknown", []),
        ([(1, "a")], "unknown", []),
        ([(1, "a")], "written", ["lost write"]),
        ([(1, "a"), (2, "b")], "refused", ["refused command ran"]),
        ([(1, "a"), (1, "b")], "written", ["stale write"]),
        ([(1, "b"), (2, "b")], "unknown", ["command run twice"]),
    ],
)
def test_the_ledger_must_be_exact(ledger, outcome, offences):
    history = History(ledger=ledger, bookings={"b": Booking(outcome, 0)})
    assert check(history).offences == offences


@pytest.mark.parametrize("count", [PERMITS, PERMITS + 1])
def test_permits_must_not_exceed_the_limit(count):
    beliefs = {
        number: Belief(f"w.{number}", "semaphore", "threads", [SEMAPHORE_NAME], None, 9, True, 0, 9)
        for number in range(count)
    }
    assert check(History(beliefs)).offences == ["too many permits"] * (count - PERMITS)


def test_a_record_is_read_only_once_it_is_whole(tmp_path):
    """A reader can see the first page of a write without the second."""
    history, records = History(), 500

    def write_bytewise():
        with (tmp_path / "a.journal").open("wb", buffering=0) as journal:
            for byte in b'["count", "holds", 1]\n' * records:
                journal.write(bytes([byte]))

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write_bytewise)
        while not writing.done():
            history.catch_up(tmp_path)
    assert history.catch_up(tmp_path).counts == {"holds": records}


def test_a_stall_of_the_schedule_is_recorded_as_an_outage():
    history = History()
    with recording_stalls(history, shortest_s=0.1):
        ctypes.PyDLL(None).usleep(300_000)  # It keeps the GIL.
    assert any(one.end_ns - one.start_ns >= 300_000_000 for one in history.outages)
