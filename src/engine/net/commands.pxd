# Writes calls to scripts, and notes the replies that a connection is owed.

from fastlock._core.base.buffer cimport Buffer
from fastlock._core.engine.types cimport (
    HAND_OVER, Connection, Engine, ReplyType, Request, Script, script_for,
)


cdef inline Script* script_of(Request* request) noexcept nogil:
    """HAND_OVER's for an acquire that carries a release; otherwise its verb's."""
    return script_for(request.grant, HAND_OVER if request.predecessor != NULL else request.verb)


# One call for requests that share a script.
cdef void put_call(Engine* engine, Buffer* output, Request** requests, int count) noexcept nogil

# Replies come in the order of these notes.
cdef void expect_reply(
    Engine* engine, Connection* conn, ReplyType what, int count, bint acknowledged
) noexcept nogil
