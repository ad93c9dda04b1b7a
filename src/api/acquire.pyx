cimport cython
from cpython.object cimport PyObject

from fastlock._core.base.platform cimport clock_ns
from fastlock._core.engine.door.terms cimport (
    BESIDE_WAIT, BUSY, DONE, GONE, LOCK_TIMEOUTS, PART_OF_WAIT, UNAVAILABLE, Engine, Outcome,
)
from fastlock._core.engine.door.lifecycle cimport count_event, long_wait_ns_of, timeout_ns_of
from fastlock._core.engine.door.calls cimport (
    LeaseSpec, Text, count_local_refusal, has_answer, recent_holder_levels, renew_uncollected,
    set_label, set_max_waiters, set_replaced, set_ticket, set_wait_share, stage_acquire,
    stage_reentry,
)
from fastlock._core.engine.door.grants cimport grant_is_fenced, grant_kind, grant_levels
from fastlock._core.runtime.cpython cimport reference_count
from fastlock._core.api.kind cimport Kind
from fastlock._core.api.options cimport NOT_GIVEN, Interrupt
from fastlock._core.api.levels cimport link_level
from fastlock._core.api.session cimport Session
from fastlock._core.api.target cimport ClientCore
from fastlock._core.api.release cimport discard
from fastlock._core.api.handles cimport make_hold
from fastlock._core.api.self_waits cimport refuse_wait_on_own_hold, review_long_wait

from weakref import ref

from fastlock._errors import FastlockError, Interrupted, LockLost, LockTimeout
from fastlock._base.log import log

cdef enum:
    MAX_REPORTED_PERMITS = 4096

cdef set reported_permits = set()


@cython.final
cdef class NamedTarget(KeyTarget):
    cpdef Job acquire(self, AcquireOptions options):
        cdef Acquire job = Acquire.__new__(Acquire)
        job.target = self
        job.options = options
        return job


