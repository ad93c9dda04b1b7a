# Makes writes wait for replicas. fastlock/_replicas.py decides how many, and this file enforces it.
#
# A grant or renewal counts once `required` replicas have acknowledged it. While one is missing, the
# `present` ones will do for as long as the master is confirmed, and validity then ends with that
# confirmation.
#
# A release is answered at once. The engine keeps it until a later WAIT on its connection shows that
# the replicas have it, and sends it again if the connection ends first, as it does in a failover.

from libc.stdint cimport int64_t
from libc.string cimport memcpy

cdef int64_t SURVEY_INTERVAL_NS = SECOND
cdef int64_t MIN_CONFIRMATION_NS = 250 * MS  # What is left of one must leave time to renew.
cdef int64_t RELEASE_CHECK_NS = 1200 * MS  # Replicas acknowledge unasked once a second.


cdef inline bint needs_replicas(Request* request) noexcept nogil:
    return request.lease_ms > 0 and request.verb != LINGER


cdef inline bint is_confirmed(Engine* engine, Node* node) noexcept nogil:
    return node.replicas.confirmed_until_ns - engine.now_ns >= MIN_CONFIRMATION_NS


cdef inline int replicas_to_await(Engine* engine, Node* node) noexcept nogil:
    if node.refuses_wait:
        return 0
    return node.replicas.present if is_confirmed(engine, node) else node.replicas.required


cdef inline bint grants_are_paused(Engine* engine, Node* node) noexcept nogil:
    """An acquire is then not even sent, since others would find its field and be told busy."""
    return node.replicas.present < node.replicas.required and not node.refuses_wait and not (
        node.replicas.confirms_grants and is_confirmed(engine, node)
    )


cdef bint write_counts(
    Engine* engine, Node* node, Request* request, int64_t acknowledgements
) noexcept nogil:
    """If so, it also sets the limit of the validity that the request can give."""
    if node.refuses_wait or acknowledgements >= node.replicas.required:
        request.confirmed_until_ns = NEVER
        return True
    request.confirmed_until_ns = node.replicas.confirmed_until_ns
    return acknowledgements >= node.replicas.present and is_confirmed(engine, node) and (
        request.verb != ACQUIRE or node.replicas.confirms_grants
    )


cdef inline int replicas_for(Link* link, Hook* releases) noexcept nogil:
    if link.node.refuses_wait:
        return 0
    return link.node.replicas.required if releases == &link.releases else link.node.replicas.present


cdef inline Hook* unconfirmed_releases(Link* link) noexcept nogil:
    """The list that needs the fewest replicas among those that are not empty; or NULL."""
    if list_first(&link.later_releases) != NULL:
        return &link.later_releases
    return &link.releases if list_first(&link.releases) != NULL else NULL


cdef void set_replica_policy(Engine* engine, Node* node, ReplicaPolicy* policy) noexcept nogil:
    node.replicas = policy[0]
    node.surveyed_ns = 0  # In case a replica came while this was decided.
    if policy.present == policy.required:
        node.complete_until_ns = NEVER
    else:
        node.complete_until_ns = min(node.complete_until_ns, engine.now_ns)


cdef void write_survey(Engine* engine, Link* link) noexcept nogil:
    link.node.surveyed_ns = engine.now_ns
    link.survey_wanted = False
    if not link.node.refuses_info:
        put_header(&link.output, c"*", 2)
        put_word(&link.output, "INFO")
        put_word(&link.output, "replication")
        expect(engine, link, SURVEY, 0, False)


