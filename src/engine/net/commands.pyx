from fastlock._core.base.platform cimport MS
from fastlock._core.base.buffer cimport put, put_argument, put_header, put_number, put_word
from fastlock._core.engine.types cimport (
    ATTEMPT, CHANNEL, CHOICE, DEPTH, FIELD, LEASE_MS, PREDECESSOR, TAG, TOKEN_TTL_MS, WAITED_MS,
    WILL_WAIT, WRITER, Grant, Name, Operand, PendingReply,
)
from fastlock._core.engine.keys cimport name_bytes, put_field, put_tagged_argument


cdef inline const char* publishing_mode(Engine* engine) noexcept nogil:
    if not engine.clustered:
        return "classic"
    if engine.broadcasts:
        return "both"
    return "sharded"


cdef inline void put_operand(
    Engine* engine, Buffer* output, Request* request, Operand operand
) noexcept nogil:
    cdef Grant* grant = request.grant
    if operand == FIELD:
        put_field(engine, output, grant.number, grant.kind.field_suffix)
    elif operand == LEASE_MS:
        put_number(output, request.lease_ms)
    elif operand == CHANNEL:
        put_tagged_argument(output, grant.kind.channel_prefix, grant.name, False)
    elif operand == TAG:
        put_tagged_argument(output, "", grant.name, False)
    elif operand == DEPTH:
        put_number(output, grant.depth)
    elif operand == WILL_WAIT:
        put_number(output, engine.now_ns < request.deadline_ns)
    elif operand == PREDECESSOR:
        put_field(engine, output, request.predecessor.grant.number, "")
    elif operand == WAITED_MS:
        put_number(output, (engine.now_ns - request.started_ns) // MS)
    elif operand == ATTEMPT:
        put_number(output, request.attempt)
    elif operand == TOKEN_TTL_MS:
        put_number(output, request.token_ttl_ms)
    elif operand == CHOICE:
        put_number(output, request.choice)
    elif operand == WRITER:
        put_field(engine, output, request.writer_number, "")
    else:
        put_number(output, request.fingerprint)


cdef void put_call(Engine* engine, Buffer* output, Request** requests, int count) noexcept nogil:
    cdef Script* script = script_of(requests[0])
    cdef int key_count = count * (1 + script.key_count)
    cdef int index, part
    cdef Name* name

    cdef int trailing = script.publishes + (script.action[0] != 0)
    put_header(output, c"*", 3 + key_count + count * script.operand_count + trailing)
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
        for part in range(script.key_count):
            put_tagged_argument(output, script.keys[part].prefix, name, script.keys[part].is_unique)
    for index in range(count):
        for part in range(script.operand_count):
            put_operand(engine, output, requests[index], script.operands[part])
    if script.publishes:
        put_word(output, publishing_mode(engine))
    if script.action[0]:
        put_word(output, script.action)


cdef void expect_reply(
    Engine* engine, Connection* conn, ReplyType what, int count, bint acknowledged
) noexcept nogil:
    cdef PendingReply pending = PendingReply(what, count, acknowledged, engine.now_ns)
    put(&conn.pending_replies, <char*>&pending, sizeof(PendingReply))
