"""Runs `on_lost` callbacks where they cannot hold up renewal or reconnection."""

import asyncio
import inspect
import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastlock._threads import log, spawn

MAX_THREADS = 8  # So that a few slow callbacks do not keep other holders from being told.

_due: deque[tuple[Callable[[Any], object], Any]] = deque()
_threads: set[object] = set()
_tasks: set[asyncio.Future[Any]] = set()


def tell(
    on_lost: Callable[[Any], object], hold: Any, loop: asyncio.AbstractEventLoop | None
) -> None:
    if loop is not None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_call_on_loop, on_lost, hold)
            return
    _due.append((on_lost, hold))
    _start_thread()


def _call_on_loop(on_lost: Callable[[Any], object], hold: Any) -> None:
    result = on_lost(hold)
    if inspect.isawaitable(result):
        task = asyncio.ensure_future(result)
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)


def call_those_left() -> None:
    """The supervisor does it itself when no thread could be had: late beats never."""
    if _due and not _threads:
        _call_those_due(None)


def _start_thread() -> None:
    if _due and len(_threads) < MAX_THREADS:
        token = object()
        _threads.add(token)
        try:
            spawn(_call_those_due, token)
        except RuntimeError:
            _threads.discard(token)


def _call_those_due(token: object) -> None:
    try:
        while True:
            try:
                on_lost, hold = _due.popleft()
            except IndexError:
                return
            try:
                if inspect.iscoroutine(result := on_lost(hold)):
                    asyncio.run(result)
            except Exception:
                log.exception("on_lost of lock %r failed", hold.name)
    finally:
        _threads.discard(token)
        _start_thread()  # One may have come while this thread still counted as running.


os.register_at_fork(after_in_child=_due.clear)
os.register_at_fork(after_in_child=_threads.clear)
