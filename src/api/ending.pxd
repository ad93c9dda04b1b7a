# Two more ways for a hold to end: passing it on, and waiting until it does.

cimport cython
from libc.stdint cimport int64_t

from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.api.release cimport HoldCall, LeaseCall


# The result is the ticket's text.
@cython.final
cdef class Detach(LeaseCall):
    cdef str owner  # The hold's, which the ticket's field has with a minus sign in its number.

    cdef start(self, Waiter waiter)
    cdef refuse_unless_sole(self)
    cdef str ticket(self)


# The result is whether the hold has ended.
@cython.final
cdef class AwaitEnd(HoldCall):
    cdef int64_t until_ns

    cdef bint has_ended(self) except -1
    cdef stop_watching(self)
