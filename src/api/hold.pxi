# One acquisition. Re-entries are further holds, "levels", on the same grant.

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from asyncio import CancelledError, current_task
from contextlib import suppress

from fastlock._errors import FastlockError, LockLost, NotOwner


@cython.final
@cython.internal
cdef class Extras:
    """What most holds do without."""
    cdef object on_lost
    cdef object loop
    cdef object stripe
    cdef int64_t token
    cdef int64_t min_hold_ns
    cdef Group group  # In place of a grant.
    cdef object whole_ref  # The composite hold of which this is a member.
    cdef object task  # Runs the open `async with` body.
    cdef int earlier_cancellations
    cdef bint spares_body, cancelled_task


cdef BaseHold open_hold(Target target, Session session, Terms terms):
    cdef BaseHold hold
    if terms.awaited:
        hold = AsyncHold.__new__(AsyncHold)
    else:
        hold = Hold.__new__(Hold)
    hold.client = target.client
    hold.session = session
    hold.owner = terms.owner
    hold.key = target.key
    hold.renew_until_ns = 0 if terms.lease_ms else NEVER
    if terms.awaited and not terms.cancel_on_lost:
        hold.get_extras().spares_body = True
    if terms.on_lost is not None or terms.min_hold_ns:
        hold.get_extras().on_lost = terms.on_lost
        hold.extras.loop = terms.loop
        hold.extras.min_hold_ns = terms.min_hold_ns
    session.ledger.add(hold)
    return hold


cdef list open_levels(Grant* grant):
    cdef list holds = []
    cdef void* level = grant.levels
    while level != NULL:
        holds.append(<BaseHold>level)
        level = (<BaseHold>level).next_level
    return holds


@cython.no_gc_clear
cdef class BaseHold:
    cdef ClientCore client
    cdef Session session
    cdef Owner owner
    cdef object key
    cdef Grant* grant  # With a reference. NULL for a composite hold.
    cdef void* next_level  # Borrowed: a hold leaves its grant's list before it is freed.
    cdef BaseHold below
    cdef Extras extras
    cdef int64_t renew_until_ns  # 0 for a fixed lease.
    cdef uint32_t sequence  # Wraps.
    cdef uint8_t closed, lost, linked, reentrant
    cdef object __weakref__

    def __init__(self, *args, **kwargs):
        raise TypeError("a hold comes from lock() or try_lock()")

    def __del__(self):
        """Nobody can release it any more, so it must not be renewed."""
        cdef Engine* engine
        if self.linked and not self.session.is_inherited():
            self.unlink_level()
            engine = self.session.engine
            engine_lock(engine)
            if self.renew_until_ns and self.grant.state == HELD:
                emit_about(engine, HOLD_ABANDONED, self.grant)
            engine_unlock(engine)

    def __dealloc__(self):
        if self.grant != NULL and not self.session.is_inherited():
            pthread_mutex_lock(&self.session.engine.mutex)
            grant_unref(self.session.engine, self.grant)
            engine_unlock(self.session.engine)

    cdef inline Extras get_extras(self):
        if self.extras is None:
            self.extras = Extras.__new__(Extras)
        return self.extras

    cdef inline bint is_member(self) noexcept:
        return self.extras is not None and self.extras.whole_ref is not None

    cdef link_level(self, bint reenters):
        self.next_level = self.grant.levels
        self.grant.levels = <void*>self
        self.linked = True
        if reenters:  # The other levels may have closed since the grant was adopted.
            engine_lock(self.session.engine)
            if self.next_level == NULL or self.renew_until_ns > self.grant.renew_until_ns:
                self.grant.renew_until_ns = self.renew_until_ns
            engine_unlock(self.session.engine)
        # Making the hold could run the collector, and so let the loss be told without us. A
        # stale read is harmless: the event is then still to come.
        if self.grant.state == LOST:
            self.tell_lost()

    cdef void unlink_level(self) noexcept:
        """Renewal goes on for as long as any level that remains asks for it."""
        cdef void** place = &self.grant.levels
        cdef int64_t renew_until_ns = 0
        while place[0] != <void*>self:
            place = &(<BaseHold>place[0]).next_level
        place[0] = self.next_level
        self.linked = False
        cdef void* level = self.grant.levels
        if self.renew_until_ns == 0 or (self.closed and level == NULL and self.grant.depth == 1):
            return
        while level != NULL and renew_until_ns != NEVER:
            renew_until_ns = max(renew_until_ns, (<BaseHold>level).renew_until_ns)
            level = (<BaseHold>level).next_level
        engine_lock(self.session.engine)
        self.grant.renew_until_ns = min(renew_until_ns, self.grant.renew_until_ns)
        engine_unlock(self.session.engine)

    cdef close(self):
        self.closed = True
        if self.linked:
            self.unlink_level()
        self.session.ledger.remove(self)

    cdef discard(self):
        """Release without waiting to hear how it went."""
        release_of(self).abandon()

    cdef int64_t left_ns(self) except -1:
        if self.closed or self.lost or self.session.is_inherited():
            return 0
        if self.grant == NULL:
            return self.members_left_ns()
        cdef Engine* engine = self.session.engine
        cdef int64_t span_ns = 0
        engine_lock(engine)
        if is_valid(engine, self.grant):
            span_ns = self.grant.valid_until_ns - engine.now_ns
        engine_unlock(engine)
        return span_ns

    cdef int64_t members_left_ns(self) except -1:
        cdef int64_t span_ns = self.extras.group.left_ns()
        if span_ns == 0 and not self.closed:
            self.tell_lost()  # At once, since a latecomer could otherwise restore the quorum.
        return span_ns

    cdef review_members(self):
        self.left_ns()

    cdef tell_lost(self):
        if self.lost:
            return
        self.lost = True
        if self.renew_until_ns == 0:
            self.session.ledger.weaken(self)
        cdef Extras extras = self.extras
        if extras is None:
            return
        if extras.on_lost is not None:
            self.session.tell(extras.on_lost, self, extras.loop)
        if extras.task is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                extras.task.get_loop().call_soon_threadsafe(self._cancel_body)
        whole = None if extras.whole_ref is None else extras.whole_ref()
        if whole is not None:
            (<BaseHold>whole).review_members()

    def _cancel_body(self):
        if self.extras.task is not None:
            self.extras.cancelled_task = self.extras.task.cancel()

    cdef object not_held_error(self):
        if self.session.is_inherited():
            return NotOwner(f"lock {self.name!r} belongs to the process that forked this one")
        if self.closed and not self.lost:
            return NotOwner(f"this hold of lock {self.name!r} has been released")
        reason = "too few of its members are held"
        if self.grant != NULL:
            reason = LOSS_REASONS.get(self.grant.loss)
        return LockLost(f"lock {self.name!r} was lost: {reason}")

    cdef enter(self):
        if self.left_ns() == 0:
            error = self.not_held_error()
            self.discard()  # The block's exit will not run.
            raise error

    cdef Release exit_job(self, object error):
        cdef Release job = release_of(self)
        job.ends_block = True
        job.quiet = error is not None
        return job

    @property
    def name(self):
        return self.key if type(self.key) is str else self.key[0]

    @property
    def held(self):
        """Whether the lock is still ours. Once false, it stays false. Does no I/O."""
        return self.left_ns() > 0

    @property
    def remaining(self):
        """The seconds for which it is safe even if nothing is renewed again. Does no I/O."""
        return self.left_ns() / 1e9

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
        return () if self.grant != NULL else tuple(self.extras.group.members)

    cpdef check(self):
        """Raise LockLost unless the lock is still ours. Does no I/O."""
        if self.left_ns() == 0:
            raise self.not_held_error()

    def __repr__(self):
        state = "held" if self.held else "released" if self.closed and not self.lost else "lost"
        return f"<Hold {self.name!r} {state}>"


