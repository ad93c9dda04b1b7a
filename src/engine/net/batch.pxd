# A batch is what is unsent on a connection, up to 512 requests, written as one pipeline:
#
#     [INFO replication]   call, call, ...   [WAIT]
#
# INFO goes first, so that a replica which has appeared is known before any result counts.
#
# On a Cluster there is a call for each slot, and behind a proxy one for each name. If a call fails
# as a whole, its operations are sent again one by one, so that one bad key fails only itself. A
# hold's commands always have a call of their own.

from fastlock._core.engine.types cimport Connection, Engine

cdef enum:
    MAX_CALL_OPERATIONS = 256  # Under a millisecond of the server, and under 3,999 arguments.
    MAX_BATCH_OPERATIONS = 512
    MAX_IN_FLIGHT = 4096
    MAX_UNSENT_BYTES = 1 << 18

# Whether something is unsent, and may be sent now.
cdef bint has_batch(Engine* engine, Connection* conn) noexcept nogil

# Move UNSENT requests IN_FLIGHT, and write their calls to the output buffer.
cdef void write_batch(Engine* engine, Connection* conn) noexcept nogil
