# One acquisition. Re-entries are further holds, "levels", on the same grant.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t

from asyncio import CancelledError, current_task
from contextlib import suppress

from fastlock._errors import FastlockError, LockLost, NotOwner


@cython.final
@cython.freelist(64)
@cython.internal
cdef class Extras:
    """What most holds do without."""
    cdef object on_lost
    cdef object loop
    cdef object stripe
    cdef int64_t token
    cdef int64_t min_hold_ns
    cdef Members members  # In place of a grant.
    cdef object whole_ref  # The composite hold of which this is a member.
    cdef Target taken_through  # For a fixed lease that a lock object took.
    cdef object frame  # Has the open `with` statement.
    cdef bint in_lock_block  # That is `with lock:`, whose exit finds this hold by the frame.
    cdef object task  # Runs the open `async with` body.
    cdef int earlier_cancellations
    cdef bint spares_body, cancelled_task


cdef BaseHold make_hold(Target target, Session session, AcquireOptions options):
    """The caller completes it, and only then lets others find it through the registry."""
    cdef BaseHold hold
    if options.awaited:
        hold = AsyncHold.__new__(AsyncHold)
    else:
        hold = Hold.__new__(Hold)
    hold.client = target.client
    hold.session = session
    hold.owner = options.owner
    hold.key = target.key
    hold.renew_until_ns = 0 if options.lease_ms else NEVER
    if options.awaited and not options.cancel_on_lost:
        hold.get_extras().spares_body = True
    if options.on_lost is not None or options.min_hold_ns:
        hold.get_extras().on_lost = options.on_lost
        hold.extras.loop = options.loop
        hold.extras.min_hold_ns = options.min_hold_ns
    if options.lease_ms and target.has_lock_object:
        hold.get_extras().taken_through = target
    return hold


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
            unlink_level(self)
            engine = self.session.engine
            engine_lock(engine)
            if self.renew_until_ns and self.grant.state == HELD:
                emit_about(engine, HOLD_ABANDONED, self.grant)
            engine_unlock(engine)

    def __dealloc__(self):
        cdef BaseHold below = self.below, following
        self.below = None
        # One by one, since freeing a deep stack recursively would overflow the C stack.
        while below is not None and reference_count(<PyObject*>below) == 1:
            following, below.below = below.below, None
            below, following = following, None
        if self.grant != NULL and not self.session.is_inherited():
            pthread_mutex_lock(&self.session.engine.mutex)
            grant_unref(self.session.engine, self.grant)
            engine_unlock(self.session.engine)

    cdef inline Extras get_extras(self):
        cdef Extras extras
        if self.extras is None:
            extras = Extras.__new__(Extras)
            if self.extras is None:
                self.extras = extras
        return self.extras

    cdef inline bint is_member(self) noexcept:
        return self.extras is not None and self.extras.whole_ref is not None

    cdef inline BaseHold whole(self):
        return self.extras.whole_ref() if self.is_member() else None

    cdef inline object block_frame(self):
        return None if self.extras is None else self.extras.frame

    cdef note_block(self, object frame):
        if self.get_extras().frame is None:
            self.extras.frame = frame

    cdef close(self):
        self.closed = True
        if self.linked:
            unlink_level(self)
        self.session.registry.remove(self)

    cdef discard(self):
        """Release without waiting to hear how it went."""
        release_of(self).abandon()

    cdef int64_t remaining_ns(self) except -1:
        if self.closed or self.lost or self.session.is_inherited():
            return 0
        if self.grant == NULL:
            return self.members_remaining_ns()
        cdef Engine* engine = self.session.engine
        cdef int64_t span_ns = 0
        engine_lock(engine)
        if is_valid(engine, self.grant):
            span_ns = self.grant.valid_until_ns - engine.now_ns
        engine_unlock(engine)
        return span_ns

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
            self.session.registry.keep_weakly(self)
        cdef Extras extras = self.extras
        if extras is None:
            return
        if extras.on_lost is not None:
            self.session.tell(extras.on_lost, self, extras.loop)
        task = extras.task  # Once, since its block may end at any call.
        if task is not None:
            with suppress(RuntimeError):  # Its loop has closed.
                task.get_loop().call_soon_threadsafe(self._cancel_body)
        cdef BaseHold whole = self.whole()
        if whole is not None:
            whole.review_members()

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
        if self.remaining_ns() == 0:
            error = self.not_held_error()
            self.discard()  # The block's exit will not run.
            raise error

    cdef Release exit_job(self, object error):
        cdef Release job = release_of(self)
        job.ends_block = True
        job.quiet = error is not None
        if self.extras is not None and not self.extras.in_lock_block:
            self.extras.frame = None
        return job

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
        self.note_block(calling_frame())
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
        self.note_block(calling_frame())
        return self

    def __aexit__(self, kind, error, traceback):
        return self.exit_async(error)
