# The engine's data. Engine.mutex guards all of it, except where a comment names another owner.
#
# Whoever holds the mutex runs the engine's logic: its own thread, or a caller that submits work.
# Nobody takes the GIL, touches a Python object or waits for I/O while holding it.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t, uint8_t

from fastlock._core.base.platform cimport (
    MS, NEVER, Semaphore, atomic_add, clock_ns, pollable_set, pthread_mutex_lock, pthread_mutex_t,
    pthread_mutex_unlock, pthread_t,
)
from fastlock._core.base.list cimport ListNode
from fastlock._core.base.table cimport Entry, Table
from fastlock._core.base.buffer cimport Buffer
from fastlock._core.base.wheel cimport Timer, Wheel, timer_cancel, wheel_set
from fastlock._core.base.wakeup cimport Wakeup, WakeupList, wake_threads
from fastlock._core.engine.metrics cimport MAX_GROUPS, Meter

cpdef enum Verb:
    # What a request does. Within a batch, calls go out in this order, so a release precedes the
    # next acquire.
    EXECUTE  # A holder's own commands, which run only while its field is there.
    COMMIT  # The same, and then the release.
    COMMIT_TO_QUEUE  # Only a script: a COMMIT that uses the wait queue.
    RELEASE
    RELEASE_TO_QUEUE  # Only a script: a RELEASE that uses the wait queue.
    LINGER  # Release, but keep the name taken for a while.
    DETACH  # Leave the lock taken, under a ticket's field.
    RESTORE  # Give what a failed adoption may have won back to its ticket.
    LEAVE  # Release one level of several.
    REENTER
    ACQUIRE
    ACQUIRE_IN_QUEUE  # Only a script: an ACQUIRE that uses the wait queue.
    ADOPT  # Only a script: an ACQUIRE that takes over from a ticket uses it.
    NOTE  # Write what a hold is for, and since when. With no lease, remove that.
    RENEW  # The watchdog's renewal, or its check of a fixed lease.
    EXTEND  # A caller's.
    INSPECT
    READ  # One command that only reads, whoever holds the lock.
    COUNT_FREE  # Of a semaphore's permits.
    RESIZE  # Set how many it has.
    FORCE
    PAUSE  # From here on, verbs have no script and never reach a server.
    AWAIT_CLOSE

cpdef enum Operand:
    # What a script can be given for each operation.
    FIELD  # The hold's, in the lock's hash: its owner, and then its kind's suffix.
    LEASE_MS  # 0: leave the expiry alone.
    CHANNEL  # Where releases are published.
    TAG  # The lock's key as it stands in its helper keys.
    DEPTH  # The re-entry count.
    WILL_WAIT  # 1 unless this is the last attempt.
    WAITED_MS  # Since the request began.
    HELD_MS  # Since the grant was won.
    NOTE_TEXT  # The pid, the host and the label, between spaces.
    TICKET  # This and the next three are fields of GrantDetails.
    TICKET_END_MS
    PERMITS
    IDLE_TTL_MS
    TOKEN_TTL_MS  # This and the rest are fields of Request.
    ATTEMPT
    TAKES_WHOLE_OFFER
    CHOICE
    WRITER
    FINGERPRINT

cpdef enum ConnectionRole:
    RENEWING, COMMANDING, LISTENING  # In the order in which they are connected.
    SET_ASIDE  # Never dialled: a silent one, kept for replies that cannot be asked for again.

cpdef enum Outcome:
    PENDING, DONE, BUSY
    GONE  # Its hold is lost.
    NAME_IN_USE  # The key is not a lock.
    SPLIT_SLOTS  # The name's braces put its helper keys in another slot, or a READ's is migrating.
    UNAVAILABLE  # No result counted in time, as while grants are paused; or the server refused.
    UNSAFE  # The server may evict keys, or is not supported.
    CLOSED, CANCELLED, UNDEFINED_VERB
    UNKNOWN  # A caller's commands may have run.
    FOREIGN_KEY  # Their keys are not all in the lock's slot.
    MANY_SERVERS  # Their keys may be on another server, behind a proxy.

cdef enum:
    VERB_COUNT = <int>AWAIT_CLOSE + 1
    # One for each role, and a second SET_ASIDE: each lasts a timeout, and one can come each half.
    CONNECTIONS_PER_NODE = 5
    SLOT_COUNT = 16384
    MAX_NODES = 4096
    CLIENT_ID_BYTES = 36
    PROCESS_BYTES = 280
    PROBLEM_BYTES = 320

