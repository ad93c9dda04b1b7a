"""Workloads that need other processes: one name shared among them, and a holder that is killed."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from multiprocessing.synchronize import Event
from typing import Any

from bench.libraries import LEASE_S, LIBRARIES
from bench.loops import Work, contend, counted
from bench.rounds import NotALock, Round, Runner
from bench.settings import Setting, admin

PROCESSES = 4
START_MARGIN_NS = 100_000_000
DOOMED_LEASE_S = 1

_spawn = multiprocessing.get_context("spawn")
_clients = ExitStack()  # In a child.


@cache
def _locks(library: str, setting: Setting, count: int) -> list[Any]:
    get_lock = _clients.enter_context(LIBRARIES[library].connect(setting, LEASE_S))
    return [get_lock("hot") for _ in range(count)]


def _disconnect() -> None:
    _clients.close()


def _contend(
    library: str, setting: Setting, count: int, counter_path: str, seconds: float, start_ns: int
) -> Work:
    return contend(_locks(library, setting, count), counter_path, seconds, start_ns)


@contextmanager
def shared_name(library: str, setting: Setting, count: int) -> Iterator[Runner]:
    """`count` threads in each process."""

    def run(counter_path: str, seconds: float) -> Round:
        start_ns = time.monotonic_ns() + START_MARGIN_NS
        job = partial(_contend, library, setting, count, counter_path, seconds, start_ns)
        parts = [future.result() for future in [child.submit(job) for child in children]]
        waits_ns = [waits for part in parts for waits in part.waits_ns]
        whole = Work(waits_ns, seconds, sum(part.cpu_s for part in parts))
        least_share = min(part.pairs for part in parts) * PROCESSES / whole.pairs
        return replace(whole.as_contended_round(seconds), least_share=least_share)

    with ExitStack() as stack:
        children = [stack.enter_context(ProcessPoolExecutor(1, _spawn)) for _ in range(PROCESSES)]
        for child in children:
            stack.callback(child.submit, _disconnect)
        yield partial(counted, run)


def _hold_until_killed(library: str, setting: Setting, holding: Event) -> None:
    with LIBRARIES[library].connect(setting, DOOMED_LEASE_S) as get_lock, get_lock("doomed"):
        holding.set()
        time.sleep(60)


def takeover_delay_s(library: str, setting: Setting, phase: float) -> float:
    """From the expiry of a killed holder's key to a waiter's having the lock, to within 1 ms.

    The wait begins `phase` of the way through the lease's first half, so that no polling
    interval is always in step with the expiry.
    """

    def wait() -> float:
        with get_lock("doomed"):
            return time.time()

    holding = _spawn.Event()
    holder = _spawn.Process(target=_hold_until_killed, args=(library, setting, holding))
    with (
        LIBRARIES[library].connect(setting, DOOMED_LEASE_S) as get_lock,
        ThreadPoolExecutor(1) as waiter,
    ):
        holder.start()
        try:
            assert holding.wait(60), "the holder did not start"
            time.sleep(phase * DOOMED_LEASE_S / 2)
            acquired = waiter.submit(wait)
            time.sleep(0.05)
        finally:
            holder.kill()
            holder.join()
        at_once = admin(setting.url).pipeline()
        at_once.time()
        at_once.pttl(LIBRARIES[library].key_prefix + "doomed")
        (now_s, now_us), left_ms = at_once.execute()
        delay_s = acquired.result() - (now_s + now_us / 1e6 + left_ms / 1e3)
    if left_ms < 0 or delay_s < -0.002:
        raise NotALock("the waiter had the lock before the holder's key was seen to expire")
    return float(delay_s)
