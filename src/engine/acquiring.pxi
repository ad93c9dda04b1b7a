# Acquiring: attempt, and when refused, sleep until a message, the holder's expiry or a second has
# passed. For the kinds that queue in the process only the first waiter does so.

from libc.stdint cimport int64_t

cdef int64_t LONGEST_SLEEP_NS = 900 * MS
cdef int64_t POLL_NS = 100 * MS  # In its place, where the server refuses subscriptions.
# Behind a local holder the contender asks the server only after this long. It does so at all
# because the key can be deleted under the holder.
cdef int64_t LOCAL_RECHECK_NS = 50 * MS

cdef enum:
    ANSWER_GONE = 0
    ANSWER_NAME_IN_USE = -1
    ANSWER_BUSY = -2  # Less the milliseconds that the holder has left.


cdef inline bint is_held_here(Engine* engine, Request* request) noexcept nogil:
    cdef Grant* holder = request.grant.name.holder
    return queues_locally(request.grant.kind) and holder != NULL and is_valid(engine, holder)


cdef void join_waiters(Name* name, Request* request) noexcept nogil:
    if name.contender == NULL:
        name.contender = request
        list_init(&request.in_name)
        request.in_name.item = request
    else:
        list_append(&name.contender.in_name, &request.in_name, request)


cdef void leave_waiters(Name* name, Request* request) noexcept nogil:
    if name.contender == request:
        name.contender = <Request*>request.in_name.next.item
        if name.contender == request:
            name.contender = NULL
    list_remove(&request.in_name)


cdef bint refuse_locally(Engine* engine, Name* like, int group, int64_t started_ns) noexcept nogil:
    """A try that can be refused without so much as a request being made."""
    cdef Name* name = name_find(engine, like)
    if name == NULL or name.holder == NULL or not is_valid(engine, name.holder):
        return False
    record(&engine.meters[group], BUSY_TIME, engine.now_ns - started_ns)
    return True


