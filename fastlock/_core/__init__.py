"""What Python uses of the compiled core. Its modules are built from src/."""

from fastlock._core.api.acquire import Busy, NamedTarget, is_answered, target_of
from fastlock._core.api.acquisitions import (
    Acquired,
    Acquisitions,
    Aim,
    AwaitHold,
    ChangeLease,
    no_acquisitions,
)
from fastlock._core.api.bulk import AcquireMany, ReleaseMany, at_most
from fastlock._core.api.calls import Pause, Promise, Query
from fastlock._core.api.changes import Hooks, Route
from fastlock._core.api.closing import Close
from fastlock._core.api.compatible import AwaitedCompatible, BlockingCompatible, CompatibleCore
from fastlock._core.api.first_round import TakeMembers, TakeStripe
from fastlock._core.api.guarded import Read
from fastlock._core.api.handles import AsyncHold, Hold
from fastlock._core.api.hold import BaseHold
from fastlock._core.api.kind import Kind, lock_channel, tagged, twin_suffix
from fastlock._core.api.lock import (
    Acquisition,
    AwaitedLock,
    BaseLock,
    BlockingLock,
    await_acquisition,
)
from fastlock._core.api.members import Combine
from fastlock._core.api.options import (
    AcquireOptions,
    Interrupt,
    deadline_variable,
    duration_ns,
    lease_ms,
    make_options,
    max_label_bytes,
    monotonic_ns,
)
from fastlock._core.api.release import Extend, quiet_release
from fastlock._core.api.session import Session, close_in_children, close_private
from fastlock._core.api.target import ClientCore, Target, checked_name
from fastlock._core.api.tracing import acquire_job, set_tracer, traced
from fastlock._core.engine.events import EventKind
from fastlock._core.engine.metrics import (
    METRICS_BUCKET_COUNT,
    METRICS_BYTES,
    METRICS_MAX_GROUPS,
    METRICS_SUB_BUCKET_BITS,
    Counter,
    Distribution,
)
from fastlock._core.engine.types import ConnectionRole, Operand, Outcome, Verb
from fastlock._core.runtime.cpython import calls_openssl_directly
from fastlock._core.runtime.job import Job, Steps
from fastlock._core.runtime.owner import Owner, current_owner, scope
from fastlock._core.runtime.tasks import Operation, refuse_trio, run_awaited
from fastlock._core.runtime.threads import refuse_eventlet, run_blocking
