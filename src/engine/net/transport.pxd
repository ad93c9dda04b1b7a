# The only reads and writes of a connection. Call these without the mutex.
# Each returns the bytes moved, 0 when it would block, or BROKEN.
#
# Where OpenSSL cannot be called directly, TLS goes through the ssl module and needs the GIL. That
# module runs signal handlers and finalizers in the middle of a read or a write. One that raises
# breaks the connection, since the count of bytes is lost, and its exception is kept for
# raise_interruption. One that takes long has the connection taken from it: see may_drop.

from fastlock._core.engine.types cimport Connection, Engine

cdef enum:
    FORKED = -2  # As a result: a signal handler has forked, and this is the child.
    LONE_WAIT_MS = 10  # After this a lone caller leaves its reply to the engine's thread.

# These fields of a Connection, copied under the mutex.
cdef struct Transport:
    int fd
    void* tls
    void* ssl
    bint can_wait

cdef ssize_t transport_send(Transport* transport, char* data, size_t size) noexcept nogil

# `size` exceeds a TLS record, so nothing is left decrypted where poll cannot see it.
cdef ssize_t transport_receive(
    Transport* transport, char* data, size_t size, bint waits
) noexcept nogil

# With the mutex. If I/O is in progress, whoever does that must then call close_tls.
cdef void transport_close(Engine* engine, Connection* conn) noexcept nogil

cdef void close_tls(void* tls) noexcept with gil

# With the GIL, after any I/O on a caller's thread.
cdef int raise_interruption() except -1
