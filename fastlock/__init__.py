"""Redisson's distributed locks for Python."""

from fastlock import asyncio as asyncio
from fastlock._blocking import Client, Lock, RedLock, StripedLock
from fastlock._client import ReadWriteLock
from fastlock._core import Hold, Interrupt, scope
from fastlock._deadline import deadline
from fastlock._errors import (
    ClientClosed,
    FastlockError,
    Interrupted,
    LockLost,
    LockTimeout,
    NameInUse,
    NotOwner,
    Unavailable,
    UnsafeServer,
)
from fastlock._metrics.snapshot import Metrics

__all__ = [
    "Client",
    "ClientClosed",
    "FastlockError",
    "Hold",
    "Interrupt",
    "Interrupted",
    "Lock",
    "LockLost",
    "LockTimeout",
    "Metrics",
    "NameInUse",
    "NotOwner",
    "ReadWriteLock",
    "RedLock",
    "StripedLock",
    "Unavailable",
    "UnsafeServer",
    "deadline",
    "scope",
]