@cython.final
cdef class Hold(BaseHold):
    """One acquisition of a lock."""

    def unlock(self):
        """Release, from any thread. A second call does nothing."""
        run_blocking(release_of(self))

    def extend(self, *, lease):
        """Make the lock last for at least `lease` from now."""
        run_blocking(Extend(self, lease_ms(lease)))

    def __enter__(self):
        self.enter()
        return self

    def __exit__(self, kind, error, traceback):
        run_blocking(self.exit_job(error))


@cython.final
cdef class AsyncHold(BaseHold):
    """One acquisition of a lock."""

    def unlock(self):
        """Release, from any task. A second call does nothing."""
        return run_awaited(release_of(self))

    def extend(self, *, lease):
        """Make the lock last for at least `lease` from now."""
        return run_awaited(Extend(self, lease_ms(lease)))

    cdef enter_async(self, object task, bint just_won):
        if not self.get_extras().spares_body:
            self.extras.earlier_cancellations = task.cancelling()
            self.extras.task = task
        if just_won and not self.lost:
            return
        try:
            self.enter()
        except BaseException:
            self.extras.task = None
            raise

    cdef Operation exit_async(self, object error):
        cdef Release job = self.exit_job(error)
        cdef Extras extras = self.extras
        if extras is not None and extras.task is not None:
            task, extras.task = extras.task, None
            if extras.cancelled_task and task.uncancel() <= extras.earlier_cancellations:
                if isinstance(error, CancelledError):
                    job.cause = error
        if isinstance(error, GeneratorExit):  # A coroutine that is being closed cannot wait.
            job.abandon()
            job = self.exit_job(error)
        return run_awaited(job)

    async def __aenter__(self):
        self.enter_async(current_task(), False)
        return self

    def __aexit__(self, kind, error, traceback):
        return self.exit_async(error)
