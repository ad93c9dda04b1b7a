# Closing a client closes its engine. A copy of a client shares that with the other copies, so it
# ends only its own waits and holds, as the engine would have.

cimport cython

from fastlock._core.runtime.job cimport Job
from fastlock._core.api.target cimport ClientCore
from fastlock._core.api.calls cimport Call


@cython.final
cdef class Close(Call):
    cdef ClientCore client
    cdef bint releases_holds
    cdef Job releases  # Of a copy's holds.
