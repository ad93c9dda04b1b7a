"""Waiting for a condition instead of sleeping."""

import time


def wait_until(predicate, timeout=10, *, what=None, ignore=()):
    """Return the first true value of `predicate()`. Exceptions in `ignore` count as false."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause_s = 0.001
    while True:
        # Read before the predicate runs, so a stalled process still gets a last look.
        expired = time.monotonic() >= deadline
        try:
            if last := predicate():
                return last
        except ignore as error:
            last = error
        if expired:
            waited_for = what or _describe(predicate)
            raise AssertionError(f"waited {timeout} s for {waited_for}; last got {last!r}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.02)


def _describe(predicate):
    code = getattr(predicate, "__code__", None)
    return f"{code.co_name} at {code.co_filename}:{code.co_firstlineno}" if code else predicate
