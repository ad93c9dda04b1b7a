"""The README's chart. It has no background, and its colours suit both light and dark pages."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.comparisons import in_race
from bench.results import Run
from bench.workloads import WORKLOADS

SHOWN = ("1_thread", "64_threads", "256_tasks", "one_name")
LABELS = {
    "go-bare": "Go, bare SET NX",
    "rueidislock": "rueidislock (Go)",
    "redislock": "redislock (Go)",
    "redsync": "redsync (Go)",
    "postgresql": "PostgreSQL",
    "redisson": "Redisson (Java)",
    "redis-py": "redis-py",
    "python-redis-lock": "python-redis-lock",
    "pottery": "pottery",
}
INK, OURS, THEIRS = "#768390", "#e5622b", "#8c96a3"
STYLE: Any = {
    "font.size": 10,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "fastlock",
}


def _rounded(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}"


def draw(run: Run, path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 9), layout="constrained")
        figure.suptitle(
            "Lock-and-unlock pairs a second: fastlock (orange) above each peer (grey),\n"
            "in the placement that is worst for fastlock. Each panel has its own scale."
        )
        panels = [
            [one for one in in_race(run, "loopback", workload) if one.peer in LABELS]
            for workload in SHOWN
        ]
        heights = [max(1, len(panel)) for panel in panels]
        all_axes = figure.subplots(len(SHOWN), height_ratios=heights)
        for axes, workload, panel in zip(all_axes, SHOWN, panels, strict=True):
            top = max((max(one.ours.per_second, one.theirs.per_second) for one in panel), default=1)
            panel.sort(key=lambda one: one.ratio)
            for row, one in enumerate(panel):
                rates = one.ours.per_second, one.theirs.per_second
                axes.barh([row - 0.18, row + 0.18], rates, 0.34, color=[OURS, THEIRS])
                times = f"{one.ratio:.{2 if one.ratio < 2 else 1 if one.ratio < 10 else 0}f}x"
                axes.text(top * 1.17, row, times, ha="right", va="center", fontweight="bold")
                detail = f"{' to '.join(map(_rounded, rates))}, {one.placement}"
                axes.text(top * 1.22, row, detail, va="center", fontsize=9)
            axes.set_yticks(range(len(panel)), [LABELS[one.peer] for one in panel])
            axes.set_title(WORKLOADS[workload].title, loc="left", fontsize=10, fontweight="bold")
            axes.set(xticks=[], xlim=(0, top * 2.2), ylim=(len(panel) - 0.4, -0.6))
            axes.tick_params(length=0, labelcolor=INK)
            axes.spines[:].set_visible(False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, transparent=True, metadata={"Date": None})
