# Who is calling: the running task, greenlet or thread, in its current contextvars context.

cimport cython
from cpython.object cimport PyObject

# The task that a notifier has resumed on this thread. Asking asyncio for its loop would cost a
# system call.
cdef struct Resumption:
    PyObject* context  # NULL for none.
    PyObject* loop
    PyObject* notifier

cdef dict loaded_modules


@cython.final
cdef class Owner:
    cdef void* runner  # NULL once either has gone, and for a scope.
    cdef void* context
    cdef bint is_task
    cdef object runner_ref
    cdef object context_ref
    cdef Owner scope_of  # For an open scope, the owner that entered it.
    cdef Owner next_scope  # That owner's open scopes, innermost first.
    cdef object __weakref__

    cdef object live_runner(self)
    cdef str describe(self)
    cdef bint has_ended(self) except -1


# This thread's.
cdef Resumption* resumption() noexcept nogil

# The task has suspended again, or the process has forked.
cdef void forget_resumption() noexcept nogil

# The innermost open scope of the caller, or else the caller itself.
cpdef Owner current_owner()


@cython.final
cdef class scope:
    cdef Owner owner

# The running asyncio task, or None.
cdef object running_task()
