cimport cython

from fastlock._core.engine.door.terms cimport LOCK_LOSSES_CLOSED, LOST
from fastlock._core.engine.door.grants cimport grant_loss, grant_remaining_ns, grant_state
from fastlock._core.api.levels cimport unlink_level
from fastlock._core.api.session cimport LOSS_REASONS, Session

from contextlib import suppress

from fastlock._errors import FastlockError, LockLost, NotOwner
from fastlock._base.log import log


cdef class Members:
    cdef int64_t remaining_ns(self) except -1:
        raise NotImplementedError

    cdef Job release(self, Waiter waiter):
        raise NotImplementedError

    cdef Job extend(self, int64_t lease_ms):
        raise NotImplementedError


@cython.final
@cython.freelist(64)
cdef class Extras:
    pass


@cython.no_gc_clear
cdef class BaseHold(Level):
    def __init__(self, *args, **kwargs):
        raise TypeError("a hold comes from lock() or try_lock()")

    def __reduce__(self):
        raise TypeError(
            "a Hold cannot be pickled or copied, since only this process renews it: to pass lock "
            f"{self.name!r} on, send the ticket from hold.detach(lease=...), for client.adopt"
        )

    cdef Extras get_extras(self):
        cdef Extras extras
        if self.extras is None:
            extras = Extras.__new__(Extras)
            if self.extras is None:
                self.extras = extras
        return self.extras

    cdef bint is_member(self) noexcept:
        return self.extras is not None and self.extras.whole_ref is not None

    cdef BaseHold whole(self):
        return self.extras.whole_ref() if self.is_member() else None

    cdef object block_frame(self):
        return None if self.extras is None else self.extras.frame

    cdef forget_owner(self):
        if self.extras is not None and not self.extras.in_lock_block:
            self.extras.frame = None  # ExitStack's refers back to the hold.

    cdef record_block(self, object frame):
        if self.get_extras().frame is None:
            self.extras.frame = frame

    cdef close(self):
        self.closed = True
        if self.linked:
            unlink_level(self)
        (<Session>self.handle).registry.remove(self)
        if self.extras is not None and self.extras.watchers:
            self.wake_watchers()

    cdef wake_watchers(self):
        for waiter in list(self.extras.watchers.values()):
            (<Waiter>waiter).wake()

    cdef int64_t remaining_ns(self) except -1:
        if self.closed or self.lost or self.handle.is_inherited():
            return 0
        if self.grant == NULL:
            return self.members_remaining_ns()
        return grant_remaining_ns(self.handle.engine, self.grant)

    cdef int64_t members_remaining_ns(self) except -1:
        cdef int64_t span_ns = self.extras.members.remaining_ns()
        if span_ns == 0 and not self.closed:
            self.tell_lost()  # At once, since a latecomer could otherwise restore the quorum.
        return span_ns

    cdef review_members(self):
        self.remaining_ns()

    cdef tell_lost(self):
        if self.lost:
            return
        self.lost = True
        if self.renew_until_ns == 0:
            (<Session>self.handle).registry.keep_weakly(self)
        cdef Extras extras = self.extras
        if extras is None:
            return
        if extras.trace is not None:
            self.trace_loss()
        if extras.on_lost is not None:
            (<Session>self.handle).tell(extras.on_lost, self, extras.loop)
        if extras.watchers:
            self.wake_watchers()
        self.cancel_body_soon()
        cdef BaseHold whole = self.whole()
        if whole is not None:
            whole.review_members()

    cdef trace_loss(self):
        trace, self.extras.trace = self.extras.trace, None
        try:
            if trace is not None:
                trace.record_loss(self.name, str(self.not_held_error()))
        except Exception:
            log.exception("fastlock could not trace the loss of lock %r", self.name)

    cdef cancel_body_soon(self):
        task = self.extras.task  # Once, since its block may end at any call.
        if task is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(self._cancel_body)

    def _cancel_body(self):
        cdef Extras extras = self.extras
        if extras.task is not None and not (
            extras.commands_under_way or extras.spares_body or extras.cancelled_task
        ):
            extras.cancelled_task = extras.task.cancel()

    cdef object not_held_error(self):
        if self.handle.is_inherited():
            return NotOwner(f"lock {self.name!r} belongs to the process that forked this one")
        if self.closed and not self.lost:
            return NotOwner(f"this hold of lock {self.name!r} has been released")
        reason = "too few of its members are held"
        if self.grant != NULL:
            if not self.lost and grant_state(self.grant) != LOST:
                return NotOwner(f"this hold of lock {self.name!r} is being released")
            is_closed = self.client.closed_in is self.handle
            reason = LOSS_REASONS.get(LOCK_LOSSES_CLOSED if is_closed else grant_loss(self.grant))
        return LockLost(f"lock {self.name!r} was lost: {reason}")

    @property
    def name(self):
        return self.key if type(self.key) is str else self.key[0]

    @property
    def held(self):
        """Whether the lock is still ours. Once false, it stays false. Does no I/O."""
        return self.remaining_ns() > 0

    @property
    def remaining(self):
        """The seconds for which it is safe even if nothing is renewed again. Does no I/O."""
        return self.remaining_ns() / 1e9

    @property
    def token(self):
        """The fencing token, which is higher for every new holder."""
        if self.extras is None or not self.extras.token:
            raise FastlockError(f"lock {self.name!r} has no token: get it with fenced=True")
        return self.extras.token

    @property
    def stripe(self):
        """Which stripe of a striped lock this is, from 0; otherwise None."""
        return None if self.extras is None else self.extras.stripe

    @property
    def members(self):
        """The holds that a multi-lock or RedLock is made of."""
        return () if self.grant != NULL else tuple(self.extras.members.holds)

    cpdef check(self):
        """Raise LockLost unless the lock is still ours. Does no I/O."""
        if self.remaining_ns() == 0:
            raise self.not_held_error()

    def __repr__(self):
        state = "held" if self.held else "released" if self.closed and not self.lost else "lost"
        return f"<Hold {self.name!r} {state}>"
