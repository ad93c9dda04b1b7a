cimport cython

from fastlock._core.engine.door.terms cimport DONE, EXTEND, GONE, LOST, RELEASE
from fastlock._core.engine.door.calls cimport stage_on_grant
from fastlock._core.engine.door.grants cimport grant_state
from fastlock._core.api.self_waits cimport not_owner_error

from fastlock._errors import FastlockError, LockLost


@cython.no_gc_clear
cdef class HoldCall(Call):
    def __dealloc__(self):
        self.withdraw()

    cdef bint settle(self, Waiter waiter) except -1:
        if self.members is not None:
            try:
                return self.members.advance(waiter)
            except LockLost:
                pass
        elif not self.collect():
            return False
        elif self.answer.outcome == DONE:
            return True
        elif self.answer.outcome != GONE and grant_state(self.hold.grant) != LOST:
            raise self.failure(self.hold.name)
        # Otherwise another thread has released it meanwhile, or is committing it.
        if self.members is None:
            is_lost = grant_state(self.hold.grant) == LOST
        else:
            is_lost = self.is_release() or not self.hold.closed
        if is_lost:
            self.hold.tell_lost()
        raise self.hold.not_held_error()


@cython.final
cdef class Release(HoldCall):
    cdef bint advance(self, Waiter waiter) except -1:
        try:
            if not self.begun:
                if self.begin(waiter):
                    return False
            elif not self.settle(waiter):
                return False
            if self.cause is not None or (self.hold is not None and self.hold.lost):
                raise self.hold.not_held_error()
        except FastlockError as error:
            if self.cause is not None:
                raise self.hold.extras.doubt or self.hold.not_held_error() from self.cause
            if not self.quiet:
                raise error
        return True

    cdef bint is_release(self) noexcept:
        return True

    cdef bint begin(self, Waiter waiter) except -1:
        self.begun = True
        if self.hold is None:
            registry = self.target.client.session().registry
            self.hold = <BaseHold>registry.latest(self.owner, self.target.key)
            if self.hold is None:
                raise not_owner_error(self.target, self.owner)
        cdef BaseHold hold = self.hold
        self.handle = hold.handle
        if hold.handle.is_inherited() and not self.ends_block:
            raise hold.not_held_error()
        if hold.linked and grant_state(hold.grant) == LOST and not hold.handle.is_inherited():
            hold.tell_lost()  # The event that would do it may come after the hold is unlinked.
        if hold.closed or hold.handle.is_inherited():
            self.quiet = True
            return False

        if hold.grant == NULL:
            if hold.remaining_ns() <= 0:
                hold.tell_lost()
            if hold.closed:  # Another thread got in while the members were looked at.
                self.quiet = True
                return False
            hold.close()
            self.members = hold.extras.members.release(waiter)
            waiter.wake()  # It may have nothing left to wait for.
            return True
        if not self.leaves_open:
            hold.close()
        self.request = stage_on_grant(self.handle.engine, self.use(waiter), RELEASE, hold.grant, 0)
        return True

    cpdef abandon(self):
        cdef Waiter waiter
        if not self.begun:
            waiter = Waiter.__new__(Waiter)
            self.poll(waiter)
            waiter.flush()
        Call.abandon(self)


cdef Release release_of(BaseHold hold):
    cdef Release job = Release.__new__(Release)
    job.hold = hold
    return job


def quiet_release(BaseHold hold not None):
    """It raises nothing: a loss has been told, and a release that fails goes on by itself."""
    cdef Release job = release_of(hold)
    job.quiet = job.ends_block = True
    return job


cdef discard(BaseHold hold):
    release_of(hold).abandon()


cdef enter_block(BaseHold hold):
    if hold.remaining_ns() == 0:
        error = hold.not_held_error()
        discard(hold)  # The block's exit will not run.
        raise error


cdef Release exit_job(BaseHold hold, object error):
    cdef Release job = release_of(hold)
    job.ends_block = True
    job.quiet = error is not None
    if hold.extras is not None and not hold.extras.in_lock_block:
        hold.extras.frame = None
    return job


cdef class LeaseCall(HoldCall):
    def __cinit__(self, BaseHold hold not None, int64_t lease_ms):
        self.hold = hold
        self.handle = hold.handle
        self.lease_ms = lease_ms


@cython.final
cdef class Extend(LeaseCall):
    cdef bint advance(self, Waiter waiter) except -1:
        if self.request != NULL or self.members is not None:
            return self.settle(waiter)
        self.hold.check()
        if self.hold.grant == NULL:
            self.members = self.hold.extras.members.extend(self.lease_ms)
            return self.settle(waiter)
        self.request = stage_on_grant(
            self.handle.engine, self.use(waiter), EXTEND, self.hold.grant, self.lease_ms
        )
        return False