cdef void write_wait(Engine* engine, Link* link, int replicas) noexcept nogil:
    """For 0 replicas it does not block, and still tells how many have the link's writes."""
    put_header(&link.output, c"*", 3)
    put_word(&link.output, "WAIT")
    put_number(&link.output, replicas)
    put_number(&link.output, engine.silence_ns[<int>link.role] // 2 // MS)
    expect(engine, link, ACKNOWLEDGEMENT, replicas, False)
    link.awaiting_replicas = True


cdef inline bint has_replica_check(Engine* engine, Link* link) noexcept nogil:
    return link.expectations.size == 0 and (link.survey_wanted or (
        unconfirmed_releases(link) != NULL and (link.release_check_wanted or engine.finishing)
    ))


cdef void write_replica_check(Engine* engine, Link* link) noexcept nogil:
    """What a link with no round to send has to ask about replicas."""
    if link.survey_wanted:
        write_survey(engine, link)
    else:
        link.release_check_wanted = False
        replicas = replicas_for(link, unconfirmed_releases(link))
        write_wait(engine, link, replicas if engine.finishing else 0)


cdef bint handle_survey(Engine* engine, Node* node, Value* reply) noexcept nogil:
    """A replica that has appeared is awaited at once. Python, given the text, decides the rest."""
    if refuses_command(reply):
        node.refuses_info = True
        emit(engine, INFO_REFUSED, node)
    if reply.type != TEXT:
        return reply.type == ERROR
    if count_in(reply, "role:slave"):
        doom_links(engine, node)
        ask_for_routes(engine)
    elif engine.follows_replicas:
        await_new_replicas(node, count_in(reply, ",state=online"))
        emit(engine, REPLICAS_SURVEYED, node).text = <char*>memcpy(
            allocate(reply.size + 1), reply.data, reply.size
        )
    return True


cdef inline void await_new_replicas(Node* node, int listed) noexcept nogil:
    cdef int appeared = max(0, listed - node.replicas.listed)
    node.replicas.required += appeared
    node.replicas.present += appeared
    node.replicas.listed = listed


cdef void handle_acknowledgement(
    Engine* engine, Link* link, Value* reply, int asked
) noexcept nogil:
    cdef Node* node = link.node
    cdef Request* request
    cdef int64_t acknowledgements = max(0, reply.number) if reply.type == INTEGER else 0
    cdef bint forbidden = refuses_command(reply)
    link.awaiting_replicas = False
    if forbidden and engine.follows_replicas:
        node.refuses_wait = True
        emit(engine, WAIT_REFUSED, node)
    elif reply.type == INTEGER and acknowledgements < asked and engine.follows_replicas:
        emit(engine, REPLICAS_FELL_SHORT, node).number = acknowledgements

    cdef Hook* releases = unconfirmed_releases(link)
    while releases != NULL and (forbidden or acknowledgements >= replicas_for(link, releases)):
        retire(engine, <Request*>list_first(releases))
        releases = unconfirmed_releases(link)
    while list_first(&link.unacknowledged) != NULL:
        request = land(&link.unacknowledged)
        if write_counts(engine, node, request, acknowledgements):
            settle(engine, request)
            continue
        request.uncertain = True
        if forbidden:
            note_text(request, "the server refuses WAIT, so it cannot meet replicas=N: allow that "
                               'command, or pass replicas="auto"')
            conclude(engine, request, UNAVAILABLE)
        else:
            fail_and_retry(engine, request, node.replicas.problem)


cdef void conclude_release(Engine* engine, Request* release, Outcome outcome) noexcept nogil:
    """The master has run it."""
    cdef Link* link = link_for(engine, release)
    answer(engine, release, outcome)
    cdef bint is_later = release.grant.acquired_ns > link.node.complete_until_ns
    cdef Hook* releases = &link.later_releases if is_later else &link.releases
    if replicas_for(link, releases) == 0:
        retire(engine, release)
        return
    release.place = REPLICATING
    unhook(&release.in_leftovers)
    list_append(releases, &release.in_link, release)
    set_timer(engine, &release.timer, engine.now_ns + RELEASE_CHECK_NS)
    engine.nudged |= engine.finishing


cdef void check_release(Engine* engine, Request* release) noexcept nogil:
    """No WAIT has covered it yet."""
    if engine.now_ns >= release.grant.lease_until_ns:
        retire(engine, release)
    else:
        link_for(engine, release).release_check_wanted = True
        set_timer(engine, &release.timer, engine.now_ns + RELEASE_CHECK_NS)
