# This folder is the one door to the engine: runtime/ and api/ cimport nothing else from engine/.
# They never take its mutex. Each function does, if it needs it, and none waits for the GIL. To
# them an Engine, Name, Grant or Request is only a handle.
#
# This file passes on the types, constants and helpers that they may use.

from fastlock._core.engine.metrics cimport (
    BATCHED_ITEMS, BATCHED_WAIT_TIME, LOCK_LEASE_EXPIRATIONS, LOCK_LOSSES_CLOSED, LOCK_LOSSES_GONE,
    LOCK_LOSSES_OUTCOME_UNKNOWN, LOCK_LOSSES_UNRENEWED, LOCK_TIMEOUTS, WAITERS_REFUSED, Counter,
    Meter, MetricsData,
)
from fastlock._core.engine.types cimport (
    AWAIT_CLOSE, BESIDE_WAIT, BUSY, COUNT_FREE, DONE, EXTEND, FORCE, FOREIGN_KEY, GONE, INSPECT,
    LOST, PART_OF_WAIT, PAUSE, READ, RELEASE, RESIZE, SLOT_COUNT, SPLIT_SLOTS, UNAVAILABLE, UNKNOWN,
    Commands, ConnectionRole, Engine, Grant, KindRecord, Name, Outcome, ReplicaPolicy, Request,
    Script, Verb, WaitShare,
)
from fastlock._core.engine.events cimport HOLD_LOST, Event
from fastlock._core.engine.net.transport cimport raise_interruption
from fastlock._core.engine.kinds cimport (
    kind_add_script, kind_new, script_add_key, script_add_operand,
)
from fastlock._core.engine.keys cimport (
    LOCK_CHANNEL, TWIN_SUFFIX, name_bytes, name_size, put_tagged, slot_of, slot_of_name,
)
from fastlock._core.engine.names cimport name_new
from fastlock._core.engine.net.rerouting cimport Route
from fastlock._core.engine.net.request cimport commands_free
from fastlock._core.engine.loop cimport (
    CALLING, RUNNING_ENGINE, SUPERVISING, current_thread_role, set_thread_role,
)
