"""The targets, on one server, and on loopback unless they say otherwise."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from bench.crowds import CROWDS
from bench.libraries import LIBRARIES
from bench.peers import GO_BARE, GO_LIBRARIES
from bench.pool import OLD_RELEASE, Load
from bench.results import Results, Run, ratio
from bench.workloads import CEILING, FLOOR, PLAIN, REDISSON, SLEEPERS, WORKLOADS

COMPARISONS = {
    "at least": operator.ge,
    "over": operator.gt,
    "at most": operator.le,
    "under": operator.lt,
}
PYTHON_PEERS = [name for name in LIBRARIES if name != "fastlock"]


class Target(NamedTuple):
    work: str
    measure: str
    comparison: str
    bound: float
    reach: Callable[[Results], float]  # Raises KeyError if its workload or contenders did not run.


class Verdict(NamedTuple):
    work: str
    measure: str
    target: str
    reached: float
    placement: str
    outcome: str


def _against(
    workload: str, peers: list[str], figure: str, setting: str = ""
) -> Callable[[Results], float]:
    def reach(results: Results) -> float:
        race = results.races[setting or WORKLOADS[workload].settings[0]][workload]
        highest = max(getattr(race[peer], figure) for peer in peers)
        return ratio(getattr(race["fastlock"], figure), highest)

    return reach


def _rate(workload: str, peer: str, *bounds: float) -> Iterator[Target]:
    reach = _against(workload, [peer], "per_second")
    for bound in bounds:
        yield Target(WORKLOADS[workload].title, f"rate / {peer}'s", "at least", bound, reach)


def _pool_targets(load: Load) -> Iterator[Target]:
    def ours(figure: str, scale: float = 1) -> Callable[[Results], float]:
        return lambda r: scale * float(getattr(r.pools["loopback"][work]["fastlock"], figure))

    def rate(contender: str, other: str) -> Callable[[Results], float]:
        return lambda r: ratio(
            *(r.pools["loopback"][work][n].per_second for n in (contender, other))
        )

    def rounds_waited(results: Results) -> float:
        return ours("p99_s")(results) * ours("per_second")(results) / load.processes

    work = str(load)
    if load.sells:
        yield Target(work, "rate / redis-py's", "at least", 2.5, rate("fastlock", "redis-py"))
        return
    if load.work_ms:
        yield Target(work, "held, % of the time", "at least", 82, ours("held_share", 100))
        yield Target(work, "least share, %", "at least", 80, ours("least_share", 100))
        yield Target(work, "p99 wait / a round of turns", "at most", 2, rounds_waited)
    else:
        yield Target(work, "rate / redis-py's", "at least", 2, rate("fastlock", "redis-py"))
        yield Target(work, "script calls a turn", "at most", 3.2, ours("script_calls"))
    for kind in ("fair", "write"):
        yield Target(work, f"{kind} / plain", "at least", 0.7, rate(f"fastlock {kind}", "fastlock"))


def _hot_name_targets() -> Iterator[Target]:
    def far_away(setting: str, contender: str) -> Callable[[Results], float]:
        def reach(results: Results) -> float:
            race = results.pools[setting][str(Load(32))]
            return ratio(race[contender].per_second, race[OLD_RELEASE].per_second)

        return reach

    def growth(crowd: str) -> Callable[[Results], float]:
        def reach(results: Results) -> float:
            few, many = results.crowds[crowd]
            return max(map(ratio, many, few))

        return reach

    for load in product((8, 32, 96), (0, 1), (0, 1)):
        yield from _pool_targets(Load(*load))
    for pause_ms in (0, 1):
        yield from _pool_targets(Load(32, 0, pause_ms, sells=True))
    for setting, contender in product(
        ("delayed", "delayed_tls"), ("fastlock", "fastlock lease=10")
    ):
        work, reach = f"32 processes, {setting}, {contender}", far_away(setting, contender)
        yield Target(work, f"rate / {OLD_RELEASE}'s", "at least", 0.9, reach)
    for crowd in CROWDS:
        yield Target(crowd, "cost a turn, 10,000 / 100", "at most", 3, growth(crowd))


def _every_path_targets() -> Iterator[Target]:
    def share(callers: str, call: str, of_callers: str) -> Callable[[Results], float]:
        return lambda r: ratio(r.calls[callers][call], r.calls[of_callers]["plain"])

    def start_up(what: str, less: str = "") -> Callable[[Results], float]:
        return lambda r: r.starting[what] - r.starting.get(less, 0)

    yield from _rate("1_thread", GO_BARE, 1)
    yield from _rate("256_tasks", GO_BARE, 1.3)
    for library in GO_LIBRARIES:
        yield from _rate("64_threads", library, 1)
    for name, workload in WORKLOADS.items():
        if name.startswith(("multi", "redlock")):
            yield from _rate(name, [*workload.entries][-1], 1)
    for name in ("beside_work_16", "beside_work_64"):
        yield from _rate(name, "redis-py", 2)
    for name, bound in (("1_thread", 1.9), ("beside_work_1", 1)):
        reach = _against(name, ["redis-py"], "per_second", "tls")
        yield Target(f"{WORKLOADS[name].title}, TLS", "rate / redis-py's", "at least", bound, reach)
    for callers in ("1 task", "1 greenlet"):
        reach = share(callers, "plain", "1 thread")
        yield Target(callers, "rate / a thread's", "at least", 0.85, reach)
    least_shares = {"fair": 0.5, "read": 0.5, "write": 0.7, "fenced": 0.7, "exclusive": 0.7}
    for callers, call, bound in (
        ("1 thread", "try_lock_any", 0.8),
        *(("256 tasks", *one) for one in {**least_shares, "try_lock_any": 0.8}.items()),
    ):
        reach = share(callers, call, callers)
        yield Target(f"{call}, {callers}", "rate / plain's", "at least", bound, reach)
    for what, less, bound in (
        ("Python and import fastlock, ms", "Python alone, ms", 40),
        ("fastlock run NAME true, ms", "", 170),
        ("The first lock, round trips", "", 4),
    ):
        yield Target(
            "Starting", what.removeprefix("Python and "), "at most", bound, start_up(what, less)
        )


def _targets() -> Iterator[Target]:
    """Of two bounds on one figure, the first is the least acceptable and the second the aim."""
    yield from _rate("1_thread", "redis-py", 2, 2.2)
    yield from _rate("1_thread", FLOOR, 0.85)
    yield from _rate("64_threads", "redis-py", 10, 15)
    yield from _rate("64_threads", SLEEPERS, 0.9)
    yield from _rate("256_tasks", "redis-py", 15, 30)
    yield from _rate("many", CEILING, 0.7)
    yield from _rate("one_name", "redis-py", 2.5)
    work = WORKLOADS["one_name"].title
    reach = _against("one_name", PYTHON_PEERS, "per_second")
    yield Target(work, "rate / the best Python peer's", "at least", 3, reach)
    reach = _against("one_name", ["redis-py"], "worst_s")
    yield Target(work, "worst wait / redis-py's", "under", 0.1, reach)
    yield from _rate("refusals", "redis-py", 50, 100)

    for name, workload in WORKLOADS.items():
        if PLAIN in workload.entries:
            yield from _rate(name, PLAIN, 0.77 if name.startswith("compatible") else 0.5)
        if workload.java_loop:
            reach = _against(name, [REDISSON], "per_second")
            yield Target(workload.title, "rate / redisson's", "over", 1, reach)
            reach = _against(name, [REDISSON], "server_cpu_s")
            yield Target(workload.title, "server CPU / redisson's", "under", 1, reach)

    def shared(results: Results, figure: str) -> float:
        return float(getattr(results.races["loopback"]["4_processes"]["fastlock"], figure))

    work = WORKLOADS["4_processes"].title
    yield Target(work, "least share / equal", "at least", 0.5, lambda r: shared(r, "least_share"))
    yield Target(work, "worst wait, ms", "at most", 250, lambda r: shared(r, "worst_s") * 1e3)

    yield from _hot_name_targets()
    yield from _every_path_targets()

    def renewal_cpu(results: Results) -> float:
        renewal = results.holding["many"].renewal
        return ratio(renewal.client_cpu_s, renewal.server_cpu_s)

    def growth(kind: str) -> Callable[[Results], float]:
        return lambda r: ratio(*(getattr(r.holding[n], kind).cost_s for n in ("many", "few")))

    work = "Many locks held"
    yield Target(work, "lost", "at most", 0, lambda r: r.holding["many"].lost)
    yield Target(work, "bytes a lock", "at most", 400, lambda r: r.holding["many"].bytes_per_lock)
    yield Target(work, "client CPU / server CPU", "under", 0.5, renewal_cpu)
    yield Target(
        work,
        "another caller's p99, ms",
        "under",
        5,
        lambda r: r.holding["many"].other_caller.p99_s * 1e3,
    )
    for kind in ("renewal", "acquire"):
        yield Target(work, f"cost per {kind} / with few held", "at most", 1.5, growth(kind))
    yield Target(
        "An idle client", "% of a core", "under", 0.01, lambda r: r.idle_cpu_share["fastlock"] * 100
    )


def verdicts(run: Run) -> Iterator[Verdict]:
    """Of the targets whose workloads and contenders ran, each in its worst placement."""
    for work, measure, comparison, bound, reach in _targets():
        reached = {}
        for placement, results in run.items():
            with suppress(KeyError):
                reached[placement] = reach(results)
        if reached:
            worst = min if comparison in ("at least", "over") else max
            placement = worst(reached, key=reached.__getitem__)
            outcome = "met" if COMPARISONS[comparison](reached[placement], bound) else "MISSED"
            target = f"{comparison} {bound:g}"
            yield Verdict(work, measure, target, reached[placement], placement, outcome)
