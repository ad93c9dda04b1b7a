# What can be done to a hold. A composite hold does it to its members, through a Quorum.

cimport cython
from libc.stdint cimport int64_t

from fastlock._errors import FastlockError, LockLost, NotOwner


@cython.no_gc_clear
@cython.internal
cdef class HoldCall(Call):
    cdef BaseHold hold  # Keeps the grant alive while the request is only staged.
    cdef Quorum members

    def __dealloc__(self):
        self.withdraw()

    cdef bint settle(self, Waiter waiter) except -1:
        """Wait for the answer, and raise unless it is good."""
        if self.members is not None:
            try:
                return self.members.advance(waiter)
            except LockLost:
                pass
        elif not self.collect():
            return False
        elif self.outcome == DONE:
            return True
        elif self.outcome != GONE and self.hold.grant.state != LOST:
            raise self.failure(self.hold.name)
        if self.hold.closed and not self.hold.lost and self.outcome == GONE:
            if self.hold.grant.state == RELEASED:  # By another thread, meanwhile.
                raise self.hold.not_held_error()
        self.hold.tell_lost()
        raise self.hold.not_held_error()


@cython.final
@cython.internal
cdef class Release(HoldCall):
    cdef Target target  # With `owner`, finds the hold when none is given.
    cdef Owner owner
    cdef bint begun
    cdef bint ends_block  # A forked child passes through its parent's blocks in silence.
    cdef bint quiet  # The body's exception wins.
    cdef object cause  # The cancellation that a loss caused.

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
                raise self.hold.not_held_error() from self.cause
            if not self.quiet:
                raise error
        return True

    cdef bint begin(self, Waiter waiter) except -1:
        """False if there is nothing to wait for."""
        cdef Request* request
        cdef int64_t now_ns, keep_ms = 0
        self.begun = True
        if self.hold is None:
            self.hold = self.target.client._session().registry.latest(self.owner, self.target.key)
            if self.hold is None:
                raise NotOwner(f"lock {self.target.name!r} is not held by the caller")
        cdef BaseHold hold = self.hold
        self.session = hold.session
        if hold.session.is_inherited() and not self.ends_block:
            raise hold.not_held_error()
        if hold.linked and hold.grant.state == LOST and not hold.session.is_inherited():
            hold.tell_lost()  # The event that would do it may come after the hold is unlinked.
        if hold.closed or hold.session.is_inherited():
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
        now_ns = clock_ns()
        if hold.extras is not None and hold.extras.min_hold_ns:
            keep_ms = (hold.grant.acquired_ns + hold.extras.min_hold_ns - now_ns + MS - 1) // MS
        hold.close()
        request = self.stage(waiter, LINGER if keep_ms > 0 else RELEASE, hold.grant, now_ns)
        request.lease_ms = max(0, keep_ms)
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


@cython.final
cdef class Extend(HoldCall):
    """Raise the expiry to `lease_ms` from now. With 0, only ask the server if it is still held."""
    cdef int64_t lease_ms

    def __cinit__(self, BaseHold hold not None, int64_t lease_ms):
        self.hold = hold
        self.session = hold.session
        self.lease_ms = lease_ms

    cdef bint advance(self, Waiter waiter) except -1:
        cdef Request* request
        if self.request != NULL or self.members is not None:
            return self.settle(waiter)
        self.hold.check()
        if self.hold.grant == NULL:
            self.members = self.hold.extras.members.extend(self.lease_ms)
            return self.settle(waiter)
        request = self.stage(waiter, EXTEND, self.hold.grant, clock_ns())
        request.lease_ms = self.lease_ms
        return False
