"""The README's chart. It has no background, and its colours suit both light and dark pages."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.rounds import Figures
from bench.workloads import WORKLOADS

SHOWN = ("1_thread", "64_threads", "256_tasks", "one_name")
LABELS = {
    "fastlock": "fastlock",
    "go-bare": "Go, bare SET NX",
    "rueidislock": "rueidislock (Go)",
    "redislock": "redislock (Go)",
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


def draw(races: dict[str, dict[str, Figures]], path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 5), layout="constrained")
        figure.suptitle("Lock-and-unlock pairs a second (each panel has its own scale)")
        for axes, workload in zip(figure.subplots(2, 2).flat, SHOWN, strict=True):
            names = [name for name in LABELS if name in races[workload]]
            rates = [races[workload][name].per_second for name in names]
            colours = [OURS if name == "fastlock" else THEIRS for name in names]
            bars = axes.barh([LABELS[name] for name in names], rates, 0.7, color=colours)
            axes.bar_label(bars, [f"{float(f'{rate:.3g}'):,.0f}" for rate in rates], padding=4)
            axes.set_title(WORKLOADS[workload].title, loc="left", fontsize=10, fontweight="bold")
            axes.set(xticks=[], xlim=(0, max(rates) * 1.3), ylim=(len(LABELS) - 0.5, -0.5))
            axes.tick_params(length=0, labelcolor=INK)
            axes.spines[:].set_visible(False)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, transparent=True, metadata={"Date": None})
