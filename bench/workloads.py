"""What is measured, and who takes part."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import uvloop

from bench import limits, loops, processes
from bench.advisory import ADVISORY, POSTGRESQL
from bench.libraries import COMPATIBLE, LIBRARIES, REDLOCK, SEMAPHORE, multi_lock
from bench.peers import GO_CONTENDERS, REDISLOCK, REDSYNC, goroutines
from bench.rounds import Runner
from bench.settings import Setting
from bench.sleepers import sleepers

REDISSON = "redisson"
FLOOR, CEILING, SLEEPERS = "floor", "ceiling", "sleepers"
PLAIN = "plain"  # fastlock's plain lock, where "fastlock" is another kind.
CONTENDERS = (*LIBRARIES, PLAIN, REDISSON, *GO_CONTENDERS, POSTGRESQL, FLOOR, CEILING, SLEEPERS)
CONTENDERS_BEYOND_LOOPBACK = ("fastlock", "redis-py", REDISSON)
DEPLOYMENTS = ("loopback", "delayed", "cluster", "replica", "tls")

Entry = Callable[[Setting, int], AbstractContextManager[Runner]]


@dataclass(frozen=True)
class Workload:
    title: str
    count: int  # Of threads, tasks or names.
    entries: dict[str, Entry]
    java_loop: str | None = None
    stores_each_pair: bool = True  # The others check exclusion itself, within each round.
    settings: tuple[str, ...] = ("loopback",)


def _blocking(loop: Callable[..., AbstractContextManager[Runner]]) -> dict[str, Entry]:
    return {name: partial(loop, library) for name, library in LIBRARIES.items()}


def _awaiting(loop: Callable[..., AbstractContextManager[Runner]]) -> dict[str, Entry]:
    return {name: partial(loop, one) for name, one in LIBRARIES.items() if one.connect_async}


def _go(*contenders: str, members: int = 1) -> dict[str, Entry]:
    return {name: partial(goroutines, name, members) for name in contenders or GO_CONTENDERS}


CALLERS = (
    ("1_thread", "1 thread", 1, loops.threads),
    ("64_threads", "64 threads", 64, loops.threads),
    ("256_tasks", "256 asyncio tasks", 256, loops.tasks),
)
WORKLOADS = {
    "1_thread": Workload(
        "1 thread",
        1,
        {
            **_blocking(loops.threads),
            **_go(),
            POSTGRESQL: partial(loops.threads, ADVISORY),
            FLOOR: limits.bare_socket,
        },
        "threads",
        settings=DEPLOYMENTS,
    ),
    "64_threads": Workload(
        "64 threads, a name each",
        64,
        {
            **_blocking(loops.threads),
            **_go(),
            POSTGRESQL: partial(loops.threads, ADVISORY),
            SLEEPERS: sleepers,
        },
        "threads",
        settings=DEPLOYMENTS,
    ),
    "256_tasks": Workload(
        "256 asyncio tasks, a name each",
        256,
        {**_awaiting(loops.tasks), **_go(), POSTGRESQL: partial(loops.tasks, ADVISORY)},
        "tasks",
        settings=DEPLOYMENTS,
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
        for name, title, count, loop in CALLERS
    },
    **{
        f"multi_{members}_{name}": Workload(
            f"Multi-locks of {members}: {title}",
            count,
            {"fastlock": partial(loop, multi_lock(members)), **_go(REDISLOCK, members=members)},
        )
        for members in (2, 10)
        for name, title, count, loop in CALLERS[::2]
    },
    **{
        f"redlock_{name}": Workload(
            f"RedLocks: {title}",
            count,
            {"fastlock": partial(loop, REDLOCK), **_go(REDSYNC)},
            settings=("three_servers",),
        )
        for name, title, count, loop in CALLERS[::2]
    },
    **{
        f"beside_work_{count}": Workload(
            f"{count} thread{'s' * (count > 1)} beside a computing one",
            count,
            {
                name: partial(loops.threads_beside_work, LIBRARIES[name])
                for name in ("fastlock", "redis-py")
            },
            settings=("loopback",) if count > 1 else ("loopback", "tls"),
        )
        for count in (1, 16, 64)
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
