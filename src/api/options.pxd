# The arguments of one acquisition, checked and fixed at the moment of the call.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from fastlock._core.runtime.owner cimport Owner

cdef int64_t NOT_GIVEN

# From seconds or a timedelta. `what` names the argument in an error.
cpdef int64_t duration_ns(
    object duration, str what, bint may_be_endless=*, double least_s=*
) except -1

cpdef int64_t lease_ms(object lease, str what=*) except -1


@cython.final
cdef class Interrupt:
    cdef bint flag
    cdef uint64_t times_set
    cdef dict waiting  # The Waiter of each job that it can end.


@cython.final
cdef class AcquireOptions:
    cdef readonly Owner owner
    cdef readonly int64_t deadline_ns
    cdef readonly int64_t lease_ms  # 0: the watchdog renews.
    cdef uint64_t number  # Counts the calls. It is the `choice` of the alternatives of one try.
    cdef readonly int64_t max_waiters  # NOT_GIVEN: any number.
    cdef int64_t called_ns
    cdef int64_t max_hold_ns  # NOT_GIVEN: the client's.
    cdef int64_t min_hold_ns
    cdef bytes label
    cdef object on_lost
    cdef object loop  # Where on_lost runs, for the asyncio interface.
    cdef readonly Interrupt interrupt
    cdef bint awaited
    cdef bint cancel_on_lost
    cdef bint raises_when_busy  # Busy is LockTimeout rather than None.
    cdef bint logged_wait
    cdef bint awaits_alternative  # The metrics have counted its wait for one of several stripes.
    cdef public bint is_term  # Its Interrupt also ends the hold's wait_lost.
    cdef bint always_asks  # A try goes to the server even if this client has the lock.
    cdef bytes ticket_field  # For an adoption.
    cdef int64_t ticket_end_ms
    cdef AcquireOptions call  # For a member, the options that the caller gave.
    cdef object majority_key  # For a member of a RedLock, that lock's key.

    cdef AcquireOptions of_call(self)
    cdef bint is_endless(self) noexcept
    cpdef AcquireOptions without_wait(self)
    cpdef AcquireOptions for_member(self, int64_t deadline_ns, object majority_key=*)


cpdef AcquireOptions make_options(
    bint awaited, object wait=*, object lease=*, object max_hold=*,
    object on_lost=*, Interrupt interrupt=*, bint cancel_on_lost=*,
    bint raises_when_busy=*, object min_hold=*, object label=*, object max_waiters=*,
)


# The .pyx also has, only for Python: monotonic_ns and max_label_bytes.
