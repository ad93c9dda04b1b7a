# A wait behind a hold of this very process. Renewal would let such a deadlock block every other
# process too, so it raises where it is certain, and is logged where it is only possible.
#
# All of this runs on the waiter's own stack.

from libc.stdint cimport int64_t

from fastlock._core.runtime.owner cimport Owner
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.session cimport Session
from fastlock._core.api.target cimport KeyTarget, Target

# Before an endless wait. Holds of other owners are looked for only once it has grown long.
cdef refuse_wait_on_own_hold(KeyTarget target, Session session, AcquireOptions options)

# Raise if it is certain that the wait never ends, and otherwise log a local holder once.
cdef review_long_wait(KeyTarget target, AcquireOptions options, int64_t stored_permits)

# For an `unlock()` that has found no hold. It says so if another owner in this process has one.
cdef object not_owner_error(Target target, Owner caller)
