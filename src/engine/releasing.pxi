# Releasing, handing over to the next local waiter, and taking turns with other clients.
#
# A client that keeps winning a contended lock has a turn. Then it really releases, and its waiters
# stand back for long enough that a waiter elsewhere, visible or not, can get in. They do so again
# at one release per further rival, or the clients that the server tells first would always win.

from libc.stdint cimport int64_t

cdef int64_t TURN_NS = 8 * MS
cdef int64_t UNRIVALLED_TURN_NS = 40 * MS
cdef int64_t YIELD_NS = MS  # Besides two round trips, and up to a tick of the wheel.
cdef int64_t TURN_MEMORY_NS = 100 * MS
cdef int64_t MAX_RIVALS = 255


cdef void give_back(Engine* engine, Grant* grant, int64_t lease_ms) noexcept nogil:
    """Release one level, or what an acquire of this lease may have won, with nobody waiting."""
    if grant.state == WANTED:
        grant.lease_until_ns = engine.now_ns + lease_ms * MS
    submit(engine, request_new(engine, RELEASE, grant, engine.now_ns))


cdef void note_leftover(Request* request) noexcept nogil:
    """Until this request ends, its field may be on the server though no caller holds it."""
    if not is_listed(&request.in_leftovers):
        list_append(&contention_of(request.grant.name).leftovers, &request.in_leftovers, request)


cdef Request* earlier_leftover(Grant* grant) noexcept nogil:
    """Later ones do not count, so that a stream of them cannot keep a caller from its answer."""
    if grant.name.contention == NULL:
        return NULL
    cdef ListNode* link = grant.name.contention.leftovers.next
    while link.item != NULL and (<Request*>link.item).grant.number >= grant.number:
        link = link.next
    return <Request*>link.item


cdef Contention* contention_of(Name* name) noexcept nogil:
    if name.contention == NULL:
        name.contention = <Contention*>allocate(sizeof(Contention))
        list_init(&name.contention.other_holders)
        list_init(&name.contention.leftovers)
    return name.contention


cdef Contention* note_rival(Name* name) noexcept nogil:
    cdef Contention* contention = contention_of(name)
    contention.rivals = max(1, contention.rivals)
    return contention


cdef bint turn_is_over(Engine* engine, Name* name) noexcept nogil:
    cdef Contention* contention = contention_of(name)
    if contention.started_ns == 0:
        contention.started_ns = engine.now_ns
    cdef int64_t turn_ns = TURN_NS if contention.rivals else UNRIVALLED_TURN_NS
    return engine.now_ns - contention.started_ns > turn_ns


cdef void yield_to_rivals(Engine* engine, Request* request) noexcept nogil:
    cdef int64_t round_trip_ns = min(TURN_MEMORY_NS, connection_for(engine, request).round_trip_ns)
    request.grant.name.contention.yield_until_ns = engine.now_ns + 2 * round_trip_ns + YIELD_NS


cdef void handle_release_message(Engine* engine, Request* waiter) noexcept nogil:
    cdef Contention* contention = waiter.grant.name.contention
    if (contention != NULL and contention.releases_to_skip
            and engine.now_ns >= contention.yield_until_ns):
        contention.releases_to_skip -= 1
        yield_to_rivals(engine, waiter)
    attempt(engine, waiter)


cdef void start_release(Engine* engine, Request* request) noexcept nogil:
    cdef Grant* grant = request.grant
    cdef Name* name = grant.name
    cdef bint valid = is_valid(engine, grant)
    cdef Request* successor = name.contender

    if grant.state == LOST:
        # The field may outlast our trust in it, so it is still removed.
        answer(engine, request, GONE)
        if grant.loss == LOST_UNRENEWED:  # A renewal may have run without counting.
            grant.lease_until_ns = max(grant.lease_until_ns, engine.now_ns + engine.lease_ms * MS)
    if engine.phase > DRAINING or (grant.state == LOST and grant.loss == LOST_CLOSED):
        conclude(engine, request, CLOSED)
    elif not valid:
        note_leftover(request)
        enqueue(engine, request)
    elif grant.depth > 1:
        grant.depth -= 1
        request.verb = RECOUNT
        enqueue(engine, request)
    else:
        end_holding(engine, grant, RELEASED)
        if successor == NULL or not queues_locally(grant.kind):
            enqueue(engine, request)
        elif turn_is_over(engine, name):
            yield_to_rivals(engine, request)
            enqueue(engine, request)
        elif request.verb == RELEASE and successor.state == ASLEEP:
            request.state = IN_HAND_OVER
            set_timer(engine, &request.timer, request.give_up_ns)
            successor.predecessor = request
            successor.other_number = grant.number
            send_attempt(engine, successor)
        else:
            enqueue(engine, request)


cdef void cancel_hand_over(Engine* engine, Request* successor) noexcept nogil:
    """The two go on separately. Each is right whether or not the hand-over ran."""
    cdef Request* release = successor.predecessor
    successor.predecessor = NULL
    release.uncertain = successor.uncertain
    resend(engine, release)


cdef bint settle_hand_over(Engine* engine, Request* successor) noexcept nogil:
    """Settle the release. If False, its field was gone, and the successor tries for itself."""
    cdef Request* release = successor.predecessor
    cdef bint handed_over = successor.value > 0
    successor.predecessor = NULL
    release.state = BACKING_OFF
    release.value = handed_over
    if handed_over:
        increment(meter_of(engine, release.grant), HAND_OVERS, 1)
        conclude_release(engine, release, DONE)
    else:
        settle_release(engine, release)
        resend(engine, successor)
    return handed_over


cdef void settle_release(Engine* engine, Request* request) noexcept nogil:
    """The answer is one more than the listeners that the server told, or 0 for a missing field."""
    cdef Grant* grant = request.grant
    cdef Name* name = grant.name
    cdef Request* reminder
    cdef bint others_wait = request.value > 1 and queues_locally(grant.kind)
    if others_wait:
        note_rival(name)
    if others_wait or name.contender != NULL:
        if turn_is_over(engine, name):
            name.contention.started_ns = 0
            name.contention.rivals = min(MAX_RIVALS, max(0, request.value - 1))
            # The server counted this client among the listeners, and one rival wins right now.
            name.contention.releases_to_skip = max(0, name.contention.rivals - 2)
            yield_to_rivals(engine, request)
        retry_contender(engine, name)
    if others_wait and engine.phase == RUNNING:
        # Keeps the name, and so its turn, for a lone caller that comes straight back.
        reminder = request_new(engine, PAUSE, grant, engine.now_ns)
        reminder.deadline_ns = engine.now_ns + TURN_MEMORY_NS
        submit(engine, reminder)

    # A missing field is no loss if an earlier send may have removed it, or if the work ended
    # in time and only the release was late.
    if (request.value <= 0 and grant.state == RELEASED and not request.uncertain
            and engine.now_ns < grant.valid_until_ns):
        report_loss(engine, grant, LOST_GONE)
        conclude(engine, request, GONE)
    else:
        conclude_release(engine, request, DONE)
