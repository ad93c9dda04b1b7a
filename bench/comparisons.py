"""fastlock beside each peer, in the placement where the ratio is worst for fastlock."""

from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

from bench.placements import USUAL, worst_placement
from bench.pool import PoolFigures
from bench.results import Run, ratio
from bench.rounds import Figures

AnyFigures = TypeVar("AnyFigures", Figures, PoolFigures)


class Comparison(NamedTuple, Generic[AnyFigures]):
    peer: str
    placement: str
    ours: AnyFigures
    theirs: AnyFigures

    @property
    def ratio(self) -> float:
        return ratio(self.ours.per_second, self.theirs.per_second)


def _compare(races: Mapping[str, Mapping[str, AnyFigures]]) -> Iterator[Comparison[AnyFigures]]:
    """`races` is by placement and contender."""
    rates = {
        placement: {name: figures.per_second for name, figures in race.items()}
        for placement, race in races.items()
    }
    for peer in races[USUAL]:
        if peer != "fastlock" and "fastlock" in races[USUAL]:
            placement = worst_placement(rates, "fastlock", peer)
            yield Comparison(peer, placement, races[placement]["fastlock"], races[placement][peer])


def in_race(run: Run, setting: str, workload: str) -> Iterator[Comparison[Figures]]:
    return _compare({at: one.races.get(setting, {}).get(workload, {}) for at, one in run.items()})


def in_pool(run: Run, setting: str, load: str) -> Iterator[Comparison[PoolFigures]]:
    return _compare({at: one.pools.get(setting, {}).get(load, {}) for at, one in run.items()})
