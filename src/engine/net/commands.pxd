# Writes calls to scripts, and notes the replies that a connection is owed.

from fastlock._core.base.buffer cimport Buffer
from fastlock._core.engine.types cimport (
    ACQUIRE, ACQUIRE_IN_QUEUE, HAND_OVER, RELEASE_TO_QUEUE, Connection, Engine, ReplyType, Request,
    Script, Verb, script_for,
)


cdef inline Script* script_of(Request* request) noexcept nogil:
    cdef Verb verb = request.verb
    if request.predecessor != NULL:
        verb = HAND_OVER
    elif request.uses_wait_queue:
        verb = ACQUIRE_IN_QUEUE if verb == ACQUIRE else RELEASE_TO_QUEUE
    return script_for(request.grant, verb)


# One call for requests that share a script.
cdef void put_call(Engine* engine, Buffer* output, Request** requests, int count) noexcept nogil

# Replies come in the order of these notes.
cdef void expect_reply(
    Engine* engine, Connection* conn, ReplyType what, int count, bint acknowledged
) noexcept nogil
