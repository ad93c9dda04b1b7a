# Local waiters, and when they ask the server.
#
# For some kinds, only the first waiter for a name, its contender, makes attempts. The lock then
# goes from one local caller to the next for a while, in this client's streak. The release that
# ends the streak passes it to the wait queue. If there is none to take it, local waiters yield for
# long enough that a waiter elsewhere, visible or not, can get in.

from libc.stdint cimport int64_t

from fastlock._core.engine.types cimport Contention, Engine, Grant, Name, Request

cdef int64_t STREAK_MEMORY_NS  # How long a name with rivals is remembered unused.

# Behind the name's other local waiters. The first is its contender.
cdef void join_waiters(Name* name, Request* request) noexcept nogil

cdef void leave_waiters(Name* name, Request* request) noexcept nogil

# It has found the lock busy. From now on it rides out outages until its deadline.
cdef void begin_waiting(Engine* engine, Request* request) noexcept nogil

# It has been answered, whether or not it had begun to wait.
cdef void end_waiting(Engine* engine, Request* request) noexcept nogil

# Until the lock is known to be busy, a parked request times out like an attempt.
cdef void park(Engine* engine, Request* request) noexcept nogil

# The lock is known to be busy, so every parked request now waits until its own deadline.
#
# Those not yet marked are the newest, so the walk starts at the back.
cdef void mark_parked_as_waiting(Engine* engine, Name* name) noexcept nogil

# Ask the server, or stay ASLEEP until this client has finished yielding to rivals.
cdef void attempt(Engine* engine, Request* request) noexcept nogil

# Ask the server now.
cdef void send_attempt(Engine* engine, Request* request) noexcept nogil

# The lock may have become free.
cdef void retry_contender(Engine* engine, Name* name) noexcept nogil

# Ask again: now if it is asleep, and otherwise after a refusal that is on its way.
cdef void ask_again(Engine* engine, Request* request) noexcept nogil

# Another client wants this name.
cdef Contention* record_rival(Name* name) noexcept nogil

# Begin this client's streak, or go on with it. False if it has kept others out for long enough.
cdef bint continue_streak(Engine* engine, Name* name) noexcept nogil

# Local waiters for this request's name make no attempt for a round trip and this long.
cdef void yield_for(Engine* engine, Request* request, int64_t span_ns) noexcept nogil

# The same, for as long as a rival needs to hear of a release that is yet to be sent.
cdef void yield_to_rivals(Engine* engine, Request* request) noexcept nogil

# Until this request ends, its field may be on the server though no caller holds it.
cdef void record_leftover(Request* request) noexcept nogil

# A leftover that began before this grant, or NULL. Later ones do not count, so that a stream of
# them cannot keep a caller from its answer.
cdef Request* earlier_leftover(Grant* grant) noexcept nogil
