# The moves that a request can make. types.pxd says what each state means.

from fastlock._core.engine.types cimport RETIRED, Request, RequestState

cdef int next_states[<int>RETIRED + 1]  # By RequestState: a bit for each that may follow it.


cdef inline void transition(Request* request, RequestState state) noexcept nogil:
    """The only way to change a request's state. The invariants report a move that is not legal."""
    request.engine.has_moved_illegally |= not next_states[<int>request.state] >> <int>state & 1
    request.state = state
