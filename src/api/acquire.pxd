# Taking one lock: re-enter the owner's valid hold, or else ask the engine for a new grant.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from fastlock._core.engine.door.terms cimport Grant
from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.runtime.job cimport Job
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.target cimport KeyTarget, Target
from fastlock._core.api.calls cimport Call
from fastlock._core.api.hold cimport BaseHold


@cython.final
cdef class NamedTarget(KeyTarget):
    pass


@cython.final
cdef class Acquire(Call):
    cdef NamedTarget target
    cdef AcquireOptions options
    cdef BaseHold outer  # The hold being re-entered.
    cdef BaseHold replaced  # The hold whose field it adopts: see api/acquisitions.
    cdef int64_t give_up_ns
    cdef uint64_t interrupts_before  # How often its Interrupt had been set when it began.
    cdef bint reviewed
    cdef bint is_kept_running  # Its call has returned, so an Interrupt no longer ends it.
    cdef object __weakref__

    cdef bint is_interrupted(self) noexcept
    cdef review(self)
    cdef object interruption(self)
    cdef bint end_busy(self) except -1
    cdef bint start(self, Waiter waiter) except -1
    cdef stage(self, Waiter waiter, Grant* writer)
    cdef void meter_wait(self) noexcept
    cdef BaseHold own_valid_hold(self, object key)
    # The owner's hold under which a shared side may enter. The reverse would never end.
    cdef BaseHold own_exclusive_side(self)
    cdef check_same_kind(self)
    # Have whatever it wins renewed, though nobody may look at the result for a while.
    cdef keep_running(self)
    cdef BaseHold new_hold(self)
    cdef stop_watching(self)


# How a composite lock ends without a hold.
@cython.final
cdef class Busy(Job):
    cdef Target target
    cdef AcquireOptions options


# The .pyx also has, only for Python: target_of and is_answered.