cdef enum Verdict:
    SUCCEEDED
    MISSING  # The field that it needs is not there.
    NOT_A_LOCK, REFUSED

cdef enum TimerKind:
    REQUEST_TIMER, GRANT_TIMER, SUBSCRIPTION_TIMER, CONNECTION_TIMER, WAIT_TIMER, LOAN_TIMER

cdef enum GrantState:
    WANTED, HELD
    COMMITTING  # It may have been released. It is HELD again if it turns out not to be.
    RELEASED, LOST

cdef enum GrantOrigin:
    DIRECT  # It knows of no wait queue.
    WAIT_QUEUE  # It has been in one, so it is released through it.
    STILL_QUEUED  # The same, and it won by the ordinary script, which has left its entry there.

# So that the metrics count a call once, however many acquires it waits through.
cdef enum WaitShare:
    WHOLE_WAIT
    PART_OF_WAIT  # It is a member's. The composite lock counts its own timeout.
    BESIDE_WAIT  # Another acquire of the call waits at the same time, and is the one that counts.

cdef enum RequestState:
    STAGED  # Built by a caller, and not yet submitted.
    PARKED  # Behind the contender for its name.
    ASLEEP  # Until a release message or its timer.
    UNSENT  # It goes out with its connection's next batch.
    IN_FLIGHT  # Also while it awaits a replica's acknowledgement.
    BACKING_OFF  # On no connection: its result is being settled, or it pauses before a retry.
    REPLICATING  # A release that has been answered, and that the replicas may still lack.
    RETIRED  # The engine is done with it.

cdef enum ReplyType:
    RESULTS, REPLICATION_INFO, ACKNOWLEDGEMENT, ANYTHING
    DELETION, LISTENER_COUNT  # Of a release without a script. Its last reply has a `count` of 1.

cdef enum Phase:
    RUNNING, DRAINING, STOPPED, JOINED

cdef struct HelperKey:
    char* prefix
    char* suffix
    bint is_unique  # See put_tagged.
    bint has_field  # The hold's field follows the suffix.

cdef struct Script:
    Verb verb
    char* source
    char* sha
    HelperKey* keys  # Those that follow the lock's own.
    int key_count
    Operand* operands
    int operand_count
    bint publishes
    char* action  # Sent last, which also names it in MONITOR and SLOWLOG. May be empty.

# A kind of lock. The engine knows it only by its flags and scripts.
cdef struct KindRecord:
    char* channel_prefix
    char* field_suffix
    void* definition  # The Python object that made it. The engine never touches this.
    bint has_contender  # Only the first local waiter asks the server.
    bint lists_waiters  # The server records a waiter, so one that gives up must send a release.
    bint has_channel_per_waiter  # Its owner then follows the lock's channel.
    bint is_shared  # Its holders do not exclude each other.
    bint has_permits  # It is a semaphore.
    bint releases_by_commands  # Its RELEASE only deletes the field and publishes 0.
    Script* scripts[2][VERB_COUNT]  # By whether it is fenced, and by Verb. NULL: not defined.

# What only a name that is contended, or in trouble, needs. locks/waiting explains the streaks.
cdef struct Contention:
    int64_t streak_began_ns  # 0 while this client has none.
    int64_t yield_until_ns  # Local waiters make no attempt until then.
    int64_t avoid_queue_until_ns  # The wait queue's scripts have failed.
    int64_t refused_ns  # When the latest attempt was sent that the server refused.
    int64_t shared_until_ns  # The latest key_until_ns of this client's shared grants.
    bint has_rivals  # Another client wanted it during the last streak.
    Subscription* offers  # NULL, or this client's own channel for the name.
    ListNode other_holders  # The held grants of kinds that have no contender.
    ListNode leftovers  # Requests whose field may be on the server though no caller holds it.

# A key that this client holds, wants or asks about. Its bytes follow the struct. There is a Name
# and a Grant for every held lock, so both are kept small.
cdef struct Name:
    Entry entry
    Grant* holder  # The valid local holder, for kinds that have a contender.
    Request* contender  # The first local waiter. The rest follow it through `in_name`.
    Contention* contention  # NULL until the name is contended.
    uint32_t references  # Grants, and the subscription to offers. 0 until it is in Engine.names.
    uint32_t waiters  # Its unanswered acquires that may wait, and pauses that stand for one.
    uint16_t slot
    uint8_t has_brace
    uint8_t is_tried  # Set as an acquire begins and cleared as any ends, so it is only a hint.

