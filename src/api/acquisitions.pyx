cimport cython

from fastlock._core.runtime.owner cimport current_owner
from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.api.target cimport Target
from fastlock._core.api.hold cimport BaseHold
from fastlock._core.api.release cimport release_of
from fastlock._core.api.tracing cimport acquire_job

import os
import threading
from weakref import ref

from fastlock._errors import FastlockError


@cython.final
cdef class Acquired:
    def mutex(self):
        """One for each process, since a thread may have it during a fork."""
        none_yet = {}
        if self.mutexes is None:
            self.mutexes = none_yet
        return self.mutexes.setdefault(os.getpid(), threading.RLock())


cdef Acquired NOTHING = Acquired()


@cython.final
cdef class Acquisitions:
    def __cinit__(self):
        self.latest = NOTHING
        self.displaced = {}

    cdef begin(self, object hold, Owner owner):
        cdef Acquired acquired = Acquired.__new__(Acquired)
        cdef Acquired earlier = self.latest
        acquired.hold = hold
        acquired.owner = owner
        acquired.number = earlier.number + 1
        if earlier.owner is not None:
            self.displaced[ref(earlier.owner)] = earlier.number
        self.latest = acquired
        if self.displaced:
            for other in list(self.displaced):
                if other() in (None, owner):
                    self.displaced.pop(other, None)

    cpdef Acquired of_caller(self, Owner caller):
        cdef Acquired latest = self.latest
        return None if self.displaced and ref(caller) in self.displaced else latest

    cpdef Acquired begin_release(self, Owner caller):
        cdef Acquired acquired = self.of_caller(caller)
        if acquired is None or acquired.hold is None:
            return None
        acquired.is_releasing = True
        return acquired

    cdef end_release(self, Acquired acquired):
        owner, acquired.owner, acquired.hold = acquired.owner, None, None
        if owner is not None and self.displaced:
            if self.displaced.get(ref(owner)) == acquired.number:
                self.displaced.pop(ref(owner), None)


cdef inline Acquisitions acquisitions_of(object lock):
    """Those of the thread that runs the job, which need not be the one that made it."""
    return <Acquisitions?>lock.local.acquisitions


@cython.final
cdef class AcquireAndNote(Job):
    def __cinit__(self, lock, AcquireOptions options not None, sleep_s):
        self.options = options
        self.job = acquire_job(<Target?>lock._target, options)
        self.lock = lock
        self.sleep_s = sleep_s

    cdef bint advance(self, Waiter waiter) except -1:
        try:
            if not self.job.advance(waiter):
                return False
        except FastlockError as error:
            if self.has_failed:
                raise
            self.has_failed = True
            self.job.abandon()
            self.job = <Job?>self.lock._after_error(error, self.options, self.sleep_s)
            return self.advance(waiter)
        self.value = self.job.value is not None
        if self.value:
            acquisitions_of(self.lock).begin(self.job.value, self.options.owner)
        return True

    cpdef abandon(self):
        self.job.abandon()


@cython.final
cdef class ReleaseAndNote(Job):
    def __cinit__(self, lock, Acquired acquired=None):
        self.lock = lock
        self.caller = current_owner()
        self.acquired = acquired

    cdef bint is_release(self) noexcept:
        return True

    cdef bint begin(self) except -1:
        self.has_begun = True
        if self.acquired is None:
            self.acquired = acquisitions_of(self.lock).begin_release(self.caller)
        if self.acquired is not None and self.acquired.hold is not None:
            self.job = release_of(<BaseHold?>self.acquired.hold)
        return self.job is not None

    cdef bint advance(self, Waiter waiter) except -1:
        if self.job is None and not self.begin():
            raise self.lock._not_callers_error(self.caller, "release")
        try:
            if not self.job.advance(waiter):
                return False
        except FastlockError as error:
            self.lock._fail_release(self.acquired, error)
        acquisitions_of(self.lock).end_release(self.acquired)
        return True

    cpdef abandon(self):
        if self.job is not None or (not self.has_begun and self.begin()):
            self.job.abandon()
