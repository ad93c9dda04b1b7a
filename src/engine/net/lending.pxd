# An event loop does the I/O of its own calls, which saves two switches of thread for each batch.
#
# It writes the batch itself, and has its watcher report the reply. The command connection is then
# lent to it, and the engine's thread does not poll that. A loop can be blocked at any time, so:
# - the engine's thread wakes every millisecond meanwhile. It takes the connection back once the
#   loop has left it alone for two, or when it has something to write there;
# - it then reads what has come, before any timer can fire for the lack of it;
# - nothing is lent while anybody waits for a lock, whose turn could hang on a reply.
#
# All of these are called with the mutex, and let go of it around I/O, which never blocks.

from fastlock._core.engine.types cimport Engine

# Send what this critical section has made due. Unless `is_pipelining`, a connection that is owed a
# reply is left to the engine's thread, which will batch whatever else comes meanwhile.
cdef void send_from_loop(Engine* engine, int watcher_fd, bint is_pipelining) noexcept nogil

# Read those of the loop's connections that are among `ready_fds`. True if any is still lent to it.
cdef bint read_from_loop(Engine* engine, int watcher_fd, int* ready_fds, int count) noexcept nogil

# For the engine's thread, before it fires timers.
cdef void take_back_neglected(Engine* engine) noexcept nogil
