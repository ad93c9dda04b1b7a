# A call goes in three steps. A `stage_` function builds a request on its Caller. `submit_staged`
# hands over all that the Caller has staged, so that they travel in one batch. When the Caller's
# wake-up is signalled, `collect_answer` takes the answer. A caller that gives up submits first and
# then calls `withdraw_request`. It lets go of each of its requests in just one of those two ways.
#
# The `stage_` functions need no mutex. Whoever passes a grant keeps it alive meanwhile.

from libc.stdint cimport int64_t, uint64_t

from fastlock._core.base.list cimport ListNode
from fastlock._core.base.wakeup cimport Wakeup
from fastlock._core.engine.types cimport (
    Commands, Engine, Grant, KindRecord, Name, Outcome, Request, Result, Verb, WaitShare,
)

# One blocking call or awaited operation. Its own thread owns `staged`.
cdef struct Caller:
    Wakeup wakeup
    ListNode staged

cdef enum Sending:  # When a caller's commands go out.
    COALESCING  # With those of the callers that are sure to run next.
    AT_ONCE
    UNLESS_BUSY  # At once on an idle connection. Otherwise the engine's thread sends them.

cdef struct LockSpec:
    Name* name  # From name_new. Each request gets a copy.
    KindRecord* kind
    bint is_fenced
    int metric_group
    int64_t token_ttl_ms  # 0: for ever.
    int64_t permits  # This and the next are a semaphore's.
    int64_t idle_ttl_ms

# Bytes that are only borrowed for the call.
cdef struct Text:
    const char* data
    size_t size

cdef struct LeaseSpec:
    int64_t lease_ms  # 0: none was given, so the watchdog renews it for up to max_hold_ns.
    int64_t max_hold_ns
    int64_t min_hold_ns

cdef struct Answer:
    Outcome outcome
    Result result  # Its `stored_permits` is also set while the outcome is still PENDING.
    char* problem  # NULL, or text that the caller must deallocate.
    Grant* grant  # What an acquire or re-entry won, with a reference; NULL if it is lost already.
    int64_t renew_until_ns  # For that grant.
    bint waited_long  # Set while it is still PENDING.
    Commands* commands  # NULL, or the request's with their replies, which the caller must free.

# The first level of this client's holder of that lock, if the server has just shown it taken; or
# NULL. Call it with the GIL.
cdef void* recent_holder_levels(Engine* engine, LockSpec* lock) noexcept nogil

# Right after that, for a try that is answered with no request.
cdef void count_local_refusal(Engine* engine, LockSpec* lock, int64_t called_ns) noexcept nogil

# The whole wait for a lock, until `deadline_ns`.
#
# Of acquires with the same `choice`, a kind's script may let only one win. `writer` is NULL, or the
# owner's exclusive grant under which a shared one may enter.
cdef Request* stage_acquire(
    Engine* engine, Caller* caller, LockSpec* lock, LeaseSpec* lease, int64_t deadline_ns,
    uint64_t choice, Grant* writer,
) noexcept nogil

# For an acquire that is still staged.
cdef void set_label(Request* request, Text label) noexcept nogil

# The same. If that many acquires already wait for the name, this one does not.
cdef void set_max_waiters(Request* request, int64_t count) noexcept nogil

# The same. It is one of several waits that its caller's call is made of.
cdef void set_wait_share(Request* request, WaitShare share) noexcept nogil

# The same. It takes over from this ticket or ends GONE, and must not wait.
cdef void set_ticket(Request* request, Text field, int64_t end_ms) noexcept nogil

# The same, after `set_ticket` with that grant's own field: see locks/tickets. It takes the mutex.
cdef void set_replaced(Request* request, Grant* grant) noexcept nogil

# Add a level to a grant that is held.
cdef Request* stage_reentry(
    Engine* engine, Caller* caller, Grant* grant, LeaseSpec* lease
) noexcept nogil

# RELEASE one level. Or EXTEND, which with no lease only asks whether the grant is still held.
cdef Request* stage_on_grant(
    Engine* engine, Caller* caller, Verb verb, Grant* grant, int64_t lease_ms
) noexcept nogil

# The request takes `commands` over.
cdef Request* stage_commands(
    Engine* engine, Caller* caller, Grant* grant, Commands* commands, bint writes, bint commits
) noexcept nogil

# Move the lock to a ticket's field, for `lease_ms`. It takes the mutex.
cdef Request* stage_detach(
    Engine* engine, Caller* caller, Grant* grant, Text field, int64_t lease_ms
) noexcept nogil

# INSPECT, COUNT_FREE, RESIZE or FORCE. Or the RELEASE of somebody else's `field`, which is
# otherwise empty. Or a READ, for which the request takes `command` over.
cdef Request* stage_query(
    Engine* engine, Caller* caller, LockSpec* lock, Verb verb, int64_t fingerprint, Text field,
    Commands* command,
) noexcept nogil

# A PAUSE is answered at `until_ns`, and an AWAIT_CLOSE when engine_join has run. `awaited` is
# NULL, or the lock among whose waiters a PAUSE counts, for the metrics and for max_waiters.
cdef Request* stage_wait(
    Engine* engine, Caller* caller, Verb verb, int64_t until_ns, LockSpec* awaited
) noexcept nogil

# With `may_serve_alone`, and without the GIL, it may do the round trip on this thread, and the
# start of a wait. True if that has used up a signal of the Caller's wake-up, so that it must not
# sleep.
cdef bint submit_staged(ListNode* staged, bint may_serve_alone) noexcept nogil

# Submit the first requests, for as long as they are one engine's, and return that engine's handle.
# After COALESCING, somebody must call flush_coalesced. An event loop that gives itself as the
# `reader`, and not -1, does the I/O itself, and must call read_lent when its watcher is ready.
cdef void* submit_some(ListNode* staged, Sending sending, int64_t reader) noexcept nogil

cdef void flush_coalesced(Engine* engine, int64_t reader) noexcept nogil

# True if the loop still has a connection of this engine's.
cdef bint read_lent(Engine* engine, int64_t reader, int* ready_fds, int count) noexcept nogil

# Whether a caller of this client has that lock, or seems to be asking for it.
cdef bint is_taken_or_tried(Engine* engine, LockSpec* lock) noexcept nogil

# Only a hint, so read without the mutex.
cdef bint has_answer(Request* request) noexcept nogil

# True once it is answered; the request must then not be used again. A grant that it won is claimed
# here, and so renewed from now on.
cdef bint collect_answer(Request* request, Answer* answer) noexcept nogil

# Give up on a submitted request. What it wins is given back, and a release still goes out.
cdef void withdraw_request(Request* request) noexcept nogil

# Have what a submitted acquire wins renewed, though nobody may collect it for a while.
cdef void renew_uncollected(Request* request) noexcept nogil

# Signal, once each and oldest first, those that have waited for long_wait_ns_of.
cdef void wake_long_waiters(Engine* engine) noexcept nogil
