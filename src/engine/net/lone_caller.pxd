# A thread that has a connection to itself does its own I/O, which saves two switches of thread. All
# of these are called with the mutex and without the GIL, and let go of the mutex around I/O.
#
# A listening connection is lent to the thread that waits on it alone. The engine's thread then
# stops polling it, also between that thread's waits, for as long as nobody else listens.

from fastlock._core.engine.types cimport Connection, Engine, Request

cdef enum:
    MAX_SERVED_ENGINES = 8

# Let a caller that has just given work to an idle connection do its own round trip.
cdef void serve_alone(Engine* engine) noexcept nogil

# The same for a caller of several engines. It keeps the connection, if this returns one, until it
# has passed all of them to read_replies. That alone is called without a mutex.
cdef Connection* send_alone(Engine* engine) noexcept nogil

cdef void read_replies(Connection** conns, int count) noexcept nogil

# Read the reply to a hand-over, for the thread that it makes the holder.
cdef void read_hand_over(Engine* engine, Connection* conn) noexcept nogil

# While this request is the only one that listens, read its messages, for a limited time. True if
# its caller has been signalled or interrupted meanwhile, and so must not go to sleep.
cdef bint listen_alone(Engine* engine, Request* request) noexcept nogil

# Whether the engine's thread should not poll this connection.
cdef bint is_lent(Engine* engine, Connection* conn) noexcept nogil

# The last thing that a caller does: wake the engine's thread if it must listen again.
cdef void leave_listening_to_engine(Engine* engine) noexcept nogil
