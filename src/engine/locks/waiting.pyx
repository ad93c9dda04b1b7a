from fastlock._core.base.platform cimport MS
from fastlock._core.base.list cimport ListNode, is_listed, list_append, list_init, list_remove
from fastlock._core.engine.metrics cimport LOCK_WAIT_QUEUE_SIZE, Meter, increment
from fastlock._core.engine.types cimport (
    ASLEEP, IN_FLIGHT, RUNNING, counts_as_waiter, meter_of, set_timer,
)
from fastlock._core.engine.names cimport began_before, contention_of
from fastlock._core.engine.net.request cimport connection_for, send_soon, sleep_until

cdef int64_t STREAK_NS = 8 * MS
cdef int64_t UNRIVALLED_STREAK_NS = 40 * MS
cdef int64_t YIELD_NS = MS  # Besides two round trips, and up to a tick of the wheel.
STREAK_MEMORY_NS = 100 * MS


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


cdef void begin_waiting(Engine* engine, Request* request) noexcept nogil:
    cdef Meter* meter = meter_of(engine, request.grant)
    if not request.waiting:
        request.waiting = True
        increment(meter, LOCK_WAIT_QUEUE_SIZE, counts_as_waiter(request))


cdef void end_waiting(Engine* engine, Request* request) noexcept nogil:
    if counts_as_waiter(request):
        increment(meter_of(engine, request.grant), LOCK_WAIT_QUEUE_SIZE, -1)


cdef void park(Engine* engine, Request* request) noexcept nogil:
    cdef Request* contender = request.grant.name.contender
    if request.grant.name.holder != NULL or (contender.waiting and contender.state == ASLEEP):
        mark_parked_as_waiting(engine, request.grant.name)
    else:
        set_timer(engine, &request.timer, min(request.deadline_ns, request.give_up_ns))


cdef void mark_parked_as_waiting(Engine* engine, Name* name) noexcept nogil:
    cdef Request* request = name.contender
    while request != NULL:
        request = <Request*>request.in_name.previous.item
        if request.waiting or request == name.contender:
            break
        begin_waiting(engine, request)
        set_timer(engine, &request.timer, request.deadline_ns)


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
    request.retry_pending = request.is_hand_over = False
    send_soon(engine, request)


cdef void retry_contender(Engine* engine, Name* name) noexcept nogil:
    if name.contender != NULL and engine.phase == RUNNING:
        ask_again(engine, name.contender)


cdef void ask_again(Engine* engine, Request* request) noexcept nogil:
    if request.state == ASLEEP:
        attempt(engine, request)
    elif request.state == IN_FLIGHT:
        request.retry_pending = True


cdef Contention* record_rival(Name* name) noexcept nogil:
    cdef Contention* contention = contention_of(name)
    contention.has_rivals = True
    return contention


cdef bint continue_streak(Engine* engine, Name* name) noexcept nogil:
    cdef Contention* contention = contention_of(name)
    if contention.streak_began_ns == 0:
        contention.streak_began_ns = engine.now_ns
    cdef int64_t longest_ns = STREAK_NS if contention.has_rivals else UNRIVALLED_STREAK_NS
    return engine.now_ns - contention.streak_began_ns <= longest_ns


cdef inline int64_t round_trip_ns(Engine* engine, Request* request) noexcept nogil:
    return min(STREAK_MEMORY_NS, connection_for(engine, request).round_trip_ns)


cdef void yield_for(Engine* engine, Request* request, int64_t span_ns) noexcept nogil:
    contention_of(request.grant.name).yield_until_ns = (
        engine.now_ns + round_trip_ns(engine, request) + span_ns
    )


cdef void yield_to_rivals(Engine* engine, Request* request) noexcept nogil:
    yield_for(engine, request, round_trip_ns(engine, request) + YIELD_NS)


cdef void record_leftover(Request* request) noexcept nogil:
    if not is_listed(&request.in_leftovers):
        list_append(&contention_of(request.grant.name).leftovers, &request.in_leftovers, request)


cdef Request* earlier_leftover(Grant* grant) noexcept nogil:
    if grant.name.contention == NULL:
        return NULL
    cdef ListNode* link = grant.name.contention.leftovers.next
    while link.item != NULL and not began_before((<Request*>link.item).grant, grant):
        link = link.next
    return <Request*>link.item