@cython.final
cdef class Acquire(Call):
    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            return self.start(waiter)
        if not self.collect():
            self.refuse_if_closed(self.target)
            if self.is_interrupted():
                self.abandon()
                raise self.interruption()
            if self.answer.waited_long and not self.reviewed:
                self.review()
            return False
        self.stop_watching()
        cdef Outcome outcome = self.answer.outcome
        if self.answer.result.stored_permits:
            report_other_permits(self.target, self.answer.result.stored_permits - 1)
        if self.answer.grant != NULL:
            self.value = self.new_hold()
            self.refuse_if_closed(self.target)  # Only now can a close find the hold.
            return True
        if outcome == GONE and self.options.ticket_field is not None:
            raise LockLost(
                f"the ticket for lock {self.target.name!r} has expired, or has been adopted already"
            )
        if outcome == BUSY or (outcome == GONE and self.target.kind.is_alternative):
            return self.end_busy()
        if outcome == DONE and clock_ns() >= max(self.give_up_ns, self.options.deadline_ns):
            self.answer.outcome = UNAVAILABLE
            self.problem = b"the lease ran out before the caller could run"
        elif outcome == DONE or outcome == GONE:  # What we won or re-entered is lost.
            return self.start(waiter)
        raise self.failure(self.target.name)

    cdef bint is_interrupted(self) noexcept:
        cdef Interrupt interrupt = self.options.interrupt
        return (interrupt is not None and interrupt.times_set != self.interrupts_before
                and not self.is_kept_running)

    cdef review(self):
        self.reviewed = True
        try:
            review_long_wait(self.target, self.options, self.answer.result.stored_permits)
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
        cdef BaseHold writer = None
        cdef bint waits = options.deadline_ns > options.called_ns
        if options.interrupt is not None:
            if options.interrupt.flag:
                raise self.interruption()
            self.interrupts_before = options.interrupt.times_set
        cdef Session session = (
            target.client.session() if self.replaced is None else <Session>self.replaced.handle
        )
        self.handle = session
        self.refuse_if_closed(target)

        if options.ticket_field is not None:
            self.stage(waiter, NULL)
            return False
        self.outer = None if target.kind.is_alternative else self.own_valid_hold(target.key)
        # A RedLock's wait is many short ones, of which the engine sees none as long.
        if self.outer is None and options.majority_key is not None:
            if options.called_ns - options.call.called_ns >= long_wait_ns_of(session.engine):
                self.review()
        if self.outer is not None:
            self.check_same_kind()
        elif target.kind.other_side is not None:
            writer = self.own_exclusive_side()
        elif target.lock.kind.has_contender and not (waits or options.always_asks):
            if any_in_use(recent_holder_levels(session.engine, &target.lock)):
                count_local_refusal(session.engine, &target.lock, options.called_ns)
                return self.end_busy()
        if self.outer is None and writer is None and waits and options.of_call().is_endless():
            refuse_wait_on_own_hold(target, session, options)

        self.stage(waiter, NULL if writer is None else writer.grant)
        if options.interrupt is not None:
            options.interrupt.waiting[self] = waiter
            if self.is_interrupted():  # Since the check above.
                waiter.wake()
        return False

    cdef stage(self, Waiter waiter, Grant* writer):
        cdef AcquireOptions options = self.options
        cdef Engine* engine = self.handle.engine
        cdef LeaseSpec lease = LeaseSpec(options.lease_ms, options.max_hold_ns, options.min_hold_ns)
        if lease.max_hold_ns == NOT_GIVEN:
            lease.max_hold_ns = self.target.client.max_hold_ns
        self.give_up_ns = self.give_up_ns or clock_ns() + timeout_ns_of(engine)
        if self.outer is not None:
            self.request = stage_reentry(engine, self.use(waiter), self.outer.grant, &lease)
        else:
            self.request = stage_acquire(
                engine, self.use(waiter), &self.target.lock, &lease, options.deadline_ns,
                options.number, writer,
            )
            if options.max_waiters != NOT_GIVEN:
                set_max_waiters(self.request, options.max_waiters)
            if options.deadline_ns > options.called_ns:
                self.meter_wait()
            if options.label:
                set_label(self.request, text_of(options.label))
            if options.ticket_field is not None:
                set_ticket(self.request, text_of(options.ticket_field), options.ticket_end_ms)
            if self.replaced is not None:
                set_replaced(self.request, self.replaced.grant)
        cdef ClientCore client = self.target.client
        if client.acquiring is not None:
            client.acquiring[self] = waiter
            if client.closed_in is self.handle:  # Since `start` looked.
                waiter.wake()

    cdef void meter_wait(self) noexcept:
        if self.options.awaits_alternative:
            set_wait_share(self.request, BESIDE_WAIT)
        elif self.options.call is not None:
            set_wait_share(self.request, PART_OF_WAIT)
        self.options.awaits_alternative = self.target.kind.is_alternative

    cdef BaseHold own_valid_hold(self, object key):
        if not self.target.reentrant:
            return None
        cdef BaseHold hold = <BaseHold>(<Session>self.handle).registry.top(self.options.owner, key)
        while hold is not None and not hold.reentrant:
            hold = <BaseHold>hold.below
        if hold is None or hold.remaining_ns() == 0:
            return None
        if hold.renew_until_ns:
            return hold
        cdef Grant* grant = hold.grant
        hold = None  # Only the registry's reference and users' may be counted.
        return level_in_use(grant)

    cdef BaseHold own_exclusive_side(self):
        cdef Kind kind = self.target.kind
        other_key = self.target.client.registry_key(self.target.name, kind.other_side)
        cdef BaseHold hold = self.own_valid_hold(other_key)
        if hold is not None and not kind.record.is_shared:
            raise FastlockError(
                f"the {kind.name} lock of {self.target.name!r} would wait for ever for the "
                f"caller's own {kind.other_side} lock: release that first, or take the {kind.name} "
                "lock first"
            )
        return hold

    cdef check_same_kind(self):
        if self.target.lock.is_fenced and not grant_is_fenced(self.outer.grant):
            raise FastlockError(
                f"lock {self.target.name!r} is held without a token, and re-entry cannot get one: "
                "use fenced=True for the outer hold too"
            )

    cdef keep_running(self):
        if self.request != NULL:
            self.waiter.flush()
            renew_uncollected(self.request)
            self.is_kept_running = True
            if self.target.client.holds is not None:
                self.target.client.holds.add(ref(self, self.target.client.holds.discard))
            self.stop_watching()

    cdef BaseHold new_hold(self):
        cdef Session session = <Session>self.handle
        cdef BaseHold hold = make_hold(self.target, session, self.options)
        hold.grant, self.answer.grant = self.answer.grant, NULL
        hold.renew_until_ns = self.answer.renew_until_ns
        hold.reentrant = self.target.reentrant
        if self.target.kind.record.has_permits:
            hold.get_extras().settings = self.target
        if grant_is_fenced(hold.grant):
            token = self.answer.result.number if self.outer is None else self.outer.extras.token
            hold.get_extras().token = token
            hold.extras.settings = self.target if self.outer is None else self.outer.extras.settings
        if self.target.stripe is not None:
            hold.get_extras().stripe = self.target.stripe
        session.registry.add(hold)
        link_level(hold, self.outer is not None)
        self.outer = None
        cdef set holds = self.target.client.holds
        if holds is not None:
            holds.add(ref(hold, holds.discard))
        return hold

    cdef stop_watching(self):
        if self.options.interrupt is not None:
            self.options.interrupt.waiting.pop(self, None)
        if self.target.client.acquiring is not None:
            self.target.client.acquiring.pop(self, None)

    cpdef abandon(self):
        Call.abandon(self)
        self.stop_watching()
        if self.value is not None:
            discard(<BaseHold>self.value)
            self.value = None


