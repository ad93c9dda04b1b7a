# Tells a tracer of each call that acquires. fastlock/opentelemetry.py has the one tracer.

cimport cython

from fastlock._core.runtime.job cimport Job
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.target cimport ClientCore, Target


@cython.final
cdef class Traced(Job):
    cdef Job job
    cdef object start_trace  # None once it has been called.
    cdef object trace  # None unless it is open.

    cdef end_trace(self, object error)


# The job for a user's call. The members of a composite lock use Target.acquire, and have no trace.
cpdef Job acquire_job(Target target, AcquireOptions options)

# The same for a job that takes several names.
cpdef Job traced(Job job, ClientCore client, str name, str kind_name)


# The .pyx also has, only for Python: set_tracer.
