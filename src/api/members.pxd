# A hold made of other holds, of which `quorum` must stand: all for a multi-lock, a majority for a
# RedLock.

cimport cython

from fastlock._core.runtime.job cimport Job
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.target cimport Target
from fastlock._core.api.hold cimport Members


@cython.final
cdef class QuorumMembers(Members):
    cdef list joining  # Acquire jobs that had not answered when the quorum was reached.
    cdef int quorum
    cdef bint released
    cdef object hold_ref

    cdef admit_latecomers(self)


# Make one hold of the members' holds. The result is None if too few of them still stand.
@cython.final
cdef class Combine(Job):
    cdef Target target
    cdef AcquireOptions options
    cdef QuorumMembers members
