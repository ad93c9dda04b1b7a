from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport MS, deallocate
from fastlock._core.engine.metrics cimport (
    LOCK_ACQUIRE_TIME_ACQUIRED, LOCK_ACQUIRE_TIME_BUSY, LOCK_ACQUIRE_TIME_CANCELLED,
    LOCK_ACQUIRE_TIME_FAILED, LOCK_LOSSES_GONE, LOCK_TIMEOUTS, WAITERS_REFUSED, Distribution, Meter,
    increment, record,
)
from fastlock._core.engine.types cimport (
    ACQUIRE, ASLEEP, BACKING_OFF, BESIDE_WAIT, BUSY, CANCELLED, DIRECT, DONE, GONE, IN_FLIGHT,
    MISSING, NAME_IN_USE, NOT_A_LOCK, PARKED, PENDING, RUNNING, STILL_QUEUED, SUCCEEDED, WAIT_QUEUE,
    WHOLE_WAIT, Grant, Verdict, has_label, is_adopting, meter_of,
)
from fastlock._core.engine.states cimport transition
from fastlock._core.engine.names cimport contention_of, name_find, next_grant_number
from fastlock._core.engine.net.request cimport (
    MAX_PROMPT_RETRIES, conclude, fail_and_retry, record_text, resend, retire, retry_later,
    send_soon, sleep_until, time_out,
)
from fastlock._core.engine.net.pubsub cimport listen_for_offers, listen_for_releases, stop_listening
from fastlock._core.engine.net.replication cimport admit_grant
from fastlock._core.engine.locks.waiting cimport (
    attempt, begin_waiting, earlier_leftover, end_waiting, join_waiters, leave_waiters,
    mark_parked_as_waiting, park, record_leftover, record_rival, send_attempt,
)
from fastlock._core.engine.locks.notes cimport remove_ticket_note, write_note
from fastlock._core.engine.locks.lease cimport (
    begin_holding, give_back, is_valid, lose, validity_end_ns,
)
from fastlock._core.engine.locks.offers cimport choose_acquire_script, take_up_offer, wants_offers
from fastlock._core.engine.locks.tickets cimport begin_move, retire_move

cdef int64_t LONGEST_SLEEP_NS = 900 * MS
cdef int64_t POLL_NS = 100 * MS  # The longest sleep where the server refuses subscriptions.
# Behind a local holder the contender asks the server only after this long. It does so at all
# because the key can be deleted under the holder.
cdef int64_t LOCAL_RECHECK_NS = 50 * MS
cdef int64_t TAKEN_MEMORY_NS = 100 * MS


cdef inline bint is_held_here(Engine* engine, Request* request) noexcept nogil:
    cdef Grant* holder = request.grant.name.holder
    return request.grant.kind.has_contender and holder != NULL and is_valid(engine, holder)


cdef Grant* recent_holder(Engine* engine, Name* like) noexcept nogil:
    cdef Name* name = name_find(engine, like)
    if name == NULL or name.holder == NULL:
        return NULL
    cdef int64_t seen_ns = name.holder.acquired_ns
    if name.contention != NULL:
        seen_ns = max(seen_ns, name.contention.refused_ns)
    if engine.now_ns - seen_ns >= TAKEN_MEMORY_NS or not is_valid(engine, name.holder):
        return NULL
    return name.holder


cdef inline void count_waiter(Request* request) noexcept nogil:
    """One too many still tries, since those before it may all be about to win."""
    request.counted = request.grant.name.waiters < request.max_waiters
    if request.counted:
        request.grant.name.waiters += 1
    else:
        request.max_waiters = request.deadline_ns = -1


cdef inline bint is_awaited_here(Request* request) noexcept nogil:
    cdef Request* contender = request.grant.name.contender
    return request.grant.kind.has_contender and contender != NULL and contender.waiting


