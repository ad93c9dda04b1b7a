from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport (
    MS, POLLIN, forgo_sigpipe, let_receive_wait, mutex_init, poll, pollfd, pthread_self,
)
from fastlock._core.base.fork cimport keep_from_children
from fastlock._core.base.list cimport (
    ListNode, list_append, list_extend, list_first, list_move, list_remove,
)
from fastlock._core.base.buffer cimport Buffer, buffer_consume, buffer_free, buffer_reserve, put
from fastlock._core.base.openssl cimport BROKEN
from fastlock._core.base.wheel cimport timer_cancel
from fastlock._core.engine.metrics cimport RECONNECTIONS, increment
from fastlock._core.engine.types cimport (
    ACKNOWLEDGEMENT, ANYTHING, COMMANDING, LISTENING, PENDING, REPLICATION_INFO, SET_ASIDE, STOPPED,
    PendingReply, Request, engine_lock, engine_unlock, handlers_of, needs_gil, runs_once,
)
from fastlock._core.engine.net.transport cimport (
    FORKED, LONE_WAIT_MS, Transport, close_tls, transport_close, transport_receive, transport_send,
)
from fastlock._core.engine.net.routing cimport check_grants_now, mark_broken, watch_for_silence
from fastlock._core.engine.net.request cimport pop_request, record_text, resend
from fastlock._core.engine.net.pubsub cimport restore_subscriptions
from fastlock._core.engine.net.replication cimport has_replica_check, write_replica_check
from fastlock._core.engine.net.batch cimport has_batch, write_batch
from fastlock._core.engine.net.replies cimport handle_input

cdef int64_t IDLE_NS = MS
cdef const char* MALFORMED_REPLY = "the server sent a malformed or oversized reply"

cdef enum:
    RECEIVE_BYTES = 1 << 16


cdef bint is_usable(Engine* engine, Connection* conn) noexcept nogil:
    return (conn.fd >= 0 and not conn.is_broken and not conn.io_in_progress
            and not (engine.exiting and conn.tls != NULL))


cdef bint was_closed_while_idle(Engine* engine, Connection* conn) noexcept nogil:
    """Without POLLRDHUP nothing else shows that, and a command that was sent into such a socket
    could not be told from one that ran. It is owed nothing, so anything to read is its end."""
    cdef pollfd readable = pollfd(conn.fd, POLLIN, 0)
    return (conn.pending_replies.size == 0 and engine.now_ns - conn.heard_ns > IDLE_NS
            and poll(&readable, 1, 0) > 0)


cdef void fill_output(Engine* engine, Connection* conn) noexcept nogil:
    if conn.outbox.size:
        put(&conn.output, conn.outbox.data, conn.outbox.size)
        conn.outbox.size = 0
        watch_for_silence(engine, conn)
    elif has_batch(engine, conn) and was_closed_while_idle(engine, conn):
        mark_broken(engine, conn, "the connection was closed")
    elif has_batch(engine, conn):
        write_batch(engine, conn)
    elif has_replica_check(engine, conn):
        write_replica_check(engine, conn)
    if conn.pending_replies.size:
        watch_for_silence(engine, conn)


cdef void leave_inherited(Engine* engine, Connection* conn) noexcept nogil:
    """A forked child has to return through this engine's code. Nobody in it has the mutex, and the
    engine's descriptors are closed, so their numbers may be the child's own by now."""
    mutex_init(&engine.mutex)
    engine_lock(engine)
    engine.sleeping = engine.owes_wake = False
    engine.check = NULL
    engine.other_calls += 1  # So that it borrows no further connection.
    conn.is_broken = True


cdef void exchange(Engine* engine, Connection* conn, int steps) noexcept nogil:
    cdef ssize_t sent = 0, received = 0
    # Copies, since the connection can be dropped and dialled again meanwhile: see may_drop.
    cdef Transport transport = Transport(conn.fd, conn.tls, conn.ssl, conn.can_wait)
    cdef Buffer output = conn.output, input = conn.input
    conn.io_in_progress = True
    conn.io_thread = pthread_self()
    engine_unlock(engine)
    if steps & SEND:
        sent = transport_send(&transport, output.data, output.size)
        buffer_consume(&output, max(0, sent))
    if steps & RECEIVE or (steps & AWAIT_REPLY and output.size == 0):
        received = transport_receive(
            &transport, buffer_reserve(&input, RECEIVE_BYTES), RECEIVE_BYTES, steps & AWAIT_REPLY
        )
        input.size += max(0, received)
    if sent == FORKED or received == FORKED:
        leave_inherited(engine, conn)
        return
    engine_lock(engine)
    if conn.tls != transport.tls:
        engine_unlock(engine)
        buffer_free(&output)
        buffer_free(&input)
        close_tls(transport.tls)
        engine_lock(engine)
        return
    conn.output, conn.input = output, input
    conn.io_in_progress = False
    if sent == BROKEN or received == BROKEN:
        mark_broken(engine, conn, "the connection was closed")
    elif received and not handle_input(engine, conn):
        mark_broken(engine, conn, MALFORMED_REPLY)


cdef void connection_attach(Engine* engine, Connection* conn, int fd, void* tls) noexcept nogil:
    keep_from_children(fd)
    forgo_sigpipe(fd)
    conn.fd = fd
    conn.tls = tls
    conn.can_wait = tls == NULL and let_receive_wait(fd, LONE_WAIT_MS)
    conn.heard_ns = engine.now_ns
    engine.salt_until_ns = 0
    conn.node.problem[0] = 0
    conn.node.info_asked_ns = 0
    if conn.role == COMMANDING:
        conn.node.is_unsafe = False
    increment(&engine.meters[0], RECONNECTIONS, conn.ever_connected)
    conn.ever_connected = engine.wakeup_needed = True
    if conn.role == LISTENING:
        restore_subscriptions(engine, NULL)


