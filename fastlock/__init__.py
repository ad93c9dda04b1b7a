"""Redisson's distributed locks for Python."""

from fastlock import asyncio as asyncio
from fastlock._blocking import Client, Lock, RedLock, Semaphore, StripedLock
from fastlock._client import ReadWriteLock
from fastlock._core import Hold, Interrupt, scope
from fastlock._deadline import deadline
from fastlock._errors import (
    ClientClosed,
    CommandError,
    FastlockError,
    Interrupted,
    LockLost,
    LockTimeout,
    NameInUse,
    NotOwner,
    OutcomeUnknown,
    Unavailable,
    UnsafeServer,
)
from fastlock._kinds.census import Holder, LockInfo
from fastlock._metrics.snapshot import Metrics

__all__ = [
    "Client",
    "ClientClosed",
    "CommandError",
    "FastlockError",
    "Hold",
    "Holder",
    "Interrupt",
    "Interrupted",
    "Lock",
    "LockInfo",
    "LockLost",
    "LockTimeout",
    "Metrics",
    "NameInUse",
    "NotOwner",
    "OutcomeUnknown",
    "ReadWriteLock",
    "RedLock",
    "Semaphore",
    "StripedLock",
    "Unavailable",
    "UnsafeServer",
    "deadline",
    "scope",
]
