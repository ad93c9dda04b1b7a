# Commands that run on the server only while it has a hold's field, or every member's.

cimport cython

from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.api.target cimport KeyTarget
from fastlock._core.api.calls cimport Call
from fastlock._core.api.hold cimport BaseHold
from fastlock._core.api.release cimport HoldCall
from fastlock._core.api.commands cimport CommandList


# The result is the list of replies if it commits, and otherwise the one reply. Where the engine
# cannot release in the same step, `members` is the release that follows.
@cython.final
cdef class RunCommands(HoldCall):
    cdef list guarded  # The hold itself, or its members.
    cdef BaseHold first
    cdef CommandList commands
    cdef bint commits
    cdef list shielded  # The holds whose `async with` bodies wait for the result.

    cdef start(self, Waiter waiter)
    cdef shield(self, BaseHold hold)
    cdef bint finish(self, Waiter waiter) except -1
    cdef object error_of_outcome(self)
    cdef end_shielding(self)


cdef RunCommands run_commands(BaseHold hold, tuple commands, bint commits)


# One command that reads a lock's key, or one of its helper keys. The result is None if the key has
# another type, or is a helper key that is out of reach.
@cython.final
cdef class Read(Call):
    cdef KeyTarget target
    cdef CommandList command
    cdef bint is_about_helper
