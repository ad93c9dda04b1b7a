# Which script carries each verb of each kind of lock, and how a call to it is written.
# fastlock/_scripts.py fills the table on import; it is constant from then on.

from libc.string cimport strdup, strlen

cdef enum:
    MAX_HELPER_KEYS = 4

cdef struct Script:
    Verb verb
    char* source
    char* sha
    char* action  # NULL for a script that does only one thing.
    char* helper_prefixes[MAX_HELPER_KEYS]
    int helper_count
    char* arguments  # One letter per argument of an operation: see put_operand.
    bint publishes

cdef Script scripts[SCRIPT_COUNT]


def define_script(
    Kind kind, Verb verb, *, bytes source, bytes sha, bytes action, list helper_prefixes,
    bytes arguments,
):
    cdef Script* script = &scripts[<int>verb * KIND_COUNT + <int>kind]
    script.verb = verb
    script.source = strdup(source)
    script.sha = strdup(sha)
    script.action = strdup(action) if action else NULL
    script.helper_count = len(helper_prefixes)
    for index, prefix in enumerate(helper_prefixes):
        script.helper_prefixes[index] = strdup(prefix)
    script.arguments = strdup(arguments)
    script.publishes = b"C" in arguments


cdef inline Script* script_of(Request* request) noexcept nogil:
    cdef Verb verb = HAND_OVER if request.predecessor != NULL else request.verb
    return &scripts[<int>verb * KIND_COUNT + request.grant.kind]


cdef inline const char* publishing_mode(Engine* engine) noexcept nogil:
    if not engine.clustered:
        return "classic"
    if engine.broadcasts:
        return "both"
    return "sharded"


cdef inline void put_operand(
    Engine* engine, Buffer* output, Request* request, char letter
) noexcept nogil:
    cdef Grant* grant = request.grant
    if letter == c"F":
        put_field(engine, output, grant.number, is_write(grant.kind))
    elif letter == c"L":
        put_number(output, request.lease_ms)
    elif letter == c"C":
        put_tagged_argument(output, channel_prefix(grant.kind), grant.name)
    elif letter == c"D":
        put_number(output, grant.depth if request.verb in (LEAVE, REENTER) else (
            request.choice or request.token_ttl_ms or request.fingerprint
        ))
    elif letter == c"O":
        put_field(engine, output, request.predecessor.grant.number if request.predecessor
                  else request.writer_number, False)
    elif letter == c"W":
        put_number(output, engine.now_ns < request.deadline_ns)


cdef void put_call(Engine* engine, Buffer* output, Request** requests, int count) noexcept nogil:
    """One call for requests that share a script."""
    cdef Script* script = script_of(requests[0])
    cdef int key_count = count * (1 + script.helper_count)
    cdef int operand_count = strlen(script.arguments)
    cdef int index, part
    cdef Name* name

    put_header(output, c"*", 3 + key_count + count * operand_count
               + script.publishes + (script.action != NULL))
    if requests[0].with_source:
        put_word(output, "EVAL")
        put_word(output, script.source)
    else:
        put_word(output, "EVALSHA")
        put_word(output, script.sha)
    put_number(output, key_count)
    for index in range(count):
        name = requests[index].grant.name
        put_argument(output, name_bytes(name), name.entry.size)
        for part in range(script.helper_count):
            put_tagged_argument(output, script.helper_prefixes[part], name)
    for index in range(count):
        for part in range(operand_count):
            put_operand(engine, output, requests[index], script.arguments[part])
    if script.publishes:
        put_word(output, publishing_mode(engine))
    if script.action != NULL:
        put_word(output, script.action)


cdef void expect_reply(
    Engine* engine, Connection* conn, ReplyType what, int count, bint acknowledged
) noexcept nogil:
    cdef PendingReply pending = PendingReply(what, count, acknowledged, engine.now_ns)
    put(&conn.pending_replies, <char*>&pending, sizeof(PendingReply))
