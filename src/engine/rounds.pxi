# A round is all that is queued on a link, written as one pipeline:
#
#     [INFO replication]   call, call, ...   [WAIT]
#
# The survey goes first, so that a replica which has appeared is known before any result counts.

from libc.stdint cimport int64_t, uint64_t

cdef enum:
    MAX_CALL_OPERATIONS = 256  # Under a millisecond of the server, and under 3,999 arguments.
    MAX_ROUND_OPERATIONS = 512
    GATHERED_OPERATIONS = 64
    MAX_IN_FLIGHT = 4096
    MAX_UNSENT_BYTES = 1 << 18

cdef int64_t LONGEST_GATHERING_NS = MS


cdef void expect(
    Engine* engine, Link* link, Expected what, int count, bint acknowledged
) noexcept nogil:
    cdef Expectation expectation = Expectation(what, count, acknowledged, engine.now_ns)
    put(&link.expectations, <char*>&expectation, sizeof(Expectation))


cdef inline bint can_share_call(
    Engine* engine, Link* link, Request* first, Request* other
) noexcept nogil:
    return not (
        first.alone or other.alone or first.redirected_to != NULL or other.redirected_to != NULL
        or first.with_source != other.with_source
        or (not link.has_one_server and first.grant.name != other.grant.name)
        or (engine.calls_by_slot and first.grant.name.slot != other.grant.name.slot)
    )


cdef void write_calls(Engine* engine, Link* link, Hook* group, bint acknowledged) noexcept nogil:
    """Send a list of requests that share a script, in as few calls as they allow."""
    cdef Request* call[MAX_CALL_OPERATIONS]
    cdef Request* request = <Request*>list_first(group)
    cdef int count
    while request != NULL:
        count = 0
        while request != NULL and count < MAX_CALL_OPERATIONS and (
            count == 0 or can_share_call(engine, link, call[0], request)
        ):
            call[count] = request
            count += 1
            unhook(&request.in_link)
            list_append(&link.in_flight, &request.in_link, request)
            request.place = IN_FLIGHT
            request.sent_ns = engine.now_ns
            request.sent_at_stir = engine.stirs
            if request.verb == ACQUIRE and engine.now_ns < request.deadline_ns:
                request.enlisted = is_fair(request.grant.kind) or is_write(request.grant.kind)
            request = <Request*>list_first(group)
        if call[0].redirected_to != NULL:
            put_header(&link.output, c"*", 1)
            put_word(&link.output, "ASKING")
            expect(engine, link, ANYTHING, 0, False)
        put_call(engine, &link.output, call, count)
        expect(engine, link, RESULTS, count, acknowledged)
        link.in_flight_count += count


cdef bint gathers(Engine* engine) noexcept nogil:
    """Whether the command that was just queued can wait for those of callers already awake.

    They come microseconds apart, and a round costs the server as much as several operations.
    The last of them ends the wait. The time limit matters only if one keeps the GIL.
    """
    if not engine.gathering or engine.gathered >= GATHERED_OPERATIONS:
        end_gathering(engine)
        return False
    if engine.gathered == 0:
        engine.gather_until_ns = engine.now_ns + LONGEST_GATHERING_NS
        engine.nudged |= engine.ticking_until_ns < engine.now_ns
        engine.ticking_until_ns = engine.now_ns + 10 * LONGEST_GATHERING_NS
    engine.gathered += 1
    return True


cdef inline void end_gathering(Engine* engine) noexcept nogil:
    engine.nudged |= engine.gathered > 0
    engine.gathered = 0


cdef inline bint has_round(Engine* engine, Link* link) noexcept nogil:
    if engine.gathered and link.role == COMMANDING:
        return False
    # A WAIT blocks its connection, so what comes meanwhile gathers into the next round.
    return (list_first(&link.queue) != NULL and not link.awaiting_replicas
            and link.in_flight_count < MAX_IN_FLIGHT and link.output.size < MAX_UNSENT_BYTES)


cdef void write_round(Engine* engine, Link* link) noexcept nogil:
    cdef Node* node = link.node
    cdef Hook groups[SCRIPT_COUNT]
    cdef uint64_t used = 0
    cdef int count = 0, index
    cdef bint writes_leases = False
    cdef Request* request
    while count < MAX_ROUND_OPERATIONS and list_first(&link.queue) != NULL:
        request = <Request*>list_first(&link.queue)
        if request.verb == RENEW and not is_valid(engine, request.grant):
            conclude(engine, request, GONE)
            continue
        if request.verb == ACQUIRE and grants_are_paused(engine, node):
            fail_and_retry(engine, land(&link.queue), node.replicas.problem)
            continue
        index = script_index(request)
        if not used >> index & 1:
            used |= <uint64_t>1 << index
            list_init(&groups[index])
        unhook(&request.in_link)
        list_append(&groups[index], &request.in_link, request)
        writes_leases |= needs_replicas(request)
        count += 1
    if count == 0:
        return
    record(&engine.meters[0], BATCH_SIZE, count)

    if writes_leases and engine.now_ns - node.surveyed_ns > SURVEY_INTERVAL_NS:
        write_survey(engine, link)
    cdef int replicas = replicas_to_await(engine, node) if writes_leases else 0
    while used:
        write_calls(engine, link, &groups[trailing_zeros(used)], replicas > 0)
        used &= used - 1
    if replicas:
        write_wait(engine, link, replicas)