cdef BaseHold level_in_use(Grant* grant):
    """None if the grant is a lease left behind: one that its owner shows no sign of knowing."""
    cdef void** place = grant_levels(grant)
    while place[0] != NULL and not is_in_use(place[0]):
        place = &(<BaseHold>place[0]).next_level
    if place[0] == NULL:
        return None
    cdef BaseHold hold = <BaseHold>place[0]
    place[0] = hold.next_level  # Moved to the front, where the next re-entry finds it at once.
    hold.next_level = grant_levels(grant)[0]
    grant_levels(grant)[0] = <void*>hold
    return hold


cdef bint any_in_use(void* level) except -1:
    while level != NULL and not is_in_use(level):
        level = (<BaseHold>level).next_level
    return level != NULL


cdef bint is_in_use(void* level) except -1:
    """Takes a borrowed pointer, so that the only reference of ours is the registry's. An open
    `with` block has a reference too."""
    cdef Py_ssize_t references = reference_count(<PyObject*>level)
    cdef BaseHold hold = <BaseHold>level
    if hold.renew_until_ns:
        return True
    while hold.is_member():
        hold = hold.whole()
        if hold is None:
            return False
        # One reference is `hold` itself, and the registry no longer has one to a lost hold.
        references = reference_count(<PyObject*>hold) - 1 + hold.lost
    cdef Target target = None if hold.extras is None else hold.extras.taken_through
    return references > 1 or (target is not None and target.has_lock_object)


cdef inline Text text_of(bytes text):
    return Text(text, len(text))


cdef report_other_permits(NamedTarget target, int64_t stored):
    subject = (target.client._place, target.redis_key, target.lock.permits, stored)
    if subject not in reported_permits:
        if len(reported_permits) >= MAX_REPORTED_PERMITS:
            reported_permits.clear()
        reported_permits.add(subject)
        log.warning(
            "semaphore %r has %d permits pinned on the server, and that wins over permits=%d: "
            "call set_permits(None) to unpin it", target.name, stored, target.lock.permits,
        )


cdef object busy_error(Target target):
    return LockTimeout(f"lock {target.name!r} was still busy when the wait ended")


@cython.final
cdef class Busy(Job):
    def __cinit__(self, Target target not None, AcquireOptions options not None):
        self.target = target
        self.options = options

    cdef bint advance(self, Waiter waiter) except -1:
        cdef AcquireOptions options = self.options
        cdef KeyTarget first = self.target.first_key()
        if options.call is None and options.called_ns < options.deadline_ns <= clock_ns():
            count_event(first.client.session().engine, first.lock.metric_group, LOCK_TIMEOUTS)
        if options.raises_when_busy:
            raise busy_error(self.target)
        return True


def target_of(BaseHold hold not None):
    """A target for the hold's key; None for a composite hold."""
    if hold.extras is not None and hold.extras.settings is not None:
        return hold.extras.settings
    if hold.grant != NULL:
        return NamedTarget(hold.client, hold.name, <Kind>grant_kind(hold.grant).definition)


def is_answered(Acquire attempt not None):
    """Whether the engine has answered it, though its own thread may not have run since."""
    return attempt.value is not None or (attempt.request != NULL and has_answer(attempt.request))