cdef void start_acquire(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    if engine.now_ns >= request.deadline_ns:
        make_last_attempt(engine, request)
    elif not queues_locally(request.grant.kind):
        enqueue(engine, request)
    else:
        request.state = PARKED
        join_waiters(name, request)
        if name.contender == request:
            contend(engine, request)
        else:
            park(engine, request)


cdef void make_last_attempt(Engine* engine, Request* request) noexcept nogil:
    # Only a valid local holder proves the lock busy. Otherwise the server must say.
    if is_held_here(engine, request):
        conclude(engine, request, BUSY)
    else:
        send_attempt(engine, request)


cdef void begin_waiting(Engine* engine, Request* request) noexcept nogil:
    if not request.waiting:
        request.waiting = True
        increment(meter_of(engine, request.grant), WAITERS, 1)


cdef void park(Engine* engine, Request* request) noexcept nogil:
    """Until the lock is known to be busy, a parked request times out like an attempt."""
    cdef Request* contender = request.grant.name.contender
    if request.grant.name.holder != NULL or (contender.waiting and contender.state == ASLEEP):
        mark_parked_as_waiting(engine, request.grant.name)
    else:
        set_timer(engine, &request.timer, min(request.deadline_ns, request.give_up_ns))


cdef void mark_parked_as_waiting(Engine* engine, Name* name) noexcept nogil:
    """The lock is known to be busy, so every parked request now waits until its own deadline.

    Those not yet marked are the newest, so the walk starts at the back of the queue.
    """
    cdef Request* request = name.contender
    while request != NULL:
        request = <Request*>request.in_name.previous.item
        if request.waiting or request == name.contender:
            break
        begin_waiting(engine, request)
        set_timer(engine, &request.timer, request.deadline_ns)


cdef void review_parked(Engine* engine, Request* request) noexcept nogil:
    cdef char* problem = request.grant.name.contender.problem
    if request.waiting or engine.now_ns < request.give_up_ns:
        leave_waiters(request.grant.name, request)
        make_last_attempt(engine, request)
    else:
        if problem != NULL:
            note_text(request, problem)
        survives_time_out(engine, request)


cdef void contend(Engine* engine, Request* request) noexcept nogil:
    """The request has become the first local waiter."""
    if is_held_here(engine, request):
        begin_waiting(engine, request)
        sleep_until(engine, request, min(request.deadline_ns, engine.now_ns + LOCAL_RECHECK_NS))
    else:
        attempt(engine, request)


cdef void attempt(Engine* engine, Request* request) noexcept nogil:
    cdef Contention* contention = request.grant.name.contention
    cdef int64_t yield_until_ns = 0
    if contention != NULL:
        yield_until_ns = min(request.deadline_ns, contention.yield_until_ns)
    if engine.now_ns < yield_until_ns:
        begin_waiting(engine, request)
        sleep_until(engine, request, yield_until_ns)
    else:
        send_attempt(engine, request)


cdef void send_attempt(Engine* engine, Request* request) noexcept nogil:
    if request.waiting:
        request.give_up_ns = max(request.deadline_ns, engine.now_ns + engine.timeout_ns)
    request.retry_pending = False
    enqueue(engine, request)


cdef void retry_contender(Engine* engine, Name* name) noexcept nogil:
    """The lock may have become free."""
    cdef Request* contender = name.contender
    if contender == NULL or engine.phase != RUNNING:
        return
    if contender.state == ASLEEP:
        attempt(engine, contender)
    elif contender.state == IN_FLIGHT:
        contender.retry_pending = True


cdef void settle_acquire(Engine* engine, Request* request) noexcept nogil:
    if request.value > 0:
        settle_win(engine, request)
    elif request.outcome != PENDING:
        retire(engine, request)
    elif request.value == ANSWER_GONE:  # A stripe that was skipped, since another was won.
        conclude(engine, request, GONE)
    elif request.value == ANSWER_NAME_IN_USE:
        conclude(engine, request, NAME_IN_USE)
    else:
        settle_refusal(engine, request, ANSWER_BUSY - request.value)


cdef void settle_win(Engine* engine, Request* request) noexcept nogil:
    cdef Name* name = request.grant.name
    if request.outcome != PENDING or engine.now_ns >= validity_end_ns(request):
        request.uncertain = True
        fail_and_retry(engine, request, "the reply came after the lease had run out")
        return
    cdef Grant* ousted = name.holder
    begin_holding(engine, request)
    if queues_locally(request.grant.kind):
        name.holder = request.grant
        if name.contention != NULL:
            name.contention.releases_to_skip = 0
        if ousted != NULL:
            lose(engine, ousted, LOST_GONE)
        mark_parked_as_waiting(engine, name)
    conclude(engine, request, DONE)


cdef void settle_refusal(Engine* engine, Request* request, int64_t expiry_ms) noexcept nogil:
    cdef Name* name = request.grant.name
    cdef Request* leftover = earlier_leftover(request.grant)
    if leftover != NULL and engine.now_ns >= request.deadline_ns:
        # Our own field may be all that is in the way, so the lock is not known to be busy.
        note_text(request, "an earlier hold or attempt of this client is not yet given back")
        request.prompt_retries += 1
        if leftover.state == BACKING_OFF or request.prompt_retries > MAX_PROMPT_RETRIES:
            retry_later(engine, request)
        else:
            resend(engine, request)
        return
    if name.holder == NULL:
        note_rival(name).started_ns = 0
    mark_parked_as_waiting(engine, name)
    if engine.now_ns >= request.deadline_ns:
        conclude(engine, request, BUSY)
        return
    begin_waiting(engine, request)
    deallocate(request.problem)
    request.problem = NULL
    request.prompt_retries = 0
    cdef bint may_have_missed_release = listen(engine, request)
    cdef int64_t sleep_ns = min(expiry_ms + 1, LONGEST_SLEEP_NS // MS) * MS
    if engine.channels_refused and not request.subscription.confirmed:
        sleep_ns = min(sleep_ns, POLL_NS)
    if may_have_missed_release or request.retry_pending:
        attempt(engine, request)
    else:
        sleep_until(engine, request, min(request.deadline_ns, engine.now_ns + sleep_ns))


cdef void end_acquisition(Engine* engine, Request* request) noexcept nogil:
    """An acquire or a re-entry has just been answered."""
    cdef Grant* grant = request.grant
    cdef Meter* meter = meter_of(engine, grant)
    cdef Distribution distribution = FAILED_TIME
    if request.outcome == DONE:
        distribution = ACQUIRED_TIME
    elif request.outcome == BUSY:
        distribution = BUSY_TIME
        increment(meter, WAIT_TIMEOUTS, request.waiting)
    elif request.outcome == CANCELLED:
        distribution = CANCELLED_TIME
    if request.outcome != GONE:
        record(meter, distribution, engine.now_ns - request.started_ns)
    if request.waiting:
        increment(meter, WAITERS, -1)
    if request.counted and request.outcome != DONE:
        give_back(engine, grant, 0)

    stop_listening(engine, request)
    cdef bint was_contender = grant.name.contender == request
    leave_waiters(grant.name, request)
    if was_contender and engine.phase == RUNNING and grant.name.contender != NULL:
        contend(engine, grant.name.contender)
