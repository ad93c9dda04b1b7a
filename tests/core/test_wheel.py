from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.probes import NumberedWheel

REVOLUTION_MS = 16384
spans_ms = st.one_of(
    st.integers(0, 130),
    st.integers(0, 4 * REVOLUTION_MS),
    st.builds(
        lambda turns, off: turns * REVOLUTION_MS + off, st.integers(1, 3), st.integers(-2, 2)
    ),
)
steps = st.tuples(
    st.sampled_from(["set", "set", "set_past", "cancel", "advance", "pop_one"]),
    st.integers(0, 7),
    spans_ms,
)


@settings(max_examples=400)
@given(st.integers(0, 2**40), st.lists(steps, max_size=40))
def test_it_agrees_with_a_dictionary(now_ms, script):
    wheel, model = NumberedWheel(now_ms), {}
    for action, timer, span_ms in [*script, ("advance", 0, 5 * REVOLUTION_MS)]:
        if action.startswith("set"):
            model[timer] = now_ms + span_ms if action == "set" else max(0, now_ms - span_ms)
            wheel.set(timer, model[timer])
        elif action == "cancel":
            model.pop(timer, None)
            wheel.cancel(timer)
        else:
            now_ms += span_ms
            while (fired := wheel.pop(now_ms)) is not None:
                assert model.pop(fired) <= now_ms
                if action == "pop_one":
                    break
            else:
                assert all(due_ms > now_ms for due_ms in model.values())
                assert wheel.next_ms() > now_ms
        if model:
            assert wheel.next_ms() <= max(now_ms, min(model.values()))
    assert not model
    assert wheel.next_ms() == 2**63 - 1
