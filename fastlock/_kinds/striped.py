"""A fixed set of plain locks, named `<name>:segment0` and so on."""

import os
import random
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar
from uuid import UUID
from zlib import crc32

from fastlock._core import (
    AcquireOptions,
    BaseHold,
    BaseLock,
    ClientCore,
    Job,
    Kind,
    NamedTarget,
    Operand,
    Steps,
    Target,
    Verb,
    checked_name,
)
from fastlock._kinds.definition import LOCK_CHANNEL, action, define
from fastlock._kinds.plain import PLAIN, SCRIPTS
from fastlock._kinds.plans import Plan, run_all

LockT = TypeVar("LockT", bound=BaseLock)

MAX_STRIPES = 4096
STRIPES_PER_CALL = 256

_ACQUIRE_ANY = action(
    "plain.lua striped.lua", "acquire_any", Operand.FIELD, Operand.LEASE_MS, Operand.CHOICE
)
STRIPE = define(
    Kind("stripe", LOCK_CHANNEL, strength=PLAIN.strength, queues_locally=True, is_alternative=True),
    {**SCRIPTS, Verb.ACQUIRE: _ACQUIRE_ANY},
)

_random = random.Random()  # Apart from the module's, which programs seed.
os.register_at_fork(after_in_child=_random.seed)


class AnyStripe(Target):
    kind_name = "stripe"

    def __init__(self, client: ClientCore, name: str, stripes: int) -> None:
        super().__init__(client, name, name)
        self._stripes = [
            NamedTarget(client, f"{name}:segment{stripe}", STRIPE, stripe=stripe)
            for stripe in range(stripes)
        ]

    def acquire(self, options: AcquireOptions) -> Job[BaseHold | None]:
        return Steps(self._acquire(options))

    def _acquire(self, options: AcquireOptions) -> Plan[BaseHold | None]:
        start = _random.randrange(len(self._stripes))
        stripes = self._stripes[start:] + self._stripes[:start]
        while stripes:
            # One call stops at its first winner. Separate calls cannot, so they go in turn.
            count = STRIPES_PER_CALL if self.client._session().shares_calls else 1
            attempts = [stripe.acquire(options) for stripe in stripes[:count]]
            del stripes[:count]
            yield from run_all(attempts)
            if winners := [attempt for attempt in attempts if attempt.value]:
                for surplus in winners[1:]:
                    surplus.abandon()
                return winners[0].value
            if error := next((attempt.error for attempt in attempts if attempt.error), None):
                raise error
        return None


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

    def for_key(self, key: str | bytes | int | UUID) -> LockT:
        """The lock of the key's stripe: the CRC-32 of its text, modulo `stripes`."""
        if not isinstance(key, str | bytes | int | UUID):
            raise TypeError(
                f"a key must be a str, bytes, int or UUID, not {type(key).__name__}, so that "
                "every process reads it alike"
            )
        stripe = crc32(key if isinstance(key, bytes) else str(key).encode()) % self.stripes
        name = f"{self.name}:segment{stripe}"
        return self._lock_class(NamedTarget(self._client, name, PLAIN, stripe=stripe))

    @cached_property
    def _any(self) -> AnyStripe:
        return AnyStripe(self._client, self.name, self.stripes)
