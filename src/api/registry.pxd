# Each owner's open holds, so that `lock.unlock()` and re-entry can find them.
#
# The registry is also what keeps a hold alive, and so renewed, for as long as its owner could still
# release it. A hold that is neither here nor reachable is abandoned: see Level.__del__.

cimport cython
from libc.stdint cimport uint32_t

from fastlock._core.runtime.owner cimport Owner
from fastlock._core.api.levels cimport Level


@cython.final
cdef class HoldRegistry:
    cdef dict by_owner  # Owner -> key -> the newest hold, with older ones `below` it.
    cdef dict run_out  # (Owner, key) -> sequence -> weak reference to a fixed lease that ended.
    cdef uint32_t sequence
    cdef Py_ssize_t tidy_at

    # The owner's newest open hold of that key, or None.
    cdef Level top(self, Owner owner, object key)
    # What `unlock()` means. A composite lock's members are not the caller's to release.
    cdef Level latest(self, Owner owner, object key)
    cdef add(self, Level hold)
    cdef bint unstack(self, Level hold) except -1
    cdef remove(self, Level hold)
    # A fixed lease that has run out is remembered only while its Hold is reachable.
    cdef keep_weakly(self, Level hold)
    cdef drop_owner(self, Owner owner)
    # Not as each hold is removed, since most owners come straight back.
    cdef drop_idle_owners(self)
    cdef drop_ended_owners(self)