# What most grants do without.
cdef struct GrantDetails:
    Buffer label
    Buffer field  # Empty, unless the grant stands for a field that this engine did not make up.
    Buffer ticket  # The field of the ticket that it is adopted from, or detached to.
    int64_t ticket_end_ms  # When the former expires, by the server's clock; else 0.
    int64_t permits
    int64_t idle_ttl_ms  # 0: for ever.
    int64_t min_hold_ns  # A holder's release leaves the name taken until this long after the win.
    bint is_noted  # The server may have its note.

# One outermost hold, from its first attempt on: one field in the lock's hash. For a kind that has
# no contender, its ListNode in Contention.other_holders follows the struct.
cdef struct Grant:
    Timer timer  # The next check, or else the end of validity.
    Name* name
    KindRecord* kind
    GrantDetails* details  # May be NULL.
    uint64_t number
    int64_t acquired_ns
    int64_t lease_until_ns  # When the latest lease that counts ends.
    int64_t valid_until_ns  # The same, or earlier if a replica may lack that lease.
    int64_t key_until_ns  # When the latest lease that was sent ends. A release is tried as long.
    int64_t renew_until_ns  # 0 when only checked.
    void* levels  # Owned by the GIL: the first of its open Holds, borrowed.
    uint32_t references  # Requests, events and Holds, and one for being HELD.
    uint32_t depth
    uint8_t state  # A GrantState.
    uint8_t loss  # The Counter that says why it was lost.
    uint8_t is_fenced
    uint8_t group
    uint8_t is_claimed  # A caller has been handed it.
    uint8_t has_own_reader  # A write lock whose owner has taken the read lock under it.
    uint8_t checking  # A renewal is under way.
    uint8_t origin  # A GrantOrigin.

# A releaser has put a waiter's field in the lock. These are the numbers in its message.
cdef struct Offer:
    int64_t attempt  # The one that last joined the queue.
    int64_t elapsed_ms  # From that attempt to the offer, by the server's clock.
    int64_t lease_ms
    int64_t token  # 1 if it is not fenced; 0 if none could be made.

# A script's answer to one request, decoded by net/results.
cdef struct Result:
    Verdict verdict
    int64_t number  # What a success gives its caller: a token, a count or a time. Otherwise 0.
    int64_t left_ms  # REFUSED: until the holder's lease ends.
    int64_t stored_permits  # One more than a semaphore's limit, if that is not the lock's; or 0.
    bint will_be_told  # REFUSED: it will get an offer or a prompt, so it need not hear of releases.
    bint has_committed  # All of a commit's commands ran. `number` is 0 if its release then failed.
    bint is_passed_on  # A release has told a client in the wait queue.
    bint has_listeners  # A release was published to somebody.

# One request's place among the waiters of a channel.
cdef struct Listening:
    ListNode link
    Subscription* subscription  # NULL while it does not listen.

# Commands for a script to run: see fastlock/_kinds/lua/guarded.lua. All three buffers are RESP.
cdef struct Commands:
    Buffer keys
    Buffer arguments
    Buffer replies
    int key_count
    int argument_count
    bint has_foreign_key  # One is not in the lock's slot.

