"""Everything that one run has measured, in each placement."""

import math
from dataclasses import dataclass, field

from bench.crowds import Cost
from bench.holding import Holding
from bench.pool import PoolFigures
from bench.rounds import Figures


@dataclass
class Results:
    # By setting, workload and contender.
    races: dict[str, dict[str, dict[str, Figures]]] = field(default_factory=dict)
    # By setting, load and contender.
    pools: dict[str, dict[str, dict[str, PoolFigures]]] = field(default_factory=dict)
    calls: dict[str, dict[str, float]] = field(default_factory=dict)  # Rates, by callers and call.
    starting: dict[str, float] = field(default_factory=dict)
    crowds: dict[str, list[Cost]] = field(default_factory=dict)  # With few, and with many.
    takeover_delay_s: dict[str, float] = field(default_factory=dict)  # By contender.
    holding: dict[str, Holding] = field(default_factory=dict)  # "few" and "many".
    idle_cpu_share: dict[str, float] = field(default_factory=dict)  # By contender.


Run = dict[str, Results]  # By placement.


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.inf
