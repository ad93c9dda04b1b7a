# Releasing, and handing the lock straight over to the next local waiter.

from fastlock._core.engine.types cimport Engine, Request

# Its grant ends here, before anything is sent. With more levels open it becomes a LEAVE.
cdef void start_release(Engine* engine, Request* request) noexcept nogil

# With a local waiter asleep, and the turn not over, it goes IN_HAND_OVER inside that waiter's
# acquire, or else just ahead of it. Otherwise it is queued.
cdef void send_release(Engine* engine, Request* request) noexcept nogil

# The server has answered a release: see to this client's turn, and to its next waiter.
cdef void review_turn(Engine* engine, Request* release) noexcept nogil

# Settle the release. If False, its field was gone, and the successor tries for itself.
cdef bint settle_hand_over(Engine* engine, Request* successor) noexcept nogil

# The answer is ANSWER_PASSED_ON, or one more than the listeners that the server told, or 0 for a
# missing field. That is a loss only if this was the first send, within the grant's validity.
cdef void settle_release(Engine* engine, Request* request) noexcept nogil

# Until it gets through, its field is a leftover.
cdef void retry_release(Engine* engine, Request* request) noexcept nogil
