from fastlock._core.base.platform cimport MS, NEVER, after, clock_ns, pthread_mutex_lock
from fastlock._core.base.list cimport list_append, list_first, list_remove
from fastlock._core.base.buffer cimport put
from fastlock._core.base.wakeup cimport thread_wakeups, wakeup_signal
from fastlock._core.engine.metrics cimport LOCK_ACQUIRE_TIME_BUSY, record
from fastlock._core.engine.types cimport (
    ACQUIRE, COMMIT, DETACH, DONE, EXECUTE, PENDING, REENTER, RESIZE, Connection, engine_lock,
    engine_unlock,
)
from fastlock._core.engine.names cimport details_of, grant_new, name_copy, name_find
from fastlock._core.engine.net.request cimport drop_caller, end_coalescing, request_new, submit
from fastlock._core.engine.net.loans cimport LONE_THREAD, NO_READER, end_loans, open_call
from fastlock._core.engine.net.loop_caller cimport read_from_loop, send_from_loop
from fastlock._core.engine.net.lone_caller cimport (
    MAX_SERVED_ENGINES, listen_alone, read_replies, send_alone, serve_alone,
)
from fastlock._core.engine.locks.lease cimport claim_grant, give_back, verify_held
from fastlock._core.engine.locks.acquire cimport recent_holder
from fastlock._core.engine.locks.tickets cimport give_back_ticket
from fastlock._core.engine.door.lifecycle cimport long_wait_ns_of

cdef enum:
    MAX_LONG_WAITS_AT_ONCE = 256


cdef Request* stage(Engine* engine, Caller* caller, Verb verb, Grant* grant) noexcept nogil:
    cdef Request* request = request_new(engine, verb, grant, clock_ns())
    request.wakeup = &caller.wakeup
    list_append(&caller.staged, &request.in_engine, request)
    return request


cdef inline Grant* grant_for(LockSpec* lock) noexcept nogil:
    cdef Grant* grant = grant_new(
        name_copy(lock.name), lock.kind, lock.is_fenced, lock.metric_group
    )
    if lock.kind.has_permits:
        details_of(grant).permits = lock.permits
        grant.details.idle_ttl_ms = lock.idle_ttl_ms
    return grant


