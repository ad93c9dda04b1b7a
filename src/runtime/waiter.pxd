# What one call sleeps on: the requests that it has staged, and the wake-up that they signal.

cimport cython

from fastlock._core.base.fork cimport fork_generation
from fastlock._core.engine.engine cimport Caller, Engine


# Keeps an engine alive. A forked child never touches it: its mutex may be held for ever.
cdef class EngineHandle:
    cdef Engine* engine
    cdef unsigned int generation
    cdef bint is_coalescing  # It is in coalescing_handles.

    @cython.final
    cdef inline bint is_inherited(self) noexcept:
        return self.generation != fork_generation


# For the last of the callers that were woken together.
cdef send_coalesced()


cdef class Waiter:
    cdef Caller caller
    cdef EngineHandle handle  # Of the latest request.
    cdef unsigned int generation

    # Submit what is staged.
    cdef void flush(self) noexcept
    # Flush, when another caller is sure to run next and to see to `send_coalesced`.
    cdef coalesce(self)
    # Have its job advanced again. Any thread may call this.
    cdef void wake(self) noexcept
