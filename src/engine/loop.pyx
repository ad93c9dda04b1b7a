from libc.stdint cimport int64_t
from posix.unistd cimport usleep

from fastlock._core.base.platform cimport (
    MS, NEVER, POLLIN, POLLOUT, POLLRDHUP, SECOND, poll, pollable_clear, pollfd, pthread_self,
)
from fastlock._core.base.list cimport ListNode, list_append, list_first, list_move, list_remove
from fastlock._core.base.buffer cimport Buffer, buffer_free, put
from fastlock._core.base.wheel cimport Timer, timer_cancel, wheel_next_ms, wheel_pop
from fastlock._core.engine.types cimport (
    ACQUIRE, ASLEEP, AWAIT_CLOSE, BACKING_OFF, CLOSED, COMMANDING, CONNECTIONS_PER_NODE, DETACH,
    DONE, DRAINING, GRANT_TIMER, JOINED, LOAN_TIMER, PARKED, PENDING, REPLICATING, REQUEST_TIMER,
    RUNNING, STOPPED, SUBSCRIPTION_TIMER, WAIT_TIMER, Connection, Grant, Request, Subscription,
    engine_lock, engine_unlock, gives_back, handlers_of,
)
from fastlock._core.engine.events cimport ENGINE_STOPPED, emit
from fastlock._core.engine.net.routing cimport ask_for_connections, check_grants_now
from fastlock._core.engine.net.request cimport conclude, end_coalescing, resend, time_out
from fastlock._core.engine.net.pubsub cimport end_subscription, subscription_timer_fired
from fastlock._core.engine.net.replication cimport check_release, has_replica_check, wait_timer_due
from fastlock._core.engine.net.batch cimport has_batch
from fastlock._core.engine.net.connection cimport (
    RECEIVE, SEND, connection_drop, exchange, fill_output, handle_silence, is_finished, is_usable,
    may_drop,
)
from fastlock._core.engine.net.loans cimport end_loans, is_lent
from fastlock._core.engine.locks.lease cimport grant_timer_fired

cdef enum:
    MAX_TIMERS_AT_ONCE = 512  # Callers get the mutex between such runs.

cdef int64_t LONGEST_DRAIN_NS = SECOND

cdef extern from * nogil:
    """static __thread int thread_role;"""
    int thread_role


cdef void request_timer_fired(Engine* engine, Request* request) noexcept nogil:
    if request.state == PARKED or request.state == ASLEEP:
        handlers_of(request).on_timer(engine, request)
    elif request.state == BACKING_OFF:
        resend(engine, request)
    elif request.state == REPLICATING:
        check_release(engine, request)
    else:
        time_out(engine, request)


cdef void read_neglected(Engine* engine, Connection* conn) noexcept nogil:
    """At once, so that no later timer fires for the lack of a reply that has come."""
    if is_usable(engine, conn):
        exchange(engine, conn, RECEIVE)


