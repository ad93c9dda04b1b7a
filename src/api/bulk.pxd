# Many independent locks in one call.

cimport cython

from fastlock._core.runtime.job cimport Job
from fastlock._core.api.kind cimport Kind
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.target cimport ClientCore

# As a list. An endless iterable is refused too.
cpdef list at_most(object items, Py_ssize_t limit, str what)


# Streams one job per item through the engine, and takes their results in order.
cdef class Bulk(Job):
    cdef list items
    cdef object running
    cdef Py_ssize_t begun

    cdef Job job_for(self, object item)
    cdef take(self, Job job)


@cython.final
cdef class AcquireMany(Bulk):
    cdef ClientCore client
    cdef Kind kind
    cdef AcquireOptions options


# Releases every hold, and only then raises the first error.
@cython.final
cdef class ReleaseMany(Bulk):
    cdef object first_error