cdef struct Request:
    Timer timer
    ListNode in_engine  # Engine.requests; before that, its caller's staged list.
    ListNode in_connection
    ListNode in_name
    ListNode in_leftovers
    Engine* engine
    Grant* grant
    Wakeup* wakeup  # NULL once no caller waits for it; it is then freed as it retires.
    Verb verb
    RequestState state
    Outcome outcome
    WaitShare wait_share
    Result result
    char* problem  # Why it last failed, or NULL.

    int64_t lease_ms  # 0: leave the expiry alone.
    int64_t max_hold_ns
    int64_t token_ttl_ms  # 0: the fencing counter never expires.
    int64_t max_waiters  # Set to -1 if it has met that limit, and so is only a try.
    uint64_t choice  # Shared by acquires of which only one should win.
    uint64_t writer_number  # Of the owner's own exclusive grant, under which this one may enter.
    int64_t fingerprint  # Of the holder to break. With 0, FORCE only asks for it.
    Grant* replaced  # NULL, or with a reference the grant that this acquire moves the lock from.
    int64_t attempt  # How many have been sent.
    Listening releases  # The lock's channel, or for some kinds the waiter's.
    Listening offers  # The client's own channel for this name.
    Offer offer  # One that came before the reply to its attempt. Its lease_ms is 0 otherwise.
    int64_t offered_ns  # When that came.
    Commands* commands  # NULL, or its own.
    Node* redirected_to  # By ASK, for one attempt.

    int64_t started_ns
    int64_t deadline_ns  # The end of the caller's wait.
    int64_t give_up_ns  # The end of this attempt and its retries.
    int64_t sent_ns
    int64_t confirmed_until_ns  # Limits the validity that its result gives.
    uint64_t notifications_at_send
    int prompt_retries  # Since it last paused.

    bint is_readers  # Its caller is Engine.reader.
    bint is_hand_over  # A release, or the local waiter's attempt that follows it in one batch.
    bint counted  # In its grant's depth, for a re-entry; in its name's waiters, for an acquire.
    bint is_set_aside  # In flight on a SET_ASIDE connection, so later requests can overtake it.
    bint is_committing  # A commit that has made its grant COMMITTING.
    bint changes_data  # It has no end, so a confirmation of the master is not enough for it.
    bint waiting  # It has found the lock busy, so it rides out outages until its deadline.
    bint waited_long  # Its caller has been woken to look for a holder in its own process.
    bint is_renewed  # What it wins is renewed, for up to max_hold_ns.
    bint takes_whole_offer  # In its present attempt: see locks/offers.
    bint uses_wait_queue  # In its present attempt.
    bint queue_failed  # Its script for the wait queue has met an error.
    bint retry_pending  # The lock was freed here while its attempt was under way.
    bint uncertain  # It may have run without our learning the result.
    bint listed_on_server  # The server lists it as a waiter.
    bint alone  # Sent in a call of its own, to isolate a failure.
    bint with_source  # The server lacks its script.

# How net/ reaches locks/. There is one for each verb, and any function but `start` may be NULL.
cdef struct VerbHandlers:
    # It has been submitted.
    void (*start)(Engine*, Request*) noexcept nogil
    # It is first among the unsent, and about to be written. False if this has taken it away.
    bint (*prepare)(Engine*, Connection*, Request*) noexcept nogil
    # Its result counts.
    void (*settle)(Engine*, Request*) noexcept nogil
    # It has no result, and will be sent again.
    void (*on_retry)(Engine*, Request*) noexcept nogil
    void (*on_answer)(Engine*, Request*) noexcept nogil
    void (*on_retire)(Engine*, Request*) noexcept nogil
    # These two are for a request that is PARKED or ASLEEP.
    void (*on_timer)(Engine*, Request*) noexcept nogil
    void (*on_message)(Engine*, Request*) noexcept nogil
    # These two are for a request that listens for offers, in any state.
    void (*on_offer)(Engine*, Request*, Offer*) noexcept nogil
    void (*on_prompt)(Engine*, Request*, int64_t yield_ms) noexcept nogil
    bint gives_back  # It goes on after its caller has gone, for as long as its key could last.
    bint is_cancellable  # It ends when its caller stops waiting.
    bint runs_while_closing
    bint needs_replicas  # If it writes a lease.
    bint counts_as_grant  # It does not count, and is not sent, while grants are paused.
    bint runs_once  # If it changes data, it is not sent again once it may have run.
    bint is_background  # It uses the connection for renewals, so it never waits behind callers.

# A channel that local waiters listen to. Its bytes follow the struct.
cdef struct Subscription:
    Entry entry
    Timer timer  # Ends it a little after its last waiter leaves.
    ListNode in_engine
    ListNode waiters
    Connection* conn  # Where it was last subscribed, if that connection still stands.
    uint64_t notified_at  # Engine.notifications at its last message or confirmation.
    Name* name  # For a channel of offers, which keeps its name alive; else NULL.
    int64_t keep_until_ns  # With no waiters, it lasts until then.
    uint16_t slot
    bint confirmed  # The server has accepted it on `conn`.
    bint has_twin  # See net/pubsub.

# One reply that a connection is owed.
cdef struct PendingReply:
    ReplyType what
    int count  # The requests that it answers, or the replicas that were asked for.
    bint acknowledged  # A WAIT follows it.
    bint runs_once  # Its one request does.
    int64_t sent_ns

