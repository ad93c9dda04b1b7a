# The holds that users get: one for blocking code and one for asyncio.

cimport cython

from fastlock._core.runtime.tasks cimport Operation
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.session cimport Session
from fastlock._core.api.target cimport Target
from fastlock._core.api.hold cimport BaseHold

# The caller completes it, and only then lets others find it through the registry.
cdef BaseHold make_hold(Target target, Session session, AcquireOptions options)


@cython.final
cdef class Hold(BaseHold):
    pass


@cython.final
cdef class AsyncHold(BaseHold):
    cdef enter_async(self, object task, bint just_won)
    cdef Operation exit_async(self, object error)
