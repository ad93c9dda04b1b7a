# What can be done to a hold. A composite hold does it to its members, and needs a quorum.

cimport cython
from libc.stdint cimport int64_t

from fastlock._core.runtime.owner cimport Owner
from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.runtime.job cimport Job
from fastlock._core.api.target cimport Target
from fastlock._core.api.calls cimport Call
from fastlock._core.api.hold cimport BaseHold


cdef class HoldCall(Call):
    cdef BaseHold hold  # Keeps the grant alive while the request is only staged.
    cdef Job members  # For a composite hold, the same job on each of them.

    # Wait for the answer, and raise unless it is good.
    cdef bint settle(self, Waiter waiter) except -1


@cython.final
cdef class Release(HoldCall):
    cdef Target target  # With `owner`, finds the hold when none is given.
    cdef Owner owner
    cdef bint leaves_open  # The hold is lost, and its own release is yet to report that.
    cdef bint begun
    cdef bint ends_block  # A forked child passes through its parent's blocks in silence.
    cdef bint quiet  # The body's exception wins.
    cdef object cause  # The cancellation that a loss caused.

    # False if there is nothing to wait for.
    cdef bint begin(self, Waiter waiter) except -1


# A job that releases this hold.
cdef Release release_of(BaseHold hold)

# Release without waiting to hear how it went.
cdef discard(BaseHold hold)

# Raises unless it is held.
cdef enter_block(BaseHold hold)

# The release at the end of a `with` block whose body raised `error`, or None.
cdef Release exit_job(BaseHold hold, object error)


cdef class LeaseCall(HoldCall):
    cdef int64_t lease_ms


# Raise the expiry to `lease_ms` from now. With 0, only ask the server if it is still held.
@cython.final
cdef class Extend(LeaseCall):
    pass


# The .pyx also has, only for Python: quiet_release.
