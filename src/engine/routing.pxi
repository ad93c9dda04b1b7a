# Slots to nodes. A single server, or a Sentinel's master, is node 0 and has every slot.

from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memchr, memcmp, memcpy, memset, strlen

cdef struct Route:
    int first_slot
    int last_slot
    const char* address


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


cdef void apply_routes(Engine* engine, Route* routes, int count) noexcept nogil:
    """Learn a Cluster's layout, and move queued work and subscriptions to match."""
    cdef char has_slots[MAX_NODES]
    cdef ListNode queue
    cdef Request* request
    cdef Node* node
    cdef int index, role, slot
    engine.clustered = engine.calls_by_slot = True
    for index in range(count):
        node = node_at(engine, routes[index].address, strlen(routes[index].address))
        if node == NULL:
            break
        for slot in range(SLOT_COUNT if index == 0 else 0):
            if engine.node_of_slot[slot] == 0:  # Any node can say that a slot is not served.
                engine.node_of_slot[slot] = node.index
        for slot in range(routes[index].first_slot, routes[index].last_slot + 1):
            engine.node_of_slot[slot] = node.index
    memset(has_slots, 0, MAX_NODES)
    for slot in range(SLOT_COUNT):
        has_slots[engine.node_of_slot[slot]] = True

    for index in range(engine.node_count):
        if not has_slots[index]:
            break_connections(engine, engine.nodes[index])
        for role in range(ROLE_COUNT):
            list_move(&engine.nodes[index].conns[role].queue, &queue)
            while list_first(&queue) != NULL:
                request = <Request*>list_first(&queue)
                request.redirected_to = NULL
                enqueue(engine, request)
    restore_subscriptions(engine, NULL)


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


cdef void reject_queued(Engine* engine, Node* node, Outcome outcome) noexcept nogil:
    """Connecting failed in a way that retries will not mend, so new callers are told at once."""
    cdef ListNode* link = node.conns[<int>COMMANDING].queue.next
    cdef Request* request
    node.is_unsafe = outcome == UNSAFE
    while link.item != NULL:
        request = <Request*>link.item
        if connection_for(engine, request) == &node.conns[<int>RENEWING]:
            link = link.next
            enqueue(engine, request)
            continue
        if request.outcome != PENDING or gives_back(request) or (
            request.waiting and outcome == UNAVAILABLE
        ):
            link = link.next
            continue
        note_text(request, node.problem)
        answer(engine, request, outcome)  # May queue the next contender, which is met in turn.
        link = link.next
        retire(engine, request)
