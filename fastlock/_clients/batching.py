"""`@client.batched`: one turn of a lock serves all the callers of this process who wait for it.

Callers of one name join a *line*. Its *server* wins the lock, takes the line's items, calls the
function, releases, and hands out the results. It is a task or a pool's thread and never a caller,
so that a caller who leaves harms nobody, and the function runs in no caller's context.
"""

import os
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from fastlock._base.types import MS, NEVER_NS, Duration
from fastlock._core import (
    AcquireOptions,
    ClientCore,
    Interrupt,
    Job,
    NamedTarget,
    Pause,
    Promise,
    Steps,
    is_answered,
    make_options,
    monotonic_ns,
    traced,
)
from fastlock._errors import FastlockError, Interrupted, LockLost, LockTimeout, Unavailable
from fastlock._kinds.plain import PLAIN
from fastlock._kinds.plans import Attempt, Plan, is_locked, pause

MAX_SIZE = 1_000_000
LONGEST_PAUSE_NS = 200 * MS

# Whose function is running. A task that it starts inherits the list, which is emptied on return.
_calling: ContextVar["list[Lines]"] = ContextVar("fastlock.batched")


class Terms(NamedTuple):
    max_size: int
    lease: Duration | None
    fenced: bool
    label: str | None
    timeout_ns: int  # The client's, for one request.


class Driver(Protocol):
    """What differs between the blocking and the asyncio interface."""

    is_awaited: bool

    def start(self, line: "Line") -> None:
        """Have `line.serve()` run, in a new context."""

    def withdraw(self, line: "Line") -> None:
        """All its callers have left, so it need not be kept until it can be served."""

    def is_overloaded(self) -> bool:
        """Whether a line may have to wait before it is served at all."""

    def is_stopped_by(self, error: BaseException) -> bool:
        """Whether the server must end with that error. Any other ends only the batch."""

    def run(self, job: Job[Any]) -> Awaitable[Any]: ...

    def within(self, hold: Any, body: Callable[[], Awaitable[None]]) -> Awaitable[None]:
        """Run the body in the hold's `with` block."""

    def call(self, hold: Any, items: list[Any]) -> Awaitable[Iterable[Any]]: ...


class Entry:
    """One caller's item, and then what became of it."""

    __slots__ = ("called_ns", "done", "item", "outcome", "traceback")

    def __init__(self, item: Any) -> None:
        self.item = item
        self.called_ns = monotonic_ns()
        self.done = Promise()

    def settle(self, outcome: Any) -> None:
        self.outcome = outcome
        if isinstance(outcome, Exception):
            self.traceback = outcome.__traceback__
        self.done.fulfil()

    def result(self) -> Any:
        outcome, self.outcome = self.outcome, None
        if isinstance(outcome, Exception):  # Others raise it too, so it starts afresh for each.
            raise outcome.with_traceback(self.traceback)
        return outcome


class Lines:
    """Those of one function in one process."""

    def __init__(self, client: ClientCore, terms: Terms, driver: Driver) -> None:
        self.client = client
        self.pid = os.getpid()
        self.terms = terms
        self.driver = driver
        self.mutex = threading.Lock()  # Guards `by_key`, and the `entries` of each line.
        self.by_key: dict[Hashable, Line] = {}

    def join(self, name: str, loop: object, entry: Entry, options: AcquireOptions) -> "Line":
        if self in _calling.get(()):
            raise FastlockError(
                f"a batched function cannot call itself, here for lock {name!r}: it could wait for "
                "its own batch"
            )
        key = name, loop
        with self.mutex:
            line = self.by_key.get(key) or Line(self, name, loop)
            line.admit(entry, options)
            if key not in self.by_key:
                try:
                    self.by_key[key] = line
                    self.driver.start(line)
                except BaseException:
                    line.entries.clear()
                    line.close()
                    raise
        return line

    def leave(self, name: str, loop: object, entry: Entry) -> bool:
        """False if its item has been passed on, or was never in a line."""
        with self.mutex:
            line = self.by_key.get((name, loop))
            if line is None or entry not in line.entries:
                return False
            del line.entries[entry]
            if not (line.entries or line.batch):
                line.close()
                self.driver.withdraw(line)
            return True