cdef void start_acquire(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    request.grant.number = next_grant_number(engine)
    name.is_tried = True
    if engine.now_ns < request.deadline_ns:
        count_waiter(request)
    if request.replaced != NULL and not begin_move(engine, request):
        conclude(engine, request, GONE)
    elif request.max_waiters < 0 and is_awaited_here(request):
        conclude(engine, request, BUSY)
    elif engine.now_ns >= request.deadline_ns:
        send_attempt(engine, request)
    elif not request.grant.kind.has_contender:
        send_soon(engine, request)
    else:
        transition(request, PARKED)
        join_waiters(name, request)
        if name.contender == request:
            contend(engine, request)
        else:
            park(engine, request)


cdef void review_parked(Engine* engine, Request* request) noexcept nogil:
    cdef char* problem = request.grant.name.contender.problem
    if request.waiting or engine.now_ns < request.give_up_ns:
        leave_waiters(request.grant.name, request)
        send_attempt(engine, request)
    else:
        if problem != NULL:
            record_text(request, problem)
        time_out(engine, request)


cdef void contend(Engine* engine, Request* request) noexcept nogil:
    """The request has become the first local waiter."""
    if is_held_here(engine, request):
        begin_waiting(engine, request)
        sleep_until(engine, request, min(request.deadline_ns, engine.now_ns + LOCAL_RECHECK_NS))
    else:
        attempt(engine, request)


cdef void wait_timer_fired(Engine* engine, Request* request) noexcept nogil:
    if request.state == PARKED:
        review_parked(engine, request)
    else:
        attempt(engine, request)


cdef bint prepare_attempt(Engine* engine, Connection* conn, Request* request) noexcept nogil:
    if not admit_grant(engine, conn):
        return False
    if has_label(request.grant):
        write_note(engine, request.grant, request.lease_ms)
    cdef bint will_wait = engine.now_ns < request.deadline_ns
    request.attempt += 1
    if request.grant.name.contention != NULL:
        choose_acquire_script(engine, request, will_wait)
    if will_wait:
        request.listed_on_server |= request.uses_wait_queue or request.grant.kind.lists_waiters
    return True


cdef void settle_acquire(Engine* engine, Request* request) noexcept nogil:
    cdef Verdict verdict = request.result.verdict
    if request.sent_ns >= request.deadline_ns and (
        request.uses_wait_queue or request.grant.origin == DIRECT
    ):
        request.listed_on_server = False  # A last attempt takes itself off the lists that it sees.
    if verdict == SUCCEEDED:
        settle_win(engine, request)
    elif request.outcome != PENDING:
        retire(engine, request)
    elif verdict == MISSING:  # Another of its choice was won, or its ticket is void.
        if not (is_adopting(request.grant) and retry_behind_leftover(engine, request)):
            conclude(engine, request, GONE)
    elif verdict == NOT_A_LOCK:
        conclude(engine, request, NAME_IN_USE)
    elif request.offer.lease_ms and take_up_offer(engine, request):
        settle_win(engine, request)
    else:
        settle_refusal(engine, request)


cdef void handle_offer(Engine* engine, Request* request, Offer* offer) noexcept nogil:
    request.offer = offer[0]
    request.offered_ns = engine.now_ns
    if request.state == IN_FLIGHT:
        request.retry_pending = True
    elif request.state == ASLEEP and take_up_offer(engine, request):
        settle_win(engine, request)
    elif request.state == ASLEEP:
        send_attempt(engine, request)


cdef void settle_win(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    if request.outcome != PENDING or engine.now_ns >= validity_end_ns(request):
        request.uncertain = True
        fail_and_retry(engine, request, "the reply came after the lease had run out")
        return
    if request.grant.origin != DIRECT and request.listed_on_server and not request.uses_wait_queue:
        request.grant.origin = STILL_QUEUED
    cdef Grant* ousted = name.holder
    begin_holding(engine, request)
    if request.grant.kind.has_contender:
        name.holder = request.grant
        if ousted != NULL:
            lose(engine, ousted, LOCK_LOSSES_GONE)
        mark_parked_as_waiting(engine, name)
    if is_adopting(request.grant):
        if request.replaced == NULL:
            remove_ticket_note(engine, request.grant)
        contention_of(name)  # The ticket's first holder may have told its waiters not to listen.
        request.grant.origin = WAIT_QUEUE
    conclude(engine, request, DONE)


cdef bint retry_behind_leftover(Engine* engine, Request* request) noexcept nogil:
    """Our own field may be all that is in the way, in which case a refusal proves nothing."""
    cdef Request* leftover = earlier_leftover(request.grant)
    if leftover == NULL:
        return False
    record_text(request, "an earlier hold or attempt of this client is not yet given back")
    request.prompt_retries += 1
    if leftover.state == BACKING_OFF or request.prompt_retries > MAX_PROMPT_RETRIES:
        retry_later(engine, request)
    else:
        resend(engine, request)
    return True


cdef void settle_refusal(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    if engine.now_ns >= request.deadline_ns and retry_behind_leftover(engine, request):
        return
    if name.holder == NULL:
        record_rival(name).streak_began_ns = 0
    contention_of(name).refused_ns = request.sent_ns
    mark_parked_as_waiting(engine, name)
    if engine.now_ns >= request.deadline_ns:
        conclude(engine, request, BUSY)
        return
    begin_waiting(engine, request)
    deallocate(request.problem)
    request.problem = NULL
    request.prompt_retries = 0
    await_chance(engine, request)


cdef void await_chance(Engine* engine, Request* request) noexcept nogil:
    cdef bint must_ask_again = request.retry_pending
    cdef int64_t longest_ns = LONGEST_SLEEP_NS
    if wants_offers(request):
        must_ask_again |= listen_for_offers(engine, request)
    if request.result.will_be_told:
        stop_listening(engine, &request.releases)
    else:
        must_ask_again |= listen_for_releases(engine, request)
        if engine.channels_refused and not request.releases.subscription.confirmed:
            longest_ns = POLL_NS
    cdef int64_t sleep_ns = min(request.result.left_ms + 1, longest_ns // MS) * MS
    if must_ask_again:
        attempt(engine, request)
    else:
        sleep_until(engine, request, min(request.deadline_ns, engine.now_ns + sleep_ns))


cdef void end_acquisition(Engine* engine, Request* request) noexcept nogil:
    cdef Grant* grant = request.grant
    cdef Meter* meter = meter_of(engine, grant)
    cdef Distribution distribution = LOCK_ACQUIRE_TIME_FAILED
    cdef bint is_counted = request.wait_share != BESIDE_WAIT or request.outcome == DONE
    if request.outcome == DONE:
        distribution = LOCK_ACQUIRE_TIME_ACQUIRED
    elif request.outcome == BUSY:
        distribution = LOCK_ACQUIRE_TIME_BUSY
        increment(meter, LOCK_TIMEOUTS, request.waiting and request.wait_share == WHOLE_WAIT)
        increment(meter, WAITERS_REFUSED, request.max_waiters < 0 and is_counted)
    elif request.outcome == CANCELLED:
        distribution = LOCK_ACQUIRE_TIME_CANCELLED
    if request.outcome != GONE and is_counted:
        record(meter, distribution, engine.now_ns - request.started_ns)
    end_waiting(engine, request)
    if request.verb == ACQUIRE:
        grant.name.waiters -= request.counted
    elif request.counted and request.outcome != DONE:
        give_back(engine, grant, 0)

    if engine.listeners:
        stop_listening(engine, &request.releases)
        stop_listening(engine, &request.offers)
    grant.name.is_tried = False
    cdef bint was_contender = grant.name.contender == request
    leave_waiters(grant.name, request)
    if was_contender and engine.phase == RUNNING and grant.name.contender != NULL:
        contend(engine, grant.name.contender)
    if request.verb == ACQUIRE and request.state == IN_FLIGHT:
        record_leftover(request)


cdef void retire_acquire(Engine* engine, Request* request) noexcept nogil:
    if request.replaced != NULL:
        retire_move(engine, request)
    # After a hand-over that it did not take up, only this release tells the other clients.
    cdef bint needs_release = request.uncertain or request.listed_on_server or request.is_hand_over
    if request.outcome != DONE and needs_release:
        give_back(engine, request.grant, request.lease_ms)
