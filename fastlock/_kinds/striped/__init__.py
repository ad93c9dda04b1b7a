"""A fixed set of plain locks, named `<name>:segment0` and so on."""

import os
import random
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakValueDictionary
from zlib import crc32

from fastlock._core import (
    AcquireOptions,
    BaseHold,
    BaseLock,
    ClientCore,
    Kind,
    NamedTarget,
    Operand,
    TakeStripe,
    Target,
    Verb,
    checked_name,
    monotonic_ns,
)
from fastlock._kinds.definition import LOCK_CHANNEL, action, define
from fastlock._kinds.plain import PLAIN, SCRIPTS
from fastlock._kinds.plans import Attempt, Plan

if TYPE_CHECKING:
    from uuid import UUID

LockT = TypeVar("LockT", bound=BaseLock)

MAX_STRIPES = 4096
STRIPES_PER_CALL = 256

_FILES = "plain/plain.lua striped/striped.lua"
_ACQUIRE_ANY = action(_FILES, "acquire_any", Operand.FIELD, Operand.LEASE_MS, Operand.CHOICE)
STRIPE = define(
    Kind(
        "stripe",
        LOCK_CHANNEL,
        strength=PLAIN.strength,
        has_contender=True,
        is_alternative=True,
        releases_by_commands=True,
    ),
    {**SCRIPTS, Verb.ACQUIRE: _ACQUIRE_ANY},
)

_random = random.Random()  # Apart from the module's, which programs seed.
os.register_at_fork(after_in_child=_random.seed)


class AnyStripe(Target):
    kind_name = "stripe"

    def __init__(self, client: ClientCore, name: str, stripes: int) -> None:
        super().__init__(client, name, name)
        self.stripes: list[NamedTarget | None] = [None] * stripes

    def stripe(self, index: int) -> NamedTarget:
        if (stripe := self.stripes[index]) is None:
            name = f"{self.name}:segment{index}"
            stripe = self.stripes[index] = NamedTarget(self.client, name, STRIPE, stripe=index)
        return stripe

    def acquire(self, options: AcquireOptions) -> Attempt:
        return TakeStripe(self, options)

    def go_on(self, options: AcquireOptions, first_round: list[Attempt]) -> Plan[BaseHold | None]:
        for attempt in first_round:
            attempt.result()
        if not (total := len(self.stripes)):
            return None
        start = _random.randrange(total)
        stripes = [self.stripe(index % total) for index in range(start, start + total)]
        hold = yield from self._try_all(options.without_wait(), list(stripes))
        while hold is None and monotonic_ns() < options.deadline_ns:
            hold = yield from _first_freed(options, stripes)
        return hold

    def _try_all(
        self, options: AcquireOptions, stripes: list[NamedTarget]
    ) -> Plan[BaseHold | None]:
        while stripes:
            # One call stops at its first winner. Separate calls cannot, so they go one by one.
            count = STRIPES_PER_CALL if self.client._session().shares_calls else 1
            attempts = [stripe.acquire(options) for stripe in stripes[:count]]
            del stripes[:count]
            if hold := (yield from _first_won(attempts)):
                return hold
            if error := next((attempt.error for attempt in attempts if attempt.error), None):
                raise error
        return None


def _first_won(attempts: list[Attempt]) -> Plan[BaseHold | None]:
    """The others are given up at once. Were they awaited, the winner could be lost meanwhile."""
    while not (winner := next((attempt for attempt in attempts if attempt.value), None)):
        if not (waiting := [attempt for attempt in attempts if not attempt.finished]):
            return None
        yield list(waiting)
    for attempt in attempts:
        if attempt is not winner:
            attempt.abandon()
    return winner.value


def _first_freed(options: AcquireOptions, stripes: list[NamedTarget]) -> Plan[BaseHold | None]:
    """A wait for one stripe may fail, as for one that the caller holds, and the rest go on."""
    attempts = [stripe.acquire(options) for stripe in stripes]
    if hold := (yield from _first_won(attempts)):
        return hold
    errors = [attempt.error for attempt in attempts if attempt.error]
    if errors and (len(errors) == len(attempts) or monotonic_ns() >= options.deadline_ns):
        raise errors[0]
    return None


_in_use: WeakValueDictionary[tuple[int, str, int], AnyStripe] = WeakValueDictionary()


class BaseStripedLock(Generic[LockT]):
    def __init__(
        self, client: ClientCore, name: str, stripes: int, lock_class: Callable[[Target], LockT]
    ) -> None:
        if type(stripes) is not int or not 1 <= stripes <= MAX_STRIPES:
            raise ValueError(f"stripes must be a whole number from 1 to {MAX_STRIPES}")
        self.name = checked_name(name)
        self.stripes = stripes
        self._client = client
        self._lock_class = lock_class
        checked_name(f"{name}:segment{stripes - 1}", "a stripe's name")

    def __repr__(self) -> str:
        return f"<StripedLock {self.name!r} ({self.stripes} stripes)>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._client, self.name, self.stripes, self._lock_class)

    def for_key(self, key: "str | bytes | int | UUID") -> LockT:
        """The lock of the key's stripe: the CRC-32 of its text, modulo `stripes`."""
        if not isinstance(key, (str, bytes, int, sys.modules["uuid"].UUID)):  # A client imports it.
            raise TypeError(
                f"a key must be a str, bytes, int or UUID, not {type(key).__name__}, so that "
                "every process reads it alike"
            )
        stripe = crc32(key if isinstance(key, bytes) else str(key).encode()) % self.stripes
        name = f"{self.name}:segment{stripe}"
        return self._lock_class(NamedTarget(self._client, name, PLAIN, stripe=stripe))

    @cached_property
    def _any(self) -> AnyStripe:
        key = (id(self._client), self.name, self.stripes)  # Its value keeps that id in use.
        return _in_use.get(key) or _in_use.setdefault(key, AnyStripe(self._client, *key[1:]))

    def _any_of(self, among: Iterable[int] | None) -> AnyStripe:
        if among is None:
            return self._any
        chosen = dict.fromkeys(among)
        for index in chosen:
            if type(index) is not int or not 0 <= index < self.stripes:
                raise ValueError(f"among takes stripes from 0 to {self.stripes - 1}, not {index!r}")
        some = AnyStripe(self._client, self.name, 0)
        some.stripes = [*map(self._any.stripe, chosen)]
        return some
