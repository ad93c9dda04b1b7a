# A hold's note says what it is for, and since when. It is a key of its own, since Redisson's hash
# has no room for it. Nobody waits for a note to be written, and no failure to write one matters.
#
# A labelled hold is noted with each attempt, and any other once it is old. A note is written again
# at each check, and removed with the release.

from libc.stdint cimport int64_t

from fastlock._core.engine.types cimport Engine, Grant, Request

cdef void start_note(Engine* engine, Request* request) noexcept nogil

# It lasts for `lease_ms` at least.
cdef void write_note(Engine* engine, Grant* grant, int64_t lease_ms) noexcept nogil

# At a check of a held grant.
cdef void review_note(Engine* engine, Grant* grant) noexcept nogil

# If it has one.
cdef void remove_note(Engine* engine, Grant* grant) noexcept nogil

# That of the ticket which this grant has adopted, or was to be detached to.
cdef void remove_ticket_note(Engine* engine, Grant* grant) noexcept nogil
