# Sending and receiving on a connection, by the engine's thread or by a lone caller. All of these
# are called with the mutex, and let go of it around I/O.

from fastlock._core.base.list cimport ListNode
from fastlock._core.engine.types cimport Connection, Engine

cdef enum:
    SEND = 1
    RECEIVE = 2  # What is there already.
    AWAIT_REPLY = 4

# Whether I/O may be started on it.
cdef bint is_usable(Engine* engine, Connection* conn) noexcept nogil

# Write whatever it has to send next to its output buffer.
cdef void fill_output(Engine* engine, Connection* conn) noexcept nogil

# Do these steps of I/O, and act on the replies. It lets go of the mutex meanwhile.
cdef void exchange(Engine* engine, Connection* conn, int steps) noexcept nogil

# Start using a socket that the supervisor has connected.
cdef void connection_attach(Engine* engine, Connection* conn, int fd, void* tls) noexcept nogil

# It has been owed a reply for its role's silence_ns.
cdef void handle_silence(Engine* engine, Connection* conn) noexcept nogil

# Whether a caller waits for one of these that cannot be sent again.
cdef bint awaits_unrepeatable(ListNode* requests) noexcept nogil

# Whether it is to be dropped.
cdef bint is_finished(Connection* conn) noexcept nogil

# Not during I/O, which is brief. But I/O through the ssl module can run a caller's signal handler,
# which may take any time, or wait for this very connection.
cdef bint may_drop(Connection* conn) noexcept nogil

# Close it, send its requests again, and have the node's grants checked. Only on the engine's
# thread.
#
# One that is only silent stays open, as a SET_ASIDE connection, if a caller awaits a
# request that cannot be sent again. That request so has its whole timeout, and delays no other.
cdef void connection_drop(Engine* engine, Connection* conn) noexcept nogil
