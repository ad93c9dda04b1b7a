# The usual case of a composite or striped lock, in which the first try wins. Any other goes on in
# the kind's own plan, in Python.

cimport cython

from fastlock._core.runtime.job cimport Job
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.target cimport Target


cdef class FirstRound(Job):
    cdef Target target
    cdef AcquireOptions options
    cdef list attempts  # None until it has begun.
    cdef Job rest  # What gives the result.

    cdef list begin(self)
    # The job that makes the result of the attempts, or None if it is too early to say.
    cdef Job judge(self)


# Tries all the members at once. The target has `members`, `quorum`, `is_majority`, `check_votes()`
# if that is true, and `go_on(options, attempts)`.
@cython.final
cdef class TakeMembers(FirstRound):
    pass


# Tries one stripe that nobody in this client seems to want. The target has `stripes`, with
# None for those not yet made, `stripe(index)` and `go_on(options, attempts)`.
@cython.final
cdef class TakeStripe(FirstRound):
    pass
