# What a lock object locks, apart from how its caller waits. Composite locks subclass Target in
# Python.

from libc.stdint cimport int64_t

from fastlock._core.engine.door.calls cimport LockSpec
from fastlock._core.runtime.job cimport Job
from fastlock._core.api.kind cimport Kind
from fastlock._core.api.options cimport AcquireOptions
from fastlock._core.api.session cimport Session

# Raises unless it is text of an allowed size.
cpdef str checked_name(object name, str what=*)

cdef refuse_second_init(object instance, bint initialised)
cdef object uninitialised_error(object instance)


# The part of a client that the hot path needs. Holds keep it alive; its session does not.
cdef class ClientCore:
    cdef str place  # The server and database, for display and comparison.
    cdef Session started
    # The next five are None except in a copy, which starts no session: see api/closing.
    cdef readonly ClientCore _lender  # Whose session it uses.
    cdef Session closed_in  # So that, like any client, it is open again in a forked child.
    cdef dict acquiring  # The Waiter of each acquire that is under way.
    # Weak references, also to a RedLock's late votes. The registry lacks the holds of ended owners.
    cdef set holds
    cdef set lost_holds  # Once it is closed, so that unlock() can still report them.
    cdef dict start_locks  # By fork generation, since a parent's may be held for ever.
    cdef int64_t max_hold_ns
    cdef bytes prefix
    cdef tuple groups
    cdef object __weakref__

    # This process's session, started on first use.
    cdef Session session(self)
    cdef bint has_session(self) except -1
    # The lock belongs to a real thread, so no greenlet, finalizer or signal handler can wait for
    # the thread that it runs on. One that comes in midway starts a session of its own.
    cdef start_once(self)
    # What the registry files a hold under. Copies share a registry, but none owns another's holds.
    cdef tuple registry_key(self, str name, str kind_name)
    cpdef int _group_of(self, str name) except -1


cdef class Target:
    cdef readonly ClientCore client
    cdef readonly str name
    cdef readonly object key  # What the registry files its holds under.
    cdef bint has_lock_object  # The lock object that was made for it still exists.

    # A job whose result is a hold, or None when the lock is busy.
    cpdef Job acquire(self, AcquireOptions options)


# One key on one server. NamedTarget, in api/acquire, adds the way to take it.
cdef class KeyTarget(Target):
    cdef LockSpec lock
    cdef readonly Kind kind
    cdef bint reentrant
    cdef object stripe

    cdef prepare(self, ClientCore client, str name, Kind kind, bint reentrant)
