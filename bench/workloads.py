"""What is measured, and who takes part."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import uvloop

from bench import limits, loops, processes
from bench.libraries import COMPATIBLE, LIBRARIES, SEMAPHORE
from bench.rounds import Runner
from bench.settings import Setting

REDISSON = "redisson"
FLOOR, CEILING = "floor", "ceiling"
PLAIN = "plain"  # fastlock's plain lock, where "fastlock" is another kind.
CONTENDERS = (*LIBRARIES, PLAIN, REDISSON, FLOOR, CEILING)
CONTENDERS_BEYOND_LOOPBACK = ("fastlock", "redis-py", REDISSON)

Entry = Callable[[Setting, int], AbstractContextManager[Runner]]


@dataclass(frozen=True)
class Workload:
    title: str
    count: int  # Of threads, tasks or names.
    entries: dict[str, Entry]
    java_loop: str | None = None
    stores_each_pair: bool = True  # The others check exclusion itself, within each round.
    in_every_setting: bool = False


def _blocking(loop: Callable[..., AbstractContextManager[Runner]]) -> dict[str, Entry]:
    return {name: partial(loop, library) for name, library in LIBRARIES.items()}


def _awaiting(loop: Callable[..., AbstractContextManager[Runner]]) -> dict[str, Entry]:
    return {name: partial(loop, one) for name, one in LIBRARIES.items() if one.connect_async}


WORKLOADS = {
    "1_thread": Workload(
        "1 thread",
        1,
        {**_blocking(loops.threads), FLOOR: limits.bare_socket},
        "threads",
        in_every_setting=True,
    ),
    "64_threads": Workload(
        "64 threads, a name each", 64, _blocking(loops.threads), "threads", in_every_setting=True
    ),
    "256_tasks": Workload(
        "256 asyncio tasks, a name each",
        256,
        _awaiting(loops.tasks),
        "tasks",
        in_every_setting=True,
    ),
    "uvloop": Workload(
        "256 uvloop tasks, a name each",
        256,
        _awaiting(partial(loops.tasks, new_loop=uvloop.new_event_loop)),
    ),
    **{
        f"{kind}_{name}": Workload(
            f"{heading}: {title}",
            count,
            {"fastlock": partial(loop, library), PLAIN: partial(loop, LIBRARIES["fastlock"])},
            f"permit_{loop.__name__}" if library is SEMAPHORE else None,
        )
        for kind, heading, library in (
            ("permits", "Semaphores", SEMAPHORE),
            ("compatible", "The compatible lock", COMPATIBLE),
        )
        for name, title, count, loop in (
            ("1_thread", "1 thread", 1, loops.threads),
            ("64_threads", "64 threads", 64, loops.threads),
            ("256_tasks", "256 asyncio tasks", 256, loops.tasks),
        )
    },
    "many": Workload(
        "10,000 names at once",
        10_000,
        {"fastlock": loops.many, CEILING: limits.bare_socket},
        "many",
    ),
    "one_name": Workload(
        "64 threads on one name", 64, _blocking(loops.one_name), "one_name", stores_each_pair=False
    ),
    "refusals": Workload(
        "Refused within the process",
        1,
        _blocking(loops.refusals),
        "refusals",
        stores_each_pair=False,
    ),
    "4_processes": Workload(
        "4 processes of 16 threads on one name",
        16,
        {name: partial(processes.shared_name, name) for name in LIBRARIES},
        stores_each_pair=False,
    ),
}