cdef struct Connection:
    Timer timer  # Drops the connection when replies stop.
    Timer wait_timer  # Has a WAIT sent again, for what is still `unacknowledged`.
    Timer loan_timer  # Set while a caller reads it: see net/loans.
    Node* node
    ConnectionRole role
    int fd  # -1 when down. Only the engine's thread closes it.
    void* tls  # NULL, or a Python object that owns `fd`.
    void* ssl  # NULL, or its OpenSSL object, through which I/O needs no GIL.
    bint can_wait  # In recv: see let_receive_wait.
    int64_t release_answer  # So far, of the release without a script that is being read; or -1.
    bint io_in_progress  # Someone is doing I/O, and owns `output` and `input` without the mutex.
    pthread_t io_thread  # Whose `exchange` that is.
    bint is_broken
    bint is_only_silent  # So its replies may yet come.
    const char* problem  # Why it is broken. Constant text.
    bint wanted
    bint ever_connected
    bint awaiting_replicas
    bint info_wanted
    bint wait_wanted
    bint release_check_wanted
    bint has_one_server  # Proven: otherwise a proxy may send a call to the shard of its first key.
    Buffer output
    Buffer input
    Buffer pending_replies  # PendingReply structs, oldest first.
    Buffer outbox  # Commands of a listening connection that are not yet in `output`.
    ListNode unsent
    ListNode in_flight
    ListNode unacknowledged
    ListNode releases  # Those that are REPLICATING, until every required replica has them.
    ListNode later_releases  # Of grants that a missing replica never had, so it is not awaited.
    int in_flight_count
    int64_t round_trip_ns
    int64_t timed_batch_ns  # When the releases were sent whose round trip was last recorded.
    int64_t heard_ns

# What a write to one master must wait for: see net/replication.
cdef struct ReplicaPolicy:
    int required  # Every server that could become the master.
    int present  # Those of them that acknowledge.
    int listed  # How many the master listed as online when this was decided.
    int64_t confirmed_until_ns  # 0 without a confirmation.
    bint confirms_grants  # False in the pause on a lone address, when only holds are kept.
    bint confirms_writes  # The fault is shown to be the missing replica's, not the master's.

cdef struct Node:
    Connection conns[CONNECTIONS_PER_NODE]
    Engine* engine
    char* address  # "host:port" in a Cluster. Node 0 has "": wherever the client was pointed.
    int index
    ReplicaPolicy replicas
    char replica_problem[PROBLEM_BYTES]  # What to tell a caller whose write did not count.
    int64_t complete_until_ns  # When a replica was found missing; NEVER while none is.
    bint confirmation_wanted  # Python has been told so since it last set the policy.
    bint connecting
    int64_t connecting_since_ns
    int64_t connecting_since_cpu_ns  # Of the whole process.
    bint refuses_wait
    bint refuses_info
    bint lacks_channels
    bint is_unsafe  # It may evict, so it takes no new locks and has no command connection.
    int64_t info_asked_ns
    char problem[PROBLEM_BYTES]

cdef struct Engine:
    # Constant once the thread runs.
    char client_id[CLIENT_ID_BYTES]
    char process[PROCESS_BYTES]  # How a note begins.
    int64_t lease_ms
    int64_t timeout_ns
    int64_t retry_ns
    int64_t silence_ns[<int>SET_ASIDE + 1]
    bint follows_replicas  # replicas="auto".
    bint broadcasts  # On a Cluster, releases are also published to every node.
    void* handle  # The Python object that frees it. The engine never touches this.
    void (*check)(Engine*) noexcept nogil  # NULL, except in tests: see invariants.
    VerbHandlers* verbs  # Indexed by Verb.
    int wakeup_fds[2]
    WakeupList reader_wakeups  # Wakes a lone thread that listens. wakeup_mutex guards it.
    pthread_t thread
    Semaphore events_semaphore

    pthread_mutex_t mutex
    int64_t now_ns  # Read afresh by engine_lock. The bare mutex is for work that needs no time.
    Phase phase
    int64_t drain_until_ns
    bint releases_holds  # As it closes. Otherwise their keys are left to expire.
    bint finishing  # Closing or exiting: releases are seen through to the replicas at once.
    bint exiting  # The interpreter is going: the GIL, and so TLS, is out of bounds.
    pthread_t exiting_thread  # Runs the exit handlers.

    bint sleeping
    int64_t wakers  # Atomic: threads that use wakeup_fds or reader_wakeups, which stay open.
    bint wakeup_needed  # The thread has something new to look at.
    int64_t alarm_ms  # The thread looks at the wheel no later than this.
    Connection* conn_with_work  # Was given work in this critical section.
    bint has_batches_due  # So were other command connections, or coalescing has ended.
    bint coalescing  # The caller now submitting knows that more callers are about to.
    int coalesced  # Commands held back for them.
    int64_t coalesce_until_ns
    int64_t ticking_until_ns  # The thread wakes every millisecond, to enforce that limit.
    bint owes_wake  # Must call wake_threads after unlocking.

    # The two parts of a grant's number: see next_grant_number.
    uint32_t number_salt
    int64_t salt_until_ns
    uint32_t grant_count

    ListNode requests
    ListNode events
    bint events_signalled
    Table names
    Table channels
    ListNode subscriptions
    uint64_t notifications
    int listeners  # How many Listening structs are in use.
    int64_t reader  # The caller that may borrow connections: see net/loans.
    int reader_calls  # Its requests that it has not let go of yet,
    int other_calls  # and those of all other callers.
    bint may_have_loans
    bint has_moved_illegally  # Some request has: see states.
    Buffer scratch
    int unlabelled_notes  # Grants that are noted only for their age.
    bint refresh_asked
    bint channels_refused

    bint clustered
    bint calls_by_slot
    int node_count
    Node* nodes[MAX_NODES]
    uint16_t node_of_slot[SLOT_COUNT]

    Meter meters[MAX_GROUPS]  # Group 0 also has the figures that belong to no lock.
    Wheel wheel


