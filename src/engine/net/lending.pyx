from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport MS, watcher_add
from fastlock._core.base.list cimport list_first
from fastlock._core.engine.types cimport COMMANDING, Connection, needs_gil
from fastlock._core.engine.net.connection cimport RECEIVE, SEND, exchange, fill_output, is_usable

cdef int64_t LENT_NS = 2 * MS


cdef inline Connection* commanding(Engine* engine, int node) noexcept nogil:
    return &engine.nodes[node].conns[<int>COMMANDING]


cdef inline void lend(Engine* engine, Connection* conn, int watcher_fd) noexcept nogil:
    engine.wakeup_needed |= not (engine.sleeping and engine.sleeps_briefly)
    conn.borrower_fd = watcher_fd
    conn.lent_until_ns = engine.now_ns + LENT_NS


cdef inline void give_to_engine(Engine* engine, Connection* conn) noexcept nogil:
    conn.borrower_fd = -1
    engine.wakeup_needed = True


cdef void send_and_watch(Engine* engine, Connection* conn, int watcher_fd) noexcept nogil:
    if is_usable(engine, conn):
        fill_output(engine, conn)
        if conn.output.size:
            exchange(engine, conn, SEND)
    if (not is_usable(engine, conn) or conn.output.size
            or (list_first(&conn.queue) != NULL and not engine.coalesced)):
        give_to_engine(engine, conn)
    elif conn.pending_replies.size == 0:
        conn.borrower_fd = -1
    elif engine.waiting_count == 0 and watcher_add(watcher_fd, conn.fd, True):
        lend(engine, conn, watcher_fd)
    else:
        give_to_engine(engine, conn)


cdef void send_from_loop(Engine* engine, int watcher_fd, bint is_pipelining) noexcept nogil:
    cdef Connection* conn = engine.conn_with_work
    cdef int node
    if conn == NULL and not engine.has_batches_due:
        return
    engine.wakeup_needed |= conn != NULL and conn.role != COMMANDING
    engine.conn_with_work = NULL
    engine.has_batches_due = False
    for node in range(engine.node_count):
        conn = commanding(engine, node)
        if list_first(&conn.queue) == NULL:
            continue
        if needs_gil(conn) or (conn.pending_replies.size and not is_pipelining):
            give_to_engine(engine, conn)
        else:
            send_and_watch(engine, conn, watcher_fd)


cdef bint read_from_loop(Engine* engine, int watcher_fd, int* ready_fds, int count) noexcept nogil:
    cdef Connection* conn
    cdef int node, index
    cdef bint is_any_lent = False
    for node in range(engine.node_count):
        conn = commanding(engine, node)
        for index in range(count):
            if conn.borrower_fd == watcher_fd and conn.fd == ready_fds[index]:
                if is_usable(engine, conn):
                    exchange(engine, conn, RECEIVE)
                send_and_watch(engine, conn, watcher_fd)
        is_any_lent |= conn.borrower_fd == watcher_fd
    return is_any_lent


cdef void take_back_neglected(Engine* engine) noexcept nogil:
    cdef Connection* conn
    cdef int node
    for node in range(engine.node_count):
        conn = commanding(engine, node)
        if conn.borrower_fd >= 0 and engine.now_ns >= conn.lent_until_ns:
            conn.borrower_fd = -1
            if is_usable(engine, conn) and conn.pending_replies.size:
                exchange(engine, conn, RECEIVE)
