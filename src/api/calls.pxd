# Jobs that are one request to an engine, or one piece of work for another thread.

cimport cython
from libc.stdint cimport int64_t

from fastlock._core.engine.door.terms cimport Request, Verb
from fastlock._core.engine.door.calls cimport Answer, Caller
from fastlock._core.runtime.waiter cimport EngineHandle, Waiter
from fastlock._core.runtime.job cimport Job
from fastlock._core.api.target cimport KeyTarget


cdef class Call(Job):
    cdef EngineHandle handle
    cdef Waiter waiter  # Keeps the request's wake-up alive.
    cdef Request* request  # NULL when none is outstanding.
    cdef Answer answer
    cdef bytes problem

    # Where to stage the request.
    cdef Caller* use(self, Waiter waiter) noexcept
    # True once `answer` is set.
    cdef bint collect(self) except -1
    cdef void withdraw(self) noexcept
    cdef object failure(self, str name)

    # Give up and raise if the target's client is a closed copy, of which the engine knows nothing.
    @cython.final
    cdef int refuse_if_closed(self, KeyTarget target) except -1


# Ask about a lock, break it, or release somebody else's field. The result is the script's answer.
@cython.final
cdef class Query(Call):
    cdef KeyTarget target
    cdef Verb verb
    cdef int64_t fingerprint
    cdef bytes field


# Work that another thread does, and reports with `fulfil`.
@cython.final
cdef class Promise(Job):
    cdef Waiter waiter
    cdef bint is_fulfilled


# Sleep on an engine's wheel.
@cython.final
cdef class Pause(Call):
    cdef int64_t until_ns
    cdef KeyTarget awaited  # None, or a lock of that client, for which this counts as a wait.
