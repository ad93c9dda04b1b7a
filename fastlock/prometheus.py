"""Lock metrics for Prometheus. Needs the extra: pip install 'fastlock[prometheus]'."""

from collections.abc import Iterator, Sequence

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector as BaseCollector

from fastlock._log import log
from fastlock._metrics.directory import set_default_directory
from fastlock._metrics.files import (
    VARIABLE,
    has_unshared_clients,
    read_files,
    shared_directory,
)
from fastlock._metrics.snapshot import DEFAULT_GROUP, OUTCOMES, Figures, Histogram, no_figures

__all__ = ["Collector"]

_SECONDS = (
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5),
    *(1, 2.5, 5, 10, 30, 60, 300, 1800),
)
_OPERATIONS = (
    1,
    3,
    7,
    15,
    31,
    63,
    127,
    255,
)  # Each is the last value in one of the core's buckets.

_GAUGES = {
    "lock_wait_queue_size": "Callers that are waiting for a busy lock.",
    "locks_held": "Locks that are held.",
}
_COUNTERS = {
    "lock_lease_expirations": "Holds whose fixed lease or max_hold ran out before the release.",
    "lock_timeouts": "Waits that ended with the lock still busy.",
    "request_timeouts": "Requests that Redis did not answer in time.",
    "renewals": "Leases renewed by the watchdog.",
    "hand_overs": "Releases that passed the lock straight to a waiter in the same process.",
}
_HISTOGRAMS = {
    "lock_hold_time": "Time from acquiring a lock to its release or loss.",
    "renewal_lag": "Time from a renewal falling due to its confirmation.",
}
_LOSS_CAUSES = ("gone", "unrenewed", "closed", "outcome_unknown")


class Collector(BaseCollector):
    """The total of every client in every process of this pool. Make it before the first lock.

    The processes meet in FASTLOCK_METRICS_DIR, or else PROMETHEUS_MULTIPROC_DIR, or else a
    temporary directory that the workers of one pool each find by themselves.
    """

    def __init__(self) -> None:
        try:
            self._directory = shared_directory() or set_default_directory()
        except OSError as error:
            raise OSError(f"set {VARIABLE} to a writable directory: {error}") from None
        if has_unshared_clients():
            log.warning(
                "the metrics leave out a client that was used before the Collector was made: "
                "make the Collector first, or set %s",
                VARIABLE,
            )

    def collect(self) -> Iterator[Metric]:
        groups = {DEFAULT_GROUP: no_figures()}
        for group, figures in read_files(self._directory):
            groups[group] = groups[group] + figures if group in groups else figures
        yield from _by_group(dict(sorted(groups.items())))
        yield from _engine_wide(groups[DEFAULT_GROUP])


def _by_group(groups: dict[str, Figures]) -> Iterator[Metric]:
    for kind, descriptions in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
        for name, description in descriptions.items():
            family = kind(f"fastlock_{name}", description, labels=["group"])
            for group, figures in groups.items():
                family.add_metric([group], figures.numbers[name])
            yield family

    for name, description in _HISTOGRAMS.items():
        times = HistogramMetricFamily(f"fastlock_{name}_seconds", description, labels=["group"])
        for group, figures in groups.items():
            _add(times, [group], figures.histograms[name], _SECONDS)
        yield times

    losses = CounterMetricFamily(
        "fastlock_lock_losses", "Holds lost in other ways.", labels=["group", "cause"]
    )
    acquires = HistogramMetricFamily(
        "fastlock_lock_acquire_time_seconds",
        "Time from asking for a lock to the answer, waiting included.",
        labels=["group", "outcome"],
    )
    for group, figures in groups.items():
        for cause in _LOSS_CAUSES:
            losses.add_metric([group, cause], figures.numbers[f"lock_losses_{cause}"])
        for outcome in OUTCOMES:
            histogram = figures.histograms[f"lock_acquire_time_{outcome}"]
            _add(acquires, [group, outcome], histogram, _SECONDS)
    yield from (losses, acquires)


def _engine_wide(figures: Figures) -> Iterator[Metric]:
    """These belong to no lock, and so to no group. The core keeps them in the default one."""
    yield CounterMetricFamily(
        "fastlock_reconnections", "Connections made again.", figures.numbers["reconnections"]
    )
    for name, suffix, bounds, description in (
        ("round_trip_time", "_seconds", _SECONDS, "Time from sending a script call to its reply."),
        ("batch_size", "", _OPERATIONS, "Operations in one script call."),
    ):
        family = HistogramMetricFamily(f"fastlock_{name}{suffix}", description)
        _add(family, [], figures.histograms[name], bounds)
        yield family


def _add(
    family: HistogramMetricFamily, labels: list[str], histogram: Histogram, bounds: Sequence[float]
) -> None:
    edges = (str(float(bound)) for bound in bounds)
    buckets = [
        *zip(edges, histogram.counts_up_to(bounds), strict=True),
        ("+Inf", sum(histogram.buckets)),
    ]
    family.add_metric(labels, buckets, histogram.total * histogram.unit)
