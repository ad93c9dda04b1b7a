# A job is one algorithm with the waiting taken out. A driver calls `advance` until it returns
# True, and sleeps on the wake-up in between: see threads, greenlets and tasks.

cimport cython

from fastlock._core.runtime.waiter cimport Waiter


cdef class Job:
    cdef readonly bint finished
    cdef readonly object value
    cdef readonly object error  # Set only by `poll`.

    # Do what can be done without waiting. True once `value` is set.
    cdef bint advance(self, Waiter waiter) except -1
    # Nobody wants the result. What was won is given back, and a release still goes out.
    cpdef abandon(self)
    # Whether it is one release, which goes on by itself if nobody waits for it.
    cdef bint is_release(self) noexcept
    # Whether it releases or closes, which is allowed even where locking is refused.
    cdef bint only_gives_up(self) noexcept
    # Advance as part of a larger job, which decides what an error means.
    cdef bint poll(self, Waiter waiter) except -1


# Runs a generator that yields lists of jobs, and resumes it when one of them has finished.
#
# If it fails or is abandoned, so is every job that it ever yielded. The generator needs no clean-up
# of its own, which Ctrl-C could interrupt at any line.
@cython.final
cdef class Steps(Job):
    cdef object generator
    cdef list awaited
    cdef dict started  # Used as an ordered set.
    cdef Py_ssize_t prune_at

    cdef bint any_finished(self, Waiter waiter) except -1
    cdef track(self, list jobs)