cdef inline void engine_lock(Engine* engine) noexcept nogil:
    pthread_mutex_lock(&engine.mutex)
    engine.now_ns = clock_ns()


cdef inline void engine_unlock(Engine* engine) noexcept nogil:
    """Unlock, then wake whoever this critical section made work for."""
    if engine.check != NULL:
        engine.check(engine)
    engine.wakeup_needed |= engine.conn_with_work != NULL or engine.has_batches_due
    engine.conn_with_work = NULL
    engine.has_batches_due = False
    cdef bint wake_engine = engine.wakeup_needed and engine.sleeping
    cdef bint wake_callers = engine.owes_wake
    if wake_engine:
        engine.sleeping = False
        atomic_add(&engine.wakers, 1)
    engine.owes_wake = False
    pthread_mutex_unlock(&engine.mutex)
    if wake_engine:
        pollable_set(engine.wakeup_fds)
        atomic_add(&engine.wakers, -1)
    if wake_callers:
        wake_threads(1)


cdef inline void set_timer(Engine* engine, Timer* timer, int64_t due_ns) noexcept nogil:
    if due_ns == NEVER:
        timer_cancel(timer)
        return
    wheel_set(&engine.wheel, timer, (due_ns + MS - 1) // MS)
    if timer.due_ms < engine.alarm_ms:
        engine.alarm_ms = timer.due_ms
        engine.wakeup_needed = True


cdef inline bint needs_gil(Connection* conn) noexcept nogil:
    return conn.tls != NULL and conn.ssl == NULL


cdef inline VerbHandlers* handlers_of(Request* request) noexcept nogil:
    return &request.engine.verbs[<int>request.verb]


cdef inline Meter* meter_of(Engine* engine, Grant* grant) noexcept nogil:
    return &engine.meters[grant.group]


cdef inline bint counts_as_waiter(Request* request) noexcept nogil:
    return request.waiting and request.wait_share != BESIDE_WAIT


cdef inline bint gives_back(Request* request) noexcept nogil:
    return handlers_of(request).gives_back


cdef inline bint runs_once(Request* request) noexcept nogil:
    return handlers_of(request).runs_once and request.changes_data


cdef inline Script* script_for(Grant* grant, Verb verb) noexcept nogil:
    return grant.kind.scripts[grant.is_fenced][<int>verb]


cdef inline bint has_given_field(Grant* grant) noexcept nogil:
    return grant.details != NULL and grant.details.field.size > 0


cdef inline bint is_adopting(Grant* grant) noexcept nogil:
    """It takes over from a ticket, and no caller has been handed it yet."""
    return grant.details != NULL and grant.details.ticket_end_ms > 0 and not grant.is_claimed


cdef inline bint has_label(Grant* grant) noexcept nogil:
    return grant.details != NULL and grant.details.label.size > 0


cdef inline Script* script_of(Request* request) noexcept nogil:
    """The one for its present attempt."""
    cdef Verb verb = request.verb
    if verb == COMMIT and not request.is_committing:
        verb = EXECUTE
    elif request.uses_wait_queue and verb == ACQUIRE:
        verb = ACQUIRE_IN_QUEUE
    elif request.uses_wait_queue:
        verb = COMMIT_TO_QUEUE if verb == COMMIT else RELEASE_TO_QUEUE
    elif verb == ACQUIRE and is_adopting(request.grant):
        verb = ADOPT
    return script_for(request.grant, verb)
