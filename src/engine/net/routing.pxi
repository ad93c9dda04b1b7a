# Slots to nodes. A single server, or a Sentinel's master, is node 0 and has every slot.

from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memchr, memcmp, memcpy, memset, strlen

cdef inline Node* node_for(Engine* engine, uint16_t slot) noexcept nogil:
    return engine.nodes[engine.node_of_slot[slot]]


cdef Node* node_at(Engine* engine, const char* address, size_t size) noexcept nogil:
    """Found or made. Nodes last as long as the engine; NULL when there are too many."""
    cdef Node* node
    cdef Connection* conn
    cdef int index
    for index in range(engine.node_count):
        node = engine.nodes[index]
        if strlen(node.address) == size and memcmp(node.address, address, size) == 0:
            return node
    if engine.node_count == MAX_NODES:
        return NULL
    node = <Node*>allocate(sizeof(Node))
    node.address = <char*>memcpy(allocate(size + 1), address, size)
    node.engine = engine
    node.index = engine.node_count
    node.complete_until_ns = NEVER
    for index in range(ROLE_COUNT):
        conn = &node.conns[index]
        conn.timer.kind = CONNECTION_TIMER
        conn.node = node
        conn.role = <ConnectionRole>index
        conn.fd = -1
        list_init(&conn.queue)
        list_init(&conn.in_flight)
        list_init(&conn.unacknowledged)
        list_init(&conn.releases)
        list_init(&conn.later_releases)
    engine.nodes[engine.node_count] = node
    engine.node_count += 1
    return node


cdef Node* follow_redirection(Engine* engine, Value* error) noexcept nogil:
    """Read "MOVED 3999 host:port" or the like with ASK. NULL if it names no usable node."""
    cdef const char* end = error.data + error.size
    cdef const char* digits = <const char*>memchr(error.data, c" ", error.size) + 1
    cdef const char* gap = <const char*>memchr(digits, c" ", end - digits)
    cdef int64_t slot
    if (gap == NULL or not parse_integer(digits, gap - digits, &slot)
            or not 0 <= slot < SLOT_COUNT or memchr(gap, c":", end - gap) == NULL):
        return NULL
    cdef Node* node = node_at(engine, gap + 1, end - gap - 1)
    if node != NULL and starts_with(error, "MOVED"):
        engine.clustered = engine.calls_by_slot = True
        engine.node_of_slot[slot] = node.index
        ask_for_routes(engine)
    return node


cdef void break_connections(Engine* engine, Node* node) noexcept nogil:
    cdef int role
    for role in range(ROLE_COUNT):
        node.conns[role].is_broken = node.conns[role].fd >= 0
    engine.wakeup_needed = True


cdef void ask_for_connections(Engine* engine, Node* node) noexcept nogil:
    cdef int roles = 0, role
    cdef Connection* conn
    if node.connecting:
        return
    for role in range(ROLE_COUNT):
        conn = &node.conns[role]
        if conn.fd < 0 and (conn.wanted or list_first(&conn.queue) != NULL):
            roles |= 1 << role
        conn.wanted = False
    if roles & (1 << <int>COMMANDING) and node.conns[<int>RENEWING].fd < 0:
        roles |= 1 << <int>RENEWING  # Before the first acquire: later the GIL may not be had.
    if roles:
        node.connecting = True
        emit(engine, CONNECT, node).number = roles


cdef inline void set_problem(Node* node, const char* problem) noexcept nogil:
    snprintf(node.problem, PROBLEM_BYTES, "%s", problem)


cdef void mark_broken(Engine* engine, Connection* conn, const char* problem) noexcept nogil:
    conn.is_broken = engine.wakeup_needed = True
    set_problem(conn.node, problem)


cdef bint is_grant_on(Timer* timer, void* argument) noexcept nogil:
    cdef Engine* engine = <Engine*>(<void**>argument)[0]
    cdef Node* node = <Node*>(<void**>argument)[1]
    return timer.kind == GRANT_TIMER and (
        node == NULL or node_for(engine, (<Grant*>timer).name.slot) == node
    )


cdef void check_grants_now(Engine* engine, Node* node) noexcept nogil:
    """Those on one node, or all of them for NULL."""
    cdef void* argument[2]
    argument[0] = engine
    argument[1] = node
    wheel_expedite(&engine.wheel, is_grant_on, argument)
    engine.wakeup_needed = True