cdef inline void set_lease(Engine* engine, Request* request, LeaseSpec* lease) noexcept nogil:
    request.lease_ms = max(lease.lease_ms or engine.lease_ms, lease.min_hold_ns // MS)
    request.is_renewed = lease.lease_ms == 0
    request.max_hold_ns = lease.max_hold_ns


cdef void* recent_holder_levels(Engine* engine, LockSpec* lock) noexcept nogil:
    engine_lock(engine)
    cdef Grant* holder = recent_holder(engine, lock.name)
    cdef void* levels = NULL if holder == NULL else holder.levels
    engine_unlock(engine)
    return levels


cdef void count_local_refusal(Engine* engine, LockSpec* lock, int64_t called_ns) noexcept nogil:
    pthread_mutex_lock(&engine.mutex)
    record(&engine.meters[lock.metric_group], LOCK_ACQUIRE_TIME_BUSY, engine.now_ns - called_ns)
    engine_unlock(engine)


cdef bint is_taken_or_tried(Engine* engine, LockSpec* lock) noexcept nogil:
    pthread_mutex_lock(&engine.mutex)
    cdef Name* name = name_find(engine, lock.name)
    cdef bint found = name != NULL and (name.holder != NULL or name.is_tried)
    engine_unlock(engine)
    return found


cdef Request* stage_acquire(
    Engine* engine, Caller* caller, LockSpec* lock, LeaseSpec* lease, int64_t deadline_ns,
    uint64_t choice, Grant* writer,
) noexcept nogil:
    cdef Request* request = stage(engine, caller, ACQUIRE, grant_for(lock))
    request.deadline_ns = deadline_ns
    request.token_ttl_ms = lock.token_ttl_ms
    request.choice = choice
    request.max_waiters = NEVER
    set_lease(engine, request, lease)
    if lease.min_hold_ns:
        details_of(request.grant).min_hold_ns = lease.min_hold_ns
    if writer != NULL:
        request.writer_number = writer.number
        engine_lock(engine)
        writer.has_own_reader = True
        engine_unlock(engine)
    return request


cdef void set_label(Request* request, Text label) noexcept nogil:
    put(&details_of(request.grant).label, label.data, label.size)


cdef void set_max_waiters(Request* request, int64_t count) noexcept nogil:
    request.max_waiters = count


cdef void set_wait_share(Request* request, WaitShare share) noexcept nogil:
    request.wait_share = share


cdef void set_ticket(Request* request, Text field, int64_t end_ms) noexcept nogil:
    put(&details_of(request.grant).ticket, field.data, field.size)
    request.grant.details.ticket_end_ms = end_ms


cdef void set_replaced(Request* request, Grant* grant) noexcept nogil:
    engine_lock(request.engine)
    grant.references += 1
    request.replaced = grant
    engine_unlock(request.engine)


cdef Request* stage_reentry(
    Engine* engine, Caller* caller, Grant* grant, LeaseSpec* lease
) noexcept nogil:
    cdef Request* request = stage(engine, caller, REENTER, grant)
    set_lease(engine, request, lease)
    return request


cdef Request* stage_on_grant(
    Engine* engine, Caller* caller, Verb verb, Grant* grant, int64_t lease_ms
) noexcept nogil:
    cdef Request* request = stage(engine, caller, verb, grant)
    request.lease_ms = lease_ms
    return request


cdef Request* stage_commands(
    Engine* engine, Caller* caller, Grant* grant, Commands* commands, bint writes, bint commits
) noexcept nogil:
    cdef Request* request = stage(engine, caller, COMMIT if commits else EXECUTE, grant)
    request.commands = commands
    request.changes_data = writes
    return request


cdef Request* stage_detach(
    Engine* engine, Caller* caller, Grant* grant, Text field, int64_t lease_ms
) noexcept nogil:
    cdef Request* request = stage_on_grant(engine, caller, DETACH, grant, lease_ms)
    engine_lock(engine)
    details_of(grant).ticket.size = 0
    grant.details.ticket_end_ms = 0
    put(&grant.details.ticket, field.data, field.size)
    engine_unlock(engine)
    return request


cdef Request* stage_query(
    Engine* engine, Caller* caller, LockSpec* lock, Verb verb, int64_t fingerprint, Text field,
    Commands* command,
) noexcept nogil:
    cdef Request* request = stage(engine, caller, verb, grant_for(lock))
    request.fingerprint = fingerprint
    request.commands = command
    request.changes_data = verb == RESIZE
    if field.size:
        put(&details_of(request.grant).field, field.data, field.size)
    return request


cdef Request* stage_wait(
    Engine* engine, Caller* caller, Verb verb, int64_t until_ns, LockSpec* awaited
) noexcept nogil:
    cdef Grant* grant = NULL if awaited == NULL else grant_for(awaited)
    cdef Request* request = stage(engine, caller, verb, grant)
    request.deadline_ns = until_ns
    return request


cdef Engine* lock_and_submit(ListNode* staged, int64_t reader, bint coalesces) noexcept nogil:
    """The first requests, for as long as they are one engine's. Returns with its mutex."""
    cdef Request* request = <Request*>list_first(staged)
    cdef Engine* engine = request.engine
    engine_lock(engine)
    engine.coalescing = coalesces
    while request != NULL and request.engine == engine:
        list_remove(&request.in_engine)
        if request.grant != NULL:  # Otherwise it needs no connection.
            open_call(engine, request, reader)
        submit(engine, request)
        request = <Request*>list_first(staged)
    engine.coalescing = False
    return engine


cdef bint submit_staged(ListNode* staged, bint may_serve_alone) noexcept nogil:
    cdef Request* first = <Request*>list_first(staged)
    cdef Engine* engine
    cdef Connection* sent_on[MAX_SERVED_ENGINES]
    cdef int engine_count = 0, sent_count = 0
    cdef bint is_only_one = staged.next == staged.previous, is_woken = False
    while list_first(staged) != NULL:
        engine = lock_and_submit(staged, LONE_THREAD if may_serve_alone else NO_READER, False)
        engine_count += 1
        if may_serve_alone and engine_count == 1 and list_first(staged) == NULL:
            serve_alone(engine)
            is_woken = is_only_one and listen_alone(engine, first)
        elif may_serve_alone and sent_count < MAX_SERVED_ENGINES:
            sent_on[sent_count] = send_alone(engine)
            sent_count += sent_on[sent_count] != NULL
        if engine.reader == LONE_THREAD and not (is_only_one and first.outcome != PENDING):
            end_loans(engine)  # The thread may go to sleep, and so read no further.
        engine_unlock(engine)
    read_replies(sent_on, sent_count)
    return is_woken


cdef void* submit_some(ListNode* staged, Sending sending, int64_t reader) noexcept nogil:
    cdef Engine* engine = lock_and_submit(staged, reader, sending == COALESCING)
    if reader >= 0:
        send_from_loop(engine, reader, sending != UNLESS_BUSY)
    engine_unlock(engine)
    return engine.handle


cdef void flush_coalesced(Engine* engine, int64_t reader) noexcept nogil:
    engine_lock(engine)
    end_coalescing(engine)
    if reader >= 0:
        send_from_loop(engine, reader, True)
    engine_unlock(engine)


cdef bint read_lent(Engine* engine, int64_t reader, int* ready_fds, int count) noexcept nogil:
    engine_lock(engine)
    cdef bint is_any_lent = read_from_loop(engine, reader, ready_fds, count)
    engine_unlock(engine)
    return is_any_lent


cdef inline int64_t renewal_end_ns(Engine* engine, Request* request) noexcept nogil:
    return after(engine.now_ns, request.max_hold_ns) if request.is_renewed else 0


cdef inline bint takes_a_level(Request* request) noexcept nogil:
    return request.verb == ACQUIRE or request.verb == REENTER


cdef bint has_answer(Request* request) noexcept nogil:
    return request.outcome != PENDING


cdef bint collect_answer(Request* request, Answer* answer) noexcept nogil:
    cdef Engine* engine = request.engine
    pthread_mutex_lock(&engine.mutex)
    answer[0] = Answer(request.outcome, request.result, NULL, NULL, 0, request.waited_long, NULL)
    if answer.outcome == DONE and takes_a_level(request):
        engine.now_ns = clock_ns()
        if verify_held(engine, request.grant):
            answer.grant = request.grant
            answer.renew_until_ns = renewal_end_ns(engine, request)
            claim_grant(engine, request.grant, answer.renew_until_ns)
        else:
            give_back(engine, request.grant, 0)
    if answer.outcome != PENDING:
        answer.problem, request.problem = request.problem, NULL
        if answer.outcome == DONE:
            answer.commands, request.commands = request.commands, NULL
        drop_caller(engine, request)
    engine_unlock(engine)
    return answer.outcome != PENDING


cdef void withdraw_request(Request* request) noexcept nogil:
    cdef Engine* engine = request.engine
    engine_lock(engine)
    if request.outcome == DONE and takes_a_level(request):
        give_back(engine, request.grant, 0)
    elif request.outcome == DONE and request.verb == DETACH:
        give_back_ticket(engine, request)
    drop_caller(engine, request)
    engine_unlock(engine)


cdef void renew_uncollected(Request* request) noexcept nogil:
    cdef Engine* engine = request.engine
    engine_lock(engine)
    if request.verb == ACQUIRE:
        request.grant.renew_until_ns = renewal_end_ns(engine, request)
    engine_unlock(engine)


cdef void wake_long_waiters(Engine* engine) noexcept nogil:
    engine_lock(engine)
    cdef ListNode* link = engine.requests.next
    cdef Request* request
    cdef int woken = 0
    while link.item != NULL and woken < MAX_LONG_WAITS_AT_ONCE:
        request = <Request*>link.item
        link = link.next
        if (request.waiting and request.outcome == PENDING and not request.waited_long
                and engine.now_ns - request.started_ns >= long_wait_ns_of(engine)):
            request.waited_long = True
            engine.owes_wake |= wakeup_signal(request.wakeup) == &thread_wakeups
            woken += 1
    engine_unlock(engine)
