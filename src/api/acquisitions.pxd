# Which acquisition a call on a compatible lock is about, where callers share the lock object.
# The GIL guards all of it.

cimport cython
from libc.stdint cimport uint64_t

from fastlock._core.runtime.owner cimport Owner
from fastlock._core.runtime.job cimport Job
from fastlock._core.api.options cimport AcquireOptions


# What one `acquire` won. A call that waits for its turn keeps the one that it began with, since the
# lock object may be acquired again meanwhile.
@cython.final
cdef class Acquired:
    cdef public object hold  # Shortening replaces it. None once it has ended.
    cdef public object turn  # With asyncio, the task of the latest call that had to take turns.
    cdef readonly bint is_releasing  # No further call then takes a turn, so it cannot starve.
    cdef Owner owner  # None once a release has succeeded.
    cdef uint64_t number
    cdef dict mutexes


@cython.final
cdef class Acquisitions:
    cdef readonly Acquired latest
    # By a weak reference to its owner, the number of each earlier one that was never released.
    cdef readonly dict displaced

    cdef begin(self, object hold, Owner owner)
    # The latest; or None if the caller has lost an earlier one, and must not use another's.
    cpdef Acquired of_caller(self, Owner caller)
    # The caller's, or None if it has none to release.
    cpdef Acquired begin_release(self, Owner caller)
    cdef end_release(self, Acquired acquired)


# Acquires for a compatible lock, and notes what it won. The result is whether it won.
@cython.final
cdef class AcquireAndNote(Job):
    cdef AcquireOptions options
    cdef Job job
    cdef object lock
    cdef bint has_failed  # The lock's `_after_error` has given the job to go on with.
    cdef object sleep_s


# Releases `acquired`, or by default the caller's, and raises the compatible lock's errors.
@cython.final
cdef class ReleaseAndNote(Job):
    cdef object lock
    cdef Owner caller
    cdef Acquired acquired
    cdef Job job
    cdef bint has_begun

    # False if there is nothing to release.
    cdef bint begin(self) except -1
