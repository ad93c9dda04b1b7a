from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport (
    MS, POLLIN, atomic_add, poll, pollfd, pthread_equal, pthread_self,
)
from fastlock._core.base.list cimport list_first
from fastlock._core.base.wakeup cimport (
    RUNNABLE, Wakeup, wakeup_arm, wakeup_disarm, wakeup_early, wakeups_settle,
)
from fastlock._core.engine.types cimport ASLEEP, COMMANDING, engine_lock, engine_unlock, needs_gil
from fastlock._core.engine.net.transport cimport LONE_WAIT_MS
from fastlock._core.engine.net.routing cimport mark_broken
from fastlock._core.engine.net.loans cimport LONE_THREAD, is_lent, lend, may_borrow
from fastlock._core.engine.net.connection cimport (
    AWAIT_REPLY, RECEIVE, SEND, awaits_unrepeatable, exchange, fill_output, is_usable,
)

cdef int64_t QUICK_ROUND_TRIP_NS = 150_000

cdef enum:
    STRAGGLER_WAIT_MS = 1  # For the other servers, once one has answered.


cdef void leave_rest_to_engine(Engine* engine, Connection* conn) noexcept nogil:
    if (conn.pending_replies.size or conn.outbox.size or conn.is_broken
            or list_first(&conn.unsent) != NULL):
        engine.wakeup_needed = True


cdef Connection* take_idle_connection(Engine* engine) noexcept nogil:
    cdef Connection* conn = engine.conn_with_work
    if (conn == NULL or conn.role != COMMANDING or conn.pending_replies.size
            or not is_usable(engine, conn)):
        return NULL
    if needs_gil(conn) and awaits_unrepeatable(&conn.unsent):
        return NULL  # A handler, or a wait for the GIL, could cost the connection and so the hold.
    fill_output(engine, conn)
    engine.conn_with_work = NULL
    return conn


cdef void break_if_nested(Engine* engine, Connection* conn) noexcept nogil:
    """A signal handler or a finalizer is calling from within its own thread's I/O."""
    if (conn != NULL and conn.io_in_progress and needs_gil(conn)
            and pthread_equal(conn.io_thread, pthread_self())):
        mark_broken(engine, conn, "a signal handler or a finalizer interrupted its use")


cdef Connection* send_alone(Engine* engine) noexcept nogil:
    # Between here and end_reading, the connection must not be dropped.
    if engine.conn_with_work != NULL and needs_gil(engine.conn_with_work):
        return NULL
    cdef Connection* conn = take_idle_connection(engine)
    if conn == NULL:
        return NULL
    if conn.output.size:
        exchange(engine, conn, SEND)
    if is_usable(engine, conn) and conn.pending_replies.size and not conn.output.size:
        conn.io_in_progress = True
        return conn
    leave_rest_to_engine(engine, conn)
    return NULL


cdef void read_replies(Connection** conns, int count) noexcept nogil:
    cdef pollfd fds[MAX_SERVED_ENGINES]
    cdef int index, left = count, timeout_ms = LONE_WAIT_MS
    cdef bint has_come
    for index in range(count):
        fds[index] = pollfd(conns[index].fd, POLLIN, 0)
    while left:
        has_come = poll(fds, count, timeout_ms) > 0
        timeout_ms = STRAGGLER_WAIT_MS
        for index in range(count):
            if fds[index].fd >= 0 and (fds[index].revents or not has_come):
                end_reading(conns[index], has_come)
                fds[index].fd = -1
                left -= 1


cdef void end_reading(Connection* conn, bint has_come) noexcept nogil:
    cdef Engine* engine = conn.node.engine
    engine_lock(engine)
    conn.io_in_progress = False
    if has_come and is_usable(engine, conn):
        exchange(engine, conn, RECEIVE)
    leave_rest_to_engine(engine, conn)
    engine_unlock(engine)


cdef inline bint is_quick(Connection* conn) noexcept nogil:
    return conn.round_trip_ns < QUICK_ROUND_TRIP_NS and not needs_gil(conn)


cdef void serve_alone(Engine* engine) noexcept nogil:
    break_if_nested(engine, engine.conn_with_work)
    cdef Connection* conn = take_idle_connection(engine)
    if conn == NULL:
        return
    cdef Request* last = <Request*>conn.in_flight.previous.item
    if last != NULL and last.is_hand_over and is_quick(conn):
        # Waking takes as long as such a round trip, so the successor wakes while the server works.
        # The request is still there afterwards: nobody else can take it out of flight.
        exchange(engine, conn, SEND)
        engine.owes_wake |= last.wakeup != NULL and wakeup_early(last.wakeup)
        if is_usable(engine, conn):
            exchange(engine, conn, AWAIT_REPLY)
    elif last != NULL:
        exchange(engine, conn, SEND | AWAIT_REPLY)
    leave_rest_to_engine(engine, conn)


cdef Connection* connection_to_borrow(Engine* engine, Request* request) noexcept nogil:
    if (request.state != ASLEEP or request.offers.subscription == NULL
            or not may_borrow(engine, LONE_THREAD)):
        return NULL
    cdef Connection* conn = request.offers.subscription.conn
    return NULL if conn == NULL or conn.is_broken else conn


cdef bint await_message(
    Engine* engine, Connection* conn, Wakeup* wakeup, int64_t until_ns
) noexcept nogil:
    """True if the caller was signalled or interrupted."""
    if not wakeup_arm(wakeup, &engine.reader_wakeups):
        return True
    cdef int timeout_ms = (until_ns - engine.now_ns) // MS + 1
    cdef pollfd fds[2]
    # The engine's thread may close the socket meanwhile. It shuts it down first, which ends the
    # poll; and if the poll has not begun, the cost is at most its timeout.
    fds[0] = pollfd(conn.fd, POLLIN, 0)
    fds[1] = pollfd(engine.reader_wakeups.fds[0], POLLIN, 0)
    atomic_add(&engine.wakers, 1)
    engine_unlock(engine)
    cdef bint interrupted = poll(fds, 2, timeout_ms) < 0
    cdef bint signalled = wakeup_disarm(wakeup) == RUNNABLE
    if signalled:
        wakeups_settle(&engine.reader_wakeups, False)
    atomic_add(&engine.wakers, -1)
    engine_lock(engine)
    if fds[0].revents and is_usable(engine, conn):
        exchange(engine, conn, RECEIVE)
        leave_rest_to_engine(engine, conn)
        engine.wakeup_needed |= not is_lent(conn)  # Its thread has passed over it meanwhile.
    return signalled or interrupted


cdef bint listen_alone(Engine* engine, Request* request) noexcept nogil:
    cdef Connection* conn = connection_to_borrow(engine, request)
    cdef int64_t until_ns = 0 if conn == NULL else lend(engine, conn)
    while conn != NULL and engine.now_ns < until_ns:
        if await_message(engine, conn, request.wakeup, until_ns):
            return True
        serve_alone(engine)
        conn = connection_to_borrow(engine, request)
    return False
