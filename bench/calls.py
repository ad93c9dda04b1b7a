"""Every kind and call, by thread, task or greenlet.

It is a program, since gevent must patch a process before anything else runs:
python -m bench.calls URL INTERFACE WORKERS ROUNDS SECONDS [CALL...] prints each call's median rate.
"""

import sys

if __name__ == "__main__" and sys.argv[2] == "greenlet":
    from gevent import monkey

    monkey.patch_all()

import asyncio
import json
from collections.abc import Callable
from functools import partial
from statistics import median
from time import monotonic_ns
from typing import Any

import fastlock
from bench.loops import run_threads
from bench.rounds import observe
from bench.settings import Setting

INTERFACES = ("thread", "task", "greenlet")
STRIPES = 256


def _block(lock: Any, is_awaited: bool) -> Callable[[], Any]:
    def turn() -> None:
        with lock:
            pass

    async def awaited_turn() -> None:
        async with lock:
            pass

    return awaited_turn if is_awaited else turn


def _pair(
    acquire: Callable[[], Any], is_awaited: bool, end: Callable[[Any], Any] = lambda h: h.unlock()
) -> Callable[[], Any]:
    def turn() -> None:
        while not (hold := acquire()):
            pass
        end(hold)

    async def awaited_turn() -> None:
        while not (hold := await acquire()):
            pass
        await end(hold)

    return awaited_turn if is_awaited else turn


def _exclusive(client: Any, name: str, is_awaited: bool) -> Callable[[], Any]:
    def work(order: str) -> None:
        pass

    async def awaited_work(order: str) -> None:
        pass

    return partial(client.exclusive("job:{order}")(awaited_work if is_awaited else work), name)


# Each makes one worker's turn from a client, a name of that worker's, and whether it is awaited.
CALLS: dict[str, Callable[[Any, str, bool], Callable[[], Any]]] = {
    "plain": lambda c, name, a: _block(c.get_lock(name), a),
    "try_lock(lease=)": lambda c, name, a: _pair(partial(c.get_lock(name).try_lock, lease=30), a),
    "fenced": lambda c, name, a: _block(c.get_lock(name, fenced=True), a),
    "fair": lambda c, name, a: _block(c.get_fair_lock(name), a),
    "read": lambda c, name, a: _block(c.get_read_write_lock(name).read, a),
    "write": lambda c, name, a: _block(c.get_read_write_lock(name).write, a),
    "semaphore": lambda c, name, a: _block(c.get_semaphore(f"permits:{name}", 1), a),
    "multi of 2": lambda c, name, a: _block(c.get_multi_lock(name, f"{name}:b"), a),
    "try_lock_any": lambda c, name, a: _pair(c.get_striped_lock("stock", STRIPES).try_lock_any, a),
    "exclusive": _exclusive,
    "label=": lambda c, name, a: _pair(partial(c.get_lock(name).lock, label="bench"), a),
    "commit": lambda c, name, a: _pair(
        c.get_lock(name).lock, a, lambda hold: hold.commit(("INCR", f"{name}:count"))
    ),
}


def _repeat(turn: Callable[[], None], deadline_ns: int) -> list[int]:
    turns = [0]
    turn()
    while monotonic_ns() < deadline_ns:
        turn()
        turns.append(0)
    return turns


async def _repeat_awaited(turn: Callable[[], Any], deadline_ns: int) -> list[int]:
    turns = [0]
    await turn()
    while monotonic_ns() < deadline_ns:
        await turn()
        turns.append(0)
    return turns


def rates(
    url: str, interface: str, workers: int, rounds: int, seconds: float, calls: list[str]
) -> dict[str, float]:
    is_awaited, setting = interface == "task", Setting(url, (url,))
    client = fastlock.asyncio.Client(url) if is_awaited else fastlock.Client(url)

    async def gather(turns: list[Any], deadline_ns: int) -> list[int]:
        parts = await asyncio.gather(*(_repeat_awaited(turn, deadline_ns) for turn in turns))
        return [turn for part in parts for turn in part]

    def run(call: str, span_s: float) -> Any:
        turns = [CALLS[call](client, f"order:{number}", is_awaited) for number in range(workers)]
        if is_awaited:
            return run_threads(
                [lambda end_ns: asyncio.run(gather(turns, end_ns))], span_s
            ).as_round()
        return run_threads([partial(_repeat, turn) for turn in turns], span_s).as_round()

    found: dict[str, list[float]] = {call: [] for call in calls}
    for call in calls:
        run(call, seconds / 10)
    for call in calls * rounds:
        one = observe(partial(run, call), seconds, setting, stores_each_pair=True)
        found[call].append(one.per_second)
    return {call: median(its_rates) for call, its_rates in found.items()}


if __name__ == "__main__":
    url, interface, workers, rounds, seconds, *calls = sys.argv[1:]
    figures = rates(url, interface, int(workers), int(rounds), float(seconds), calls or [*CALLS])
    print(json.dumps(figures))