cdef void resend_all(Engine* engine, Connection* conn, ListNode* requests) noexcept nogil:
    cdef Request* request
    while list_first(requests) != NULL:
        request = pop_request(requests)
        request.uncertain = True
        if runs_once(request):
            record_text(request, conn.problem)
        request.redirected_to = NULL
        resend(engine, request)


cdef bint awaits_unrepeatable(ListNode* requests) noexcept nogil:
    cdef ListNode* link = requests.next
    while link.item != NULL and not (
        runs_once(<Request*>link.item) and (<Request*>link.item).outcome == PENDING
    ):
        link = link.next
    return link.item != NULL


cdef inline bint is_worth_keeping(Connection* conn) noexcept nogil:
    return awaits_unrepeatable(&conn.in_flight) or awaits_unrepeatable(&conn.unacknowledged)


cdef int move_unrepeatable(ListNode* source, ListNode* destination) noexcept nogil:
    cdef ListNode* link = source.next
    cdef Request* request
    cdef int count = 0
    while link.item != NULL:
        request, link = <Request*>link.item, link.next
        if runs_once(request):
            list_remove(&request.in_connection)
            list_append(destination, &request.in_connection, request)
            count += 1
    return count


cdef void record_set_aside(Engine* engine, ListNode* in_flight) noexcept nogil:
    """One that has been answered already is reviewed, since its caller may go on to the next."""
    cdef ListNode* link = in_flight.next
    cdef Request* request
    while link.item != NULL:
        request, link = <Request*>link.item, link.next
        request.is_set_aside = True
        if request.outcome != PENDING:
            handlers_of(request).on_answer(engine, request)


cdef Connection* set_aside(Engine* engine, Connection* conn) noexcept nogil:
    """Its socket goes to a SET_ASIDE connection, with the requests that run once. The replies to
    the others are passed over there, since they are sent again."""
    cdef Connection* aside = &conn.node.conns[<int>SET_ASIDE]
    cdef PendingReply* pending = <PendingReply*>conn.pending_replies.data
    cdef size_t index
    if is_worth_keeping(aside):
        aside += 1
    if aside.fd >= 0:
        aside.problem = conn.problem
        connection_drop(engine, aside)
    for index in range(conn.pending_replies.size // sizeof(PendingReply)):
        if not (pending[index].runs_once
                or pending[index].what in (REPLICATION_INFO, ACKNOWLEDGEMENT)):
            pending[index].what = ANYTHING
    aside.fd, aside.tls, aside.ssl = conn.fd, conn.tls, conn.ssl
    conn.fd = -1
    conn.tls = conn.ssl = NULL
    aside.output, conn.output = conn.output, aside.output
    aside.input, conn.input = conn.input, aside.input
    aside.pending_replies, conn.pending_replies = conn.pending_replies, aside.pending_replies
    aside.has_one_server, aside.awaiting_replicas = conn.has_one_server, conn.awaiting_replicas
    aside.in_flight_count = move_unrepeatable(&conn.in_flight, &aside.in_flight)
    aside.wait_wanted = move_unrepeatable(&conn.unacknowledged, &aside.unacknowledged) > 0
    watch_for_silence(engine, aside)
    record_set_aside(engine, &aside.in_flight)
    return aside


cdef void handle_silence(Engine* engine, Connection* conn) noexcept nogil:
    if conn.role == SET_ASIDE and is_worth_keeping(conn):
        watch_for_silence(engine, conn)
    elif not conn.is_broken:
        mark_broken(engine, conn, "the server stopped answering")
        conn.is_only_silent = conn.role != SET_ASIDE


cdef bint is_finished(Connection* conn) noexcept nogil:
    return conn.is_broken or (
        conn.role == SET_ASIDE and conn.fd >= 0 and list_first(&conn.in_flight) == NULL
        and list_first(&conn.unacknowledged) == NULL
    )


cdef bint may_drop(Connection* conn) noexcept nogil:
    return not conn.io_in_progress or needs_gil(conn)


cdef void connection_drop(Engine* engine, Connection* conn) noexcept nogil:
    cdef Connection* aside = NULL
    if conn.io_in_progress:  # That caller keeps the buffers and the TLS object, and frees them.
        transport_close(engine, conn)
        conn.output = conn.input = Buffer(NULL, 0, 0)
        conn.io_in_progress = False
    elif conn.is_only_silent and engine.phase < STOPPED and is_worth_keeping(conn):
        aside = set_aside(engine, conn)
    else:
        transport_close(engine, conn)
    timer_cancel(&conn.timer)
    timer_cancel(&conn.wait_timer)
    timer_cancel(&conn.loan_timer)
    buffer_free(&conn.output)
    buffer_free(&conn.input)
    buffer_free(&conn.outbox)
    buffer_free(&conn.pending_replies)
    conn.is_broken = conn.is_only_silent = conn.awaiting_replicas = conn.wait_wanted = False
    conn.in_flight_count = 0
    cdef ListNode younger  # What was in flight has the least time left, so it goes first.
    list_move(&conn.unsent, &younger)
    resend_all(engine, conn, &conn.releases)
    resend_all(engine, conn, &conn.later_releases)
    resend_all(engine, conn, &conn.unacknowledged)
    resend_all(engine, conn, &conn.in_flight)
    list_extend(&conn.unsent, &younger)
    if conn.role == LISTENING:
        restore_subscriptions(engine, conn)
    elif conn.role != SET_ASIDE:
        check_grants_now(engine, conn.node)  # The server may have restarted, or been replaced.
    # A lone caller may have read something just as the connection was given up.
    if aside != NULL and not handle_input(engine, aside):
        mark_broken(engine, aside, MALFORMED_REPLY)
