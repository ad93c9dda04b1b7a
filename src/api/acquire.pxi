# Taking one lock: re-enter the owner's valid hold, or else ask the engine for a new grant.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from fastlock._errors import FastlockError, Interrupted, LockTimeout


@cython.final
@cython.internal
cdef class Acquire(Call):
    cdef NamedTarget target
    cdef AcquireOptions options
    cdef BaseHold outer  # The hold being re-entered.
    cdef Grant* won  # With a reference, between take_answer and the making of its Hold.
    cdef int64_t renew_until_ns
    cdef int64_t give_up_ns
    cdef bint interrupted
    cdef bint reviewed

    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            return self.start(waiter)
        if not self.collect():
            if self.interrupted:
                self.abandon()
                raise self.interruption()
            if self.request.waited_long and not self.reviewed:
                self.review()
            return False
        self.stop_watching()
        if self.won != NULL:
            self.value = self.new_hold()
            return True
        if self.outcome == BUSY or (self.outcome == GONE and self.target.kind.is_alternative):
            return self.end_busy()
        if self.outcome == DONE and clock_ns() >= max(self.give_up_ns, self.options.deadline_ns):
            self.outcome = UNAVAILABLE
            self.problem = b"the lease ran out before the caller could run"
        if self.outcome == DONE or self.outcome == GONE:  # What we won or re-entered is lost.
            return self.start(waiter)
        raise self.failure(self.target.name)

    cdef review(self):
        self.reviewed = True
        try:
            review_long_wait(self.target, self.options)
        except BaseException:
            self.abandon()
            raise

    cdef object interruption(self):
        return Interrupted(f"the wait for lock {self.target.name!r} was interrupted")

    cdef bint end_busy(self) except -1:
        if self.options.raises_when_busy:
            raise busy_error(self.target)
        return True

    cdef bint start(self, Waiter waiter) except -1:
        cdef NamedTarget target = self.target
        cdef AcquireOptions options = self.options
        cdef Request* request
        cdef Grant* grant
        cdef bint refused
        cdef uint64_t writer_number = 0
        if options.interrupt is not None and options.interrupt.flag:
            raise self.interruption()
        self.session = target.client._session()
        cdef Engine* engine = self.session.engine

        self.outer = None if target.kind.is_alternative else self.own_valid_hold(target.key)
        # A RedLock's wait is many short ones, of which the engine sees none as long.
        if self.outer is None and options.majority_key is not None:
            if options.called_ns - options.call.called_ns >= long_wait_ns(engine):
                self.review()
        if self.outer is not None:
            self.check_same_kind()
        elif target.kind.other_side is not None:
            writer = self.own_exclusive_side()
            if writer is not None:
                engine_lock(engine)
                (<BaseHold>writer).grant.has_own_reader = True
                writer_number = (<BaseHold>writer).grant.number
                engine_unlock(engine)
        elif target.kind.record.queues_locally and options.deadline_ns <= options.called_ns:
            engine_lock(engine)
            refused = refuse_locally(engine, target.encoded, target.group, options.called_ns)
            engine_unlock(engine)
            if refused:
                return self.end_busy()

        if self.outer is None and not writer_number and options.deadline_ns > options.called_ns:
            if options.of_call().is_endless():
                refuse_wait_on_own_hold(target, self.session, options)

        if self.outer is not None:
            request = self.stage(waiter, REENTER, self.outer.grant, clock_ns())
        else:
            grant = grant_new(
                name_copy(target.encoded), target.kind.record, target.fenced, target.group
            )
            grant.number = self.session.next_number()
            request = self.stage(waiter, ACQUIRE, grant, clock_ns())
            request.deadline_ns = options.deadline_ns
            # The stripes of one try share their options, whose address ties them together.
            request.token_ttl_ms = target.token_ttl_ms
            if target.kind.is_alternative:
                request.choice = <size_t><void*>options
            request.writer_number = writer_number
        request.lease_ms = max(options.lease_ms or engine.lease_ms, options.min_hold_ns // MS)
        self.give_up_ns = self.give_up_ns or request.give_up_ns
        if options.interrupt is not None:
            options.interrupt.waiting.add(self)
            self.interrupted = options.interrupt.flag  # In case it was set since the check above.
            if self.interrupted:
                waiter.wake()
        return False

    cdef BaseHold own_valid_hold(self, object key):
        if not self.target.reentrant:
            return None
        cdef BaseHold hold = self.session.registry.top(self.options.owner, key)
        while hold is not None and not hold.reentrant:
            hold = hold.below
        if hold is None or hold.remaining_ns() == 0:
            return None
        if hold.renew_until_ns:
            return hold
        cdef Grant* grant = hold.grant
        hold = None  # Only the registry's reference and users' may be counted.
        return level_in_use(grant)

    cdef BaseHold own_exclusive_side(self):
        """The owner's hold under which a shared side may enter. The reverse would never end."""
        cdef Kind kind = self.target.kind
        cdef BaseHold hold = self.own_valid_hold((self.target.name, kind.other_side))
        if hold is not None and not kind.record.is_shared:
            raise FastlockError(
                f"the {kind.name} lock of {self.target.name!r} would wait for ever for the "
                f"caller's own {kind.other_side} lock: release that first, or take the {kind.name} "
                "lock first"
            )
        return hold

    cdef check_same_kind(self):
        if self.target.fenced and not self.outer.grant.is_fenced:
            raise FastlockError(
                f"lock {self.target.name!r} is held without a token, and re-entry cannot get one: "
                "use fenced=True for the outer hold too"
            )

    cdef inline int64_t renewal_end_ns(self, Engine* engine) noexcept:
        cdef int64_t max_hold_ns = self.options.max_hold_ns
        if max_hold_ns == NOT_GIVEN:
            max_hold_ns = self.target.client.max_hold_ns
        return 0 if self.options.lease_ms else after(engine.now_ns, max_hold_ns)

    cdef void take_answer(self, Engine* engine) noexcept:
        cdef Grant* grant = self.request.grant
        if self.outcome != DONE:
            return
        engine.now_ns = clock_ns()
        if is_valid(engine, grant):
            self.won = grant
            self.renew_until_ns = self.renewal_end_ns(engine)
            claim_grant(engine, grant, self.renew_until_ns)
        else:
            give_back(engine, grant, 0)

    cdef keep_running(self):
        """Have whatever it wins renewed, though nobody may look at the result for a while."""
        if self.request != NULL:
            self.waiter.flush()
            engine_lock(self.session.engine)
            if self.request.verb == ACQUIRE:
                self.request.grant.renew_until_ns = self.renewal_end_ns(self.session.engine)
            engine_unlock(self.session.engine)
            self.stop_watching()

    cdef BaseHold new_hold(self):
        cdef BaseHold hold = make_hold(self.target, self.session, self.options)
        hold.grant, self.won = self.won, NULL
        hold.renew_until_ns = self.renew_until_ns
        hold.reentrant = self.target.reentrant
        if hold.grant.is_fenced:
            hold.get_extras().token = self.answer if self.outer is None else self.outer.extras.token
        if self.target.stripe is not None:
            hold.get_extras().stripe = self.target.stripe
        self.session.registry.add(hold)
        link_level(hold, self.outer is not None)
        self.outer = None
        return hold

    cdef inline stop_watching(self):
        if self.options.interrupt is not None:
            self.options.interrupt.waiting.discard(self)

    cpdef abandon(self):
        Call.abandon(self)
        self.stop_watching()
        if self.value is not None:
            (<BaseHold>self.value).discard()
            self.value = None


cdef object busy_error(Target target):
    return LockTimeout(f"lock {target.name!r} was still busy when the wait ended")


@cython.final
cdef class Busy(Job):
    """How a composite lock ends without a hold."""
    cdef Target target
    cdef AcquireOptions options

    def __cinit__(self, Target target not None, AcquireOptions options not None):
        self.target = target
        self.options = options

    cdef bint advance(self, Waiter waiter) except -1:
        if self.options.raises_when_busy:
            raise busy_error(self.target)
        return True
