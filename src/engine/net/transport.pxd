# The only reads and writes of a connection. Call these without the mutex.
# Each returns the bytes moved, 0 when it would block, or BROKEN.
#
# Where OpenSSL cannot be called directly, TLS goes through the ssl module and needs the GIL. Only
# the engine's thread does that: on the main thread a signal handler could raise within a record.

from fastlock._core.engine.types cimport Connection, Engine

cdef enum:
    LONE_WAIT_MS = 10  # After this a lone caller leaves its reply to the engine's thread.

cdef ssize_t transport_send(Connection* conn, char* data, size_t size) noexcept nogil

# `size` exceeds a TLS record, so nothing is left decrypted where poll cannot see it.
cdef ssize_t transport_receive(Connection* conn, char* data, size_t size, bint waits) noexcept nogil

# Unlike the others, with the mutex.
cdef void transport_close(Engine* engine, Connection* conn) noexcept nogil
