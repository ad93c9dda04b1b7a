"""A lock that does not lock cannot win."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import pytest

from bench import loops
from bench.libraries import Library
from bench.rounds import NotALock, Runner, observe
from bench.settings import Setting


class Yes:
    """True, and true when awaited."""

    def __await__(self) -> Any:
        yield from ()
        return True


def _connect(*_: object) -> Any:
    return nullcontext(lambda name: nullcontext())


NO_OP = Library(_connect, _connect, attempt=lambda lock: Yes)


@pytest.mark.parametrize(
    ("loop", "complaint"),
    [
        (loops.threads, "a second client"),
        (loops.tasks, "a second client"),
        (loops.one_name, "left the counter at"),
        (loops.refusals, "a second thread"),
    ],
)
def test_a_no_op_lock_is_caught(
    fresh_server: Setting, loop: Callable[..., AbstractContextManager[Runner]], complaint: str
) -> None:
    with pytest.raises(NotALock, match=complaint), loop(NO_OP, fresh_server, 8) as run:
        run(0.3)


def test_a_no_op_lock_that_fools_the_probe_is_caught(fresh_server: Setting) -> None:
    always_refuses = replace(NO_OP, attempt=lambda lock: lambda: False)
    with (
        loops.threads(always_refuses, fresh_server, 1) as run,
        pytest.raises(NotALock, match="the server ran only 0"),
    ):
        observe(run, 0.05, fresh_server, stores_each_pair=True)
