# A batch is all that is queued on a connection, written as one pipeline:
#
#     [INFO replication]   call, call, ...   [WAIT]
#
# The survey goes first, so that a replica which has appeared is known before any result counts.

from libc.stdint cimport int64_t, uint64_t

cdef enum:
    MAX_CALL_OPERATIONS = 256  # Under a millisecond of the server, and under 3,999 arguments.
    MAX_BATCH_OPERATIONS = 512
    COALESCED_OPERATIONS = 64
    MAX_IN_FLIGHT = 4096
    MAX_UNSENT_BYTES = 1 << 18

cdef int64_t LONGEST_COALESCING_NS = MS


cdef void expect_reply(
    Engine* engine, Connection* conn, ReplyType what, int count, bint acknowledged
) noexcept nogil:
    cdef PendingReply pending = PendingReply(what, count, acknowledged, engine.now_ns)
    put(&conn.pending_replies, <char*>&pending, sizeof(PendingReply))


cdef inline bint can_share_call(
    Engine* engine, Connection* conn, Request* first, Request* other
) noexcept nogil:
    return not (
        first.alone or other.alone or first.redirected_to != NULL or other.redirected_to != NULL
        or first.with_source != other.with_source
        or (not conn.has_one_server and first.grant.name != other.grant.name)
        or (engine.calls_by_slot and first.grant.name.slot != other.grant.name.slot)
    )


cdef void write_calls(
    Engine* engine, Connection* conn, ListNode* group, bint acknowledged
) noexcept nogil:
    """Send a list of requests that share a script, in as few calls as they allow."""
    cdef Request* call[MAX_CALL_OPERATIONS]
    cdef Request* request = <Request*>list_first(group)
    cdef int count
    while request != NULL:
        count = 0
        while request != NULL and count < MAX_CALL_OPERATIONS and (
            count == 0 or can_share_call(engine, conn, call[0], request)
        ):
            call[count] = request
            count += 1
            list_remove(&request.in_connection)
            list_append(&conn.in_flight, &request.in_connection, request)
            request.state = IN_FLIGHT
            request.sent_ns = engine.now_ns
            request.notifications_at_send = engine.notifications
            if request.verb == ACQUIRE and engine.now_ns < request.deadline_ns:
                kind = request.grant.kind
                request.listed_on_server = is_fair(kind) or is_write(kind)
            request = <Request*>list_first(group)
        if call[0].redirected_to != NULL:
            put_header(&conn.output, c"*", 1)
            put_word(&conn.output, "ASKING")
            expect_reply(engine, conn, ANYTHING, 0, False)
        put_call(engine, &conn.output, call, count)
        expect_reply(engine, conn, RESULTS, count, acknowledged)
        conn.in_flight_count += count


cdef bint coalesces(Engine* engine) noexcept nogil:
    """Whether the command that was just queued can wait for those of callers already awake.

    They come microseconds apart, and a batch costs the server as much as several operations.
    The last of them ends the wait. The time limit matters only if one keeps the GIL.
    """
    if not engine.coalescing or engine.coalesced >= COALESCED_OPERATIONS:
        end_coalescing(engine)
        return False
    if engine.coalesced == 0:
        engine.coalesce_until_ns = engine.now_ns + LONGEST_COALESCING_NS
        engine.wakeup_needed |= engine.ticking_until_ns < engine.now_ns
        engine.ticking_until_ns = engine.now_ns + 10 * LONGEST_COALESCING_NS
    engine.coalesced += 1
    return True


cdef inline void end_coalescing(Engine* engine) noexcept nogil:
    engine.wakeup_needed |= engine.coalesced > 0
    engine.coalesced = 0


cdef inline bint has_batch(Engine* engine, Connection* conn) noexcept nogil:
    if engine.coalesced and conn.role == COMMANDING:
        return False
    # A WAIT blocks its connection, so what comes meanwhile gathers into the next batch.
    return (list_first(&conn.queue) != NULL and not conn.awaiting_replicas
            and conn.in_flight_count < MAX_IN_FLIGHT and conn.output.size < MAX_UNSENT_BYTES)


cdef void write_batch(Engine* engine, Connection* conn) noexcept nogil:
    cdef Node* node = conn.node
    cdef ListNode groups[SCRIPT_COUNT]
    cdef uint64_t used = 0
    cdef int count = 0, index
    cdef bint writes_leases = False
    cdef Request* request
    while count < MAX_BATCH_OPERATIONS and list_first(&conn.queue) != NULL:
        request = <Request*>list_first(&conn.queue)
        if request.verb == RENEW and not is_valid(engine, request.grant):
            conclude(engine, request, GONE)
            continue
        if request.verb == ACQUIRE and grants_are_paused(engine, node):
            fail_and_retry(engine, pop_request(&conn.queue), node.replicas.problem)
            continue
        if request.verb == RENEW and not request.detail:
            request.lease_ms = renewal_lease_ms(engine, request.grant)
        index = script_index(request)
        if not used >> index & 1:
            used |= <uint64_t>1 << index
            list_init(&groups[index])
        list_remove(&request.in_connection)
        list_append(&groups[index], &request.in_connection, request)
        writes_leases |= needs_replicas(request)
        count += 1
    if count == 0:
        return
    record(&engine.meters[0], BATCH_SIZE, count)

    if writes_leases and engine.now_ns - node.info_asked_ns > INFO_INTERVAL_NS:
        write_replication_info(engine, conn)
    cdef int replicas = replicas_to_await(engine, node) if writes_leases else 0
    while used:
        write_calls(engine, conn, &groups[trailing_zeros(used)], replicas > 0)
        used &= used - 1
    if replicas:
        write_wait(engine, conn, replicas)
