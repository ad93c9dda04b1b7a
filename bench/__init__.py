"""fastlock beside its peers and the physical limits. Run it with ci/bench."""

from importlib.util import find_spec

if find_spec("opentelemetry") and find_spec("opentelemetry.sdk"):
    raise ImportError(
        "the benchmarks do not run where OpenTelemetry's SDK is installed, since it slows "
        "redis-py: use ci/bench, which has a virtual environment of its own"
    )
