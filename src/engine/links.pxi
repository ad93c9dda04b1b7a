# Sending and receiving on a link, by the engine's thread or by a lone caller. All of these are
# called with the mutex, and let go of it around I/O.

from libc.stdio cimport snprintf

cdef enum:
    RECEIVE_BYTES = 1 << 16
    LONE_WAIT_MS = 10  # After this a lone caller leaves its reply to the engine's thread.

cdef enum:
    SEND = 1
    RECEIVE = 2  # What is there already.
    AWAIT_REPLY = 4


cdef inline bint is_usable(Engine* engine, Link* link) noexcept nogil:
    return (link.fd >= 0 and not link.doomed and not link.borrowed
            and not (engine.exiting and link.tls != NULL))


cdef inline void set_problem(Node* node, const char* problem) noexcept nogil:
    snprintf(node.problem, PROBLEM_BYTES, "%s", problem)


cdef void doom(Engine* engine, Link* link, const char* problem) noexcept nogil:
    link.doomed = engine.nudged = True
    set_problem(link.node, problem)


cdef void watch_for_silence(Engine* engine, Link* link) noexcept nogil:
    if link.timer.place == NULL:
        set_timer(engine, &link.timer, engine.now_ns + engine.silence_ns[<int>link.role])


cdef void fill_output(Engine* engine, Link* link) noexcept nogil:
    if link.outbox.size:
        put(&link.output, link.outbox.data, link.outbox.size)
        link.outbox.size = 0
        watch_for_silence(engine, link)
    elif has_round(engine, link):
        write_round(engine, link)
    elif has_replica_check(engine, link):
        write_replica_check(engine, link)
    if link.expectations.size:
        watch_for_silence(engine, link)


cdef void exchange(Engine* engine, Link* link, int steps) noexcept nogil:
    cdef ssize_t sent = 0, received = 0
    cdef pollfd readable = pollfd(link.fd, POLLIN, 0)
    link.borrowed = True
    engine_unlock(engine)
    if steps & SEND:
        sent = transport_send(link, link.output.data, link.output.size)
        buffer_consume(&link.output, max(0, sent))
    if steps & RECEIVE or (
        steps & AWAIT_REPLY and link.output.size == 0 and poll(&readable, 1, LONE_WAIT_MS) > 0
    ):
        received = transport_receive(
            link, buffer_reserve(&link.input, RECEIVE_BYTES), RECEIVE_BYTES
        )
        link.input.size += max(0, received)
    engine_lock(engine)
    link.borrowed = False
    if sent == BROKEN or received == BROKEN:
        doom(engine, link, "the connection was closed")
    elif received and not handle_input(engine, link):
        doom(engine, link, "the server sent a malformed or oversized reply")


cdef inline void leave_rest_to_engine(Engine* engine, Link* link) noexcept nogil:
    if link.expectations.size or link.doomed or list_first(&link.queue) != NULL:
        engine.nudged = True


cdef void serve_alone(Engine* engine) noexcept nogil:
    """Let a caller that has just given work to an idle link do its own round trip."""
    cdef Link* link = engine.fresh_link
    if (link == NULL or link.role != COMMANDING or link.tls != NULL or link.expectations.size
            or not is_usable(engine, link)):
        return
    engine.fresh_link = NULL
    fill_output(engine, link)
    cdef Request* request = <Request*>list_first(&link.in_flight)
    if request != NULL and request.predecessor == NULL:
        exchange(engine, link, SEND | AWAIT_REPLY)
    elif request != NULL:
        # A hand-over's reply is read by the successor, which wakes while the server works.
        # The request is still there afterwards: nobody else can take it out of flight.
        exchange(engine, link, SEND)
        if request.bell != NULL and bell_send_on_errand(request.bell, link):
            engine.owes_wake = True
            return
        await_reply(engine, link)
    leave_rest_to_engine(engine, link)


cdef void await_reply(Engine* engine, Link* link) noexcept nogil:
    if is_usable(engine, link) and link.tls == NULL and link.expectations.size:
        exchange(engine, link, AWAIT_REPLY)


cdef void run_errand(Link* link) noexcept nogil:
    """Unlike the others, called without the mutex."""
    cdef Engine* engine = link.node.engine
    engine_lock(engine)
    await_reply(engine, link)
    leave_rest_to_engine(engine, link)
    engine_unlock(engine)


cdef void link_attach(Engine* engine, Link* link, int fd, void* tls) noexcept nogil:
    keep_from_children(fd)
    link.fd = fd
    link.tls = tls
    link.heard_ns = engine.now_ns
    link.node.problem[0] = 0
    link.node.surveyed_ns = 0
    if link.role == COMMANDING:
        link.node.is_unsafe = False
    tally(&engine.meters[0], RECONNECTIONS, link.ever_connected)
    link.ever_connected = engine.nudged = True
    if link.role == LISTENING:
        restore_subscriptions(engine, NULL)


cdef void resend_landed(Engine* engine, Link* link, Hook* requests) noexcept nogil:
    cdef Request* request
    while list_first(requests) != NULL:
        request = land(requests)
        request.uncertain = True
        request.redirected_to = NULL
        if request.predecessor != NULL:
            cancel_hand_over(engine, request)
        resend(engine, request)


cdef void link_drop(Engine* engine, Link* link) noexcept nogil:
    """Only on the engine's thread, and not while the link is borrowed."""
    transport_close(engine, link)
    timer_cancel(&link.timer)
    buffer_free(&link.output)
    buffer_free(&link.input)
    buffer_free(&link.outbox)
    buffer_free(&link.expectations)
    link.doomed = link.awaiting_replicas = False
    link.in_flight_count = 0
    cdef Hook younger  # What was in flight has the least time left, so it goes first.
    list_move(&link.queue, &younger)
    resend_landed(engine, link, &link.releases)
    resend_landed(engine, link, &link.later_releases)
    resend_landed(engine, link, &link.unacknowledged)
    resend_landed(engine, link, &link.in_flight)
    list_extend(&link.queue, &younger)
    if link.role == LISTENING:
        restore_subscriptions(engine, link)
    else:
        check_grants_now(engine, link.node)  # The server may have restarted, or been replaced.
