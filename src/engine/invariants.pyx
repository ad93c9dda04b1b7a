from libc.stdint cimport int64_t
from libc.stdio cimport fprintf, stderr
from libc.stdlib cimport abort

from fastlock._core.base.platform cimport NEVER
from fastlock._core.base.list cimport ListNode, is_listed
from fastlock._core.base.table cimport Entry
from fastlock._core.engine.metrics cimport LOCKS_HELD, LOCK_WAIT_QUEUE_SIZE, MAX_GROUPS, Counter
from fastlock._core.engine.types cimport (
    ACQUIRE, ASLEEP, BACKING_OFF, CONNECTIONS_PER_NODE, HELD, IN_FLIGHT, PARKED, PENDING, RENEW,
    REPLICATING, RETIRED, STAGED, UNSENT, Connection, Grant, Name, Request, RequestState,
    Subscription, counts_as_waiter, gives_back,
)

cdef enum:
    MAX_CHECKED = 64  # Requests, and buckets of names.


cdef int length_of(ListNode* head) noexcept nogil:
    """It counts no further than one past MAX_CHECKED."""
    cdef ListNode* link = head.next
    cdef int count = 0
    while link.item != NULL and count <= MAX_CHECKED:
        link, count = link.next, count + 1
    return count


cdef bint all_are(ListNode* requests, RequestState state) noexcept nogil:
    cdef ListNode* link = requests.next
    while link.item != NULL and (<Request*>link.item).state == state:
        link = link.next
    return link.item == NULL


cdef int64_t gauge(Engine* engine, Counter which) noexcept nogil:
    cdef int64_t total = 0
    cdef int group
    for group in range(MAX_GROUPS):
        if engine.meters[group].own != NULL:
            total += engine.meters[group].own.counters[<int>which]
    return total


cdef inline bint is_on_connection(Request* request) noexcept nogil:
    return request.state in (UNSENT, IN_FLIGHT, REPLICATING)


cdef bint needs_timer(Request* request) noexcept nogil:
    if request.state == PARKED:
        return request.deadline_ns != NEVER or not request.waiting
    if request.state == ASLEEP:
        return request.verb == ACQUIRE
    if request.state == UNSENT or request.state == IN_FLIGHT:
        return request.outcome == PENDING and request.give_up_ns != NEVER
    return request.state == BACKING_OFF or request.state == REPLICATING


cdef const char* broken_by_grant(Engine* engine, Grant* grant) noexcept nogil:
    cdef ListNode* link = engine.requests.next
    cdef Request* request
    cdef unsigned int references = grant.state == HELD
    cdef int renewals = 0
    while link.item != NULL:
        request, link = <Request*>link.item, link.next
        references += (request.grant == grant) + (request.replaced == grant)
        renewals += request.grant == grant and request.verb == RENEW
    if grant.references < references or grant.name.references == 0:
        return "a grant or its name has fewer references than users"
    if renewals != grant.checking:
        return "a grant is being checked just if it has one renewal"
    if (grant.timer.place != NULL) != (grant.state == HELD):
        return "a grant has a timer just if it is held"
    if grant.state == HELD and (grant.depth == 0 or grant.valid_until_ns > grant.lease_until_ns):
        return "a held grant has a level, and is valid no longer than its lease"
    if grant.kind.has_contender and (grant.name.holder == grant) != (grant.state == HELD):
        return "a grant is its name's holder just if it is held"
    return NULL


cdef const char* broken_by_request(Engine* engine, Request* request) noexcept nogil:
    cdef bint listens = request.releases.subscription != NULL or request.offers.subscription != NULL
    if request.state == STAGED or request.state == RETIRED:
        return "a staged or retired request is among the engine's"
    if is_listed(&request.in_connection) != is_on_connection(request):
        return "a request is on a connection's list just if its state says so"
    if needs_timer(request) and request.timer.place == NULL:
        return "a request that could wait for ever has no timer"
    if request.outcome != PENDING and (listens or is_listed(&request.in_name)):
        return "an answered request still waits"
    if request.outcome != PENDING and request.state != IN_FLIGHT and not gives_back(request):
        return "an answered request is neither in flight nor a release"
    if request.grant == NULL:
        return NULL
    if (request.state == PARKED) != (
        is_listed(&request.in_name) and request.grant.name.contender != request
    ):
        return "a request is parked just if it is behind its name's contender"
    return broken_by_grant(engine, request.grant)


