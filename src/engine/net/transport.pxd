# The only reads and writes of a connection. Call these without the mutex.
# Each returns the bytes moved, 0 when it would block, or BROKEN.
#
# The standard library's TLS needs the GIL. Only the engine's thread uses it: on the main thread a
# signal handler could run, and raise, in the middle of a record.

from fastlock._core.engine.types cimport Connection, Engine

cdef enum:
    BROKEN = -1

cdef ssize_t transport_send(Connection* conn, char* data, size_t size) noexcept nogil

# `size` exceeds a TLS record, so nothing is left decrypted where poll cannot see it.
cdef ssize_t transport_receive(Connection* conn, char* data, size_t size) noexcept nogil

# Unlike the others, with the mutex.
cdef void transport_close(Engine* engine, Connection* conn) noexcept nogil