cdef void fire_timers(Engine* engine, int limit) noexcept nogil:
    cdef Timer* timer
    for _ in range(limit):
        timer = wheel_pop(&engine.wheel, engine.now_ns // MS)
        if timer == NULL:
            return
        if timer.kind == GRANT_TIMER:
            grant_timer_fired(engine, <Grant*>timer)
        elif timer.kind == REQUEST_TIMER:
            request_timer_fired(engine, <Request*>timer)
        elif timer.kind == SUBSCRIPTION_TIMER:
            subscription_timer_fired(engine, timer)
        elif timer.kind == WAIT_TIMER:
            wait_timer_due(engine, timer)
        elif timer.kind == LOAN_TIMER:
            read_neglected(engine, <Connection*>(timer - 2))
        else:
            handle_silence(engine, <Connection*>timer)


cdef void watch(Watched* watched, int fd, short events, Connection* conn) noexcept nogil:
    cdef pollfd entry = pollfd(fd, events, 0)
    put(&watched.fds, <char*>&entry, sizeof(pollfd))
    put(&watched.conns, <char*>&conn, sizeof(Connection*))


cdef void serve_connection(Engine* engine, Connection* conn, Watched* watched) noexcept nogil:
    if is_finished(conn) and may_drop(conn):
        connection_drop(engine, conn)
    if is_usable(engine, conn):
        fill_output(engine, conn)
        if conn.output.size:
            timer_cancel(&conn.loan_timer)
            exchange(engine, conn, SEND)
    cdef bint reads = not is_lent(conn) and (conn.pending_replies.size or conn.role != COMMANDING)
    if is_usable(engine, conn):
        engine.wakeup_needed |= has_batch(engine, conn) or has_replica_check(engine, conn)
        # An idle command connection is watched only for a hang-up: a lone caller's reply must not
        # wake this thread.
        watch(watched, conn.fd, POLLRDHUP | (POLLOUT if conn.output.size else 0)
              | (POLLIN if reads else 0), conn)
    elif conn.io_in_progress and not conn.is_broken:
        watch(watched, conn.fd, POLLRDHUP, conn)


cdef int sleep_time_ms(Engine* engine) noexcept nogil:
    cdef int64_t now_ms = engine.now_ns // MS
    # An alarm is kept even if its timer was cancelled. Otherwise every lone call would have to
    # wake this thread to tell it of a timeout.
    if engine.alarm_ms <= now_ms:
        engine.alarm_ms = wheel_next_ms(&engine.wheel)
    if (engine.wakeup_needed or engine.conn_with_work != NULL or engine.has_batches_due
            or engine.wheel.sweeping != NULL):
        return 0
    if engine.phase == DRAINING or engine.now_ns < engine.ticking_until_ns:
        return 1
    # poll does not count suspend, after which holders must soon be told.
    return -1 if engine.alarm_ms == NEVER else min(1000, max(0, engine.alarm_ms - now_ms))


cdef int begin_step(Engine* engine, Watched* watched) noexcept nogil:
    cdef int index = 0, role
    fire_timers(engine, MAX_TIMERS_AT_ONCE)
    if engine.now_ns >= engine.coalesce_until_ns:
        end_coalescing(engine)
    engine.wakeup_needed = engine.has_batches_due = False
    engine.conn_with_work = NULL
    watched.fds.size = watched.conns.size = 0
    watch(watched, engine.wakeup_fds[0], POLLIN, NULL)
    while index < engine.node_count:
        for role in range(CONNECTIONS_PER_NODE):
            serve_connection(engine, &engine.nodes[index].conns[role], watched)
        ask_for_connections(engine, engine.nodes[index])
        index += 1
    cdef int timeout_ms = sleep_time_ms(engine)
    engine.sleeping = timeout_ms != 0
    return timeout_ms


cdef void end_step(Engine* engine, Watched* watched, int timeout_ms) noexcept nogil:
    cdef pollfd* fds = <pollfd*>watched.fds.data
    cdef int index, count = watched.fds.size // sizeof(pollfd)
    engine_unlock(engine)
    poll(fds, count, timeout_ms)
    if fds[0].revents:
        pollable_clear(engine.wakeup_fds)
    engine_lock(engine)
    engine.sleeping = False

    cdef Connection* conn
    for index in range(1, count):
        conn = (<Connection**>watched.conns.data)[index]
        if fds[index].revents & ~POLLOUT and is_usable(engine, conn):
            exchange(engine, conn, RECEIVE)


cdef bint has_work_to_finish(Engine* engine) noexcept nogil:
    """Whether anything is still being given back, or may have to be."""
    cdef ListNode* link = engine.requests.next
    cdef Request* request
    while link.item != NULL:
        request = <Request*>link.item
        if gives_back(request) or (
            request.outcome != PENDING and request.verb in (ACQUIRE, DETACH)
        ):
            return True
        link = link.next
    return False


cdef void conclude_all(Engine* engine, bint releases_too) noexcept nogil:
    cdef ListNode pending
    cdef Request* request
    list_move(&engine.requests, &pending)
    while list_first(&pending) != NULL:
        request = <Request*>list_first(&pending)
        list_remove(&request.in_engine)
        list_append(&engine.requests, &request.in_engine, request)
        if request.verb == AWAIT_CLOSE:
            if engine.phase == JOINED:
                conclude(engine, request, DONE)
        elif releases_too or not handlers_of(request).runs_while_closing:
            conclude(engine, request, CLOSED)


cdef void begin_closing(Engine* engine, bint releases_holds) noexcept nogil:
    if engine.phase == RUNNING:
        engine.phase = DRAINING
        engine.finishing = True
        engine.releases_holds = releases_holds
        engine.drain_until_ns = engine.now_ns + min(
            engine.timeout_ns, NEVER if releases_holds else LONGEST_DRAIN_NS
        )
        end_loans(engine)  # Otherwise one could end below, on a caller's thread.
        conclude_all(engine, False)
        check_grants_now(engine, NULL)
        while engine.wheel.sweeping != NULL:
            fire_timers(engine, MAX_TIMERS_AT_ONCE)


cdef bint has_steps_left(Engine* engine) noexcept nogil:
    return engine.phase == RUNNING or (
        engine.now_ns < engine.drain_until_ns and has_work_to_finish(engine)
    )


cdef void stop(Engine* engine, Watched* watched) noexcept nogil:
    cdef int index, role
    cdef Connection* conn
    engine.phase = STOPPED
    for index in range(engine.node_count):
        for role in range(CONNECTIONS_PER_NODE):
            conn = &engine.nodes[index].conns[role]
            while not may_drop(conn):
                sleep_unlocked(engine)
            if conn.fd >= 0:
                conn.problem = "the client was closed"
                connection_drop(engine, conn)
    conclude_all(engine, True)
    while list_first(&engine.subscriptions) != NULL:
        end_subscription(engine, <Subscription*>list_first(&engine.subscriptions))
    emit(engine, ENGINE_STOPPED, NULL)
    buffer_free(&watched.fds)
    buffer_free(&watched.conns)


cdef void sleep_unlocked(Engine* engine) noexcept nogil:
    engine_unlock(engine)
    usleep(1000)
    engine_lock(engine)


cdef void* run_engine(void* argument) noexcept nogil:
    set_thread_role(RUNNING_ENGINE)
    cdef Engine* engine = <Engine*>argument
    cdef Watched watched = Watched(Buffer(NULL, 0, 0), Buffer(NULL, 0, 0))
    engine_lock(engine)
    while has_steps_left(engine):
        end_step(engine, &watched, begin_step(engine, &watched))
    stop(engine, &watched)
    engine_unlock(engine)
    return NULL


cdef void prepare_for_exit(Engine* engine) noexcept nogil:
    cdef int64_t until_ns = engine.now_ns + min(engine.timeout_ns, LONGEST_DRAIN_NS)
    cdef int index, role
    cdef Connection* conn
    engine.finishing = engine.wakeup_needed = True
    while engine.now_ns < until_ns and has_work_to_finish(engine):
        sleep_unlocked(engine)
    engine.exiting_thread = pthread_self()
    engine.exiting = engine.wakeup_needed = True
    for index in range(engine.node_count):
        for role in range(CONNECTIONS_PER_NODE):
            conn = &engine.nodes[index].conns[role]
            while conn.io_in_progress and conn.tls != NULL:
                sleep_unlocked(engine)


cdef ThreadRole current_thread_role() noexcept nogil:
    return <ThreadRole>thread_role


cdef void set_thread_role(ThreadRole role) noexcept nogil:
    global thread_role
    thread_role = role