cdef const char* broken_by_requests(Engine* engine, int on_connections) noexcept nogil:
    cdef ListNode* link = engine.requests.next
    cdef Request* request
    cdef const char* rule
    cdef int waiting = 0, listeners = 0
    while link.item != NULL:
        request, link = <Request*>link.item, link.next
        rule = broken_by_request(engine, request)
        if rule != NULL:
            return rule
        on_connections -= is_on_connection(request)
        waiting += counts_as_waiter(request) and request.outcome == PENDING
        listeners += (request.releases.subscription != NULL) + (request.offers.subscription != NULL)
    if on_connections:
        return "the connections have just those requests whose state says so"
    if waiting != gauge(engine, LOCK_WAIT_QUEUE_SIZE) or listeners != engine.listeners:
        return "the waiters or listeners are miscounted"
    return NULL


cdef const char* broken_by_connection(Connection* conn) noexcept nogil:
    if not (all_are(&conn.unsent, UNSENT) and all_are(&conn.in_flight, IN_FLIGHT)
            and all_are(&conn.unacknowledged, IN_FLIGHT) and all_are(&conn.releases, REPLICATING)
            and all_are(&conn.later_releases, REPLICATING)):
        return "a request is on the wrong list of its connection"
    if conn.in_flight_count != length_of(&conn.in_flight):
        return "the requests in flight are miscounted"
    if conn.fd < 0 and (conn.in_flight_count or length_of(&conn.unacknowledged)):
        return "a request awaits a reply on a connection that is down"
    if conn.is_broken:
        return NULL
    if conn.in_flight_count and conn.pending_replies.size == 0:
        return "a request is in flight, and no reply is owed"
    if length_of(&conn.unacknowledged) and not (
        conn.awaiting_replicas or conn.wait_wanted or conn.wait_timer.place != NULL
    ):
        return "a request awaits the replicas, and no WAIT is to come"
    return NULL


cdef const char* broken_by_names(Engine* engine) noexcept nogil:
    cdef const char* rule = NULL
    cdef Entry* entry
    cdef Name* name
    cdef ListNode* link
    cdef size_t bucket
    cdef int held = 0
    for bucket in range(engine.names.bucket_count):
        entry = engine.names.buckets[bucket]
        while entry != NULL and rule == NULL:
            name, entry = <Name*>entry, entry.next
            if name.holder != NULL:
                rule, held = broken_by_grant(engine, name.holder), held + 1
            link = NULL if name.contention == NULL else name.contention.other_holders.next
            while link != NULL and link.item != NULL and rule == NULL:
                rule, held = broken_by_grant(engine, <Grant*>link.item), held + 1
                link = link.next
    if rule == NULL and held != gauge(engine, LOCKS_HELD):
        return "the held grants are miscounted"
    return rule


cdef const char* broken_by_subscriptions(Engine* engine) noexcept nogil:
    cdef ListNode* link = engine.subscriptions.next
    cdef Subscription* subscription
    while link.item != NULL:
        subscription, link = <Subscription*>link.item, link.next
        if (length_of(&subscription.waiters) == 0) != (subscription.timer.place != NULL):
            return "a subscription is due to end just if it has no waiter"
    return NULL


cdef const char* broken_invariant(Engine* engine) noexcept nogil:
    cdef const char* rule = NULL
    cdef Connection* conn
    cdef int index, on_connections = 0
    if engine.has_moved_illegally:
        return "a request has made a move that is not in the table of states"
    if length_of(&engine.requests) > MAX_CHECKED:
        return NULL
    for index in range(engine.node_count * CONNECTIONS_PER_NODE):
        conn = &engine.nodes[index // CONNECTIONS_PER_NODE].conns[index % CONNECTIONS_PER_NODE]
        rule = broken_by_connection(conn) if rule == NULL else rule
        on_connections += (
            length_of(&conn.unsent) + length_of(&conn.in_flight) + length_of(&conn.unacknowledged)
            + length_of(&conn.releases) + length_of(&conn.later_releases)
        )
    if rule == NULL:
        rule = broken_by_requests(engine, on_connections)
    if rule == NULL and engine.names.bucket_count <= MAX_CHECKED:
        rule = broken_by_names(engine) if gauge(engine, LOCKS_HELD) <= MAX_CHECKED else NULL
        rule = broken_by_subscriptions(engine) if rule == NULL else rule
    return rule


cdef void check_invariants(Engine* engine) noexcept nogil:
    cdef const char* rule = broken_invariant(engine)
    if rule != NULL:
        fprintf(stderr, "fastlock: a rule of the engine is broken: %s\n", rule)
        abort()