class Line:
    """The callers of one name, on one event loop or on none."""

    def __init__(self, lines: Lines, name: str, loop: object) -> None:
        self.lines = lines
        self.entries: OrderedDict[Entry, None] = OrderedDict()  # Those not yet passed on.
        self.batch: list[Entry] = []  # Those that have been, until they are settled.
        self.task: object = None  # Keeps it alive.
        self._key = name, loop
        self._target = NamedTarget(lines.client, name, PLAIN, fenced=lines.terms.fenced)
        self._attempt: Attempt | None = None
        self._closed = Interrupt()

    def admit(self, entry: Entry, options: AcquireOptions) -> None:
        target = self._target
        if target.holds_of(options.owner):
            raise FastlockError(
                f"the caller holds lock {target.name!r}, so its batch could never take it: release "
                "it first, or call the undecorated work with that hold"
            )
        if self.entries and 0 <= options.max_waiters <= len(self.entries):
            target.record_refusal()
            raise LockTimeout(f"lock {target.name!r} has {len(self.entries)} waiters already")
        self.entries[entry] = None

    def close(self) -> None:
        """With the mutex. Later callers get a new line."""
        if self.lines.by_key.get(self._key) is self:
            del self.lines.by_key[self._key]
        self._closed.set()

    def waiting_job(self, entry: Entry, options: AcquireOptions) -> Job[None]:
        """It ends once the entry is settled."""
        deadline_ns = max(entry.called_ns, options.deadline_ns if options.max_waiters else 0)
        return entry.done if deadline_ns == NEVER_NS else Steps(self._await(entry, deadline_ns))

    def _await(self, entry: Entry, deadline_ns: int) -> Plan[None]:
        limit = Pause(self.lines.client, deadline_ns)
        yield [entry.done, limit]
        limit.abandon()
        pause_ns = MS
        while entry in self.entries:
            if error := (yield from self._reason_to_leave(deadline_ns)):
                if self.lines.leave(*self._key, entry):
                    raise error
            else:
                yield [entry.done, pause(self.lines.client, pause_ns)]
                pause_ns = min(2 * pause_ns, LONGEST_PAUSE_NS)
        yield [entry.done]

    def _reason_to_leave(self, deadline_ns: int) -> Plan[FastlockError | None]:
        """At the end of a wait. Only the server can tell a busy lock from an outage."""
        try:
            is_busy = (yield from is_locked(self._target)) or self.lines.driver.is_overloaded()
        except FastlockError as error:
            return error
        # If this line has just won it, the caller's turn has come.
        if self._attempt is not None and is_answered(self._attempt):
            return None
        name = self._target.name
        is_overdue = monotonic_ns() > deadline_ns + self.lines.terms.timeout_ns
        if is_busy or (is_overdue and self.batch):  # The function may work on after its commit.
            return LockTimeout(f"lock {name!r} was still busy when the wait ended")
        if is_overdue:
            return Unavailable(f"lock {name!r} is free, but Redis did not grant it in time")
        return None

    async def serve(self) -> None:
        try:
            has_work = self._has_work()
            while has_work:
                outcomes = await self._serve_batch()
                batch, self.batch = self.batch, []
                try:
                    has_work = self._has_work()
                finally:
                    # Last: a thread that is woken while this one has the GIL must sleep again.
                    for entry, outcome in zip(batch, outcomes, strict=True):
                        entry.settle(outcome)
        except Interrupted:
            pass
        except BaseException as error:
            self.fail(error)
            if self.lines.driver.is_stopped_by(error):
                raise

    def _has_work(self) -> bool:
        if os.getpid() != self.lines.pid:  # The function has forked.
            return False
        with self.lines.mutex:
            if not self.entries:
                self.close()
            return bool(self.entries)

    def fail(self, error: BaseException) -> None:
        """The lock cannot be had, or the server itself is being stopped."""
        with self.lines.mutex:
            self.close()
            entries, self.batch = [*self.batch, *self.entries], []
            self.entries.clear()
        outcome = self._for_callers(error)
        for entry in entries:
            entry.settle(outcome)

    async def _serve_batch(self) -> list[Any]:
        """Returns an outcome for each entry of `batch`."""
        driver, terms, target = self.lines.driver, self.lines.terms, self._target
        options = make_options(
            driver.is_awaited, lease=terms.lease, interrupt=self._closed, label=terms.label
        )
        self._attempt = target.acquire(options)
        hold = await driver.run(traced(self._attempt, target.client, target.name, target.kind_name))
        outcomes: list[Any] | None = None

        async def call_function() -> None:
            nonlocal outcomes
            if items := self._take_batch():
                _calling.set(calling := [self.lines])
                try:
                    outcomes = self._checked(await driver.call(hold, items))
                finally:
                    calling.clear()

        try:
            await driver.within(hold, call_function)
        except BaseException as error:
            if driver.is_stopped_by(error):
                raise
            # The work stands though its release is still being tried.
            if outcomes is None or not isinstance(error, Unavailable):
                if not (self.batch or isinstance(error, LockLost)):
                    raise
                outcomes = [self._for_callers(error)] * len(self.batch)
        return outcomes or []

    def _take_batch(self) -> list[Any]:
        entries = self.entries
        with self.lines.mutex:
            count = min(len(entries), self.lines.terms.max_size)
            self.batch = [entries.popitem(last=False)[0] for _ in range(count)]
            self._attempt = None
        if self.batch:
            self._target.record_batch([entry.called_ns for entry in self.batch])
        return [entry.item for entry in self.batch]

    def _checked(self, results: Iterable[Any]) -> list[Any]:
        advice = "a batched function returns one result for each item, in their order"
        if not isinstance(results, Iterable):
            raise TypeError(f"{advice}, not {type(results).__name__}")
        outcomes = [
            self._for_callers(one) if isinstance(one, BaseException) else one for one in results
        ]
        if len(outcomes) != len(self.batch):
            raise ValueError(f"{advice}, not {len(outcomes)} for {len(self.batch)}")
        return outcomes

    def _for_callers(self, error: BaseException) -> Exception:
        """To a caller, LockTimeout means that its item was not passed on, and a cancellation that
        it was cancelled itself."""
        if isinstance(error, Exception) and not isinstance(error, LockTimeout | StopIteration):
            return error
        wrapper = FastlockError(f"a batch under lock {self._target.name!r} ended in {error!r}")
        wrapper.__cause__ = error
        return wrapper
