# The engine's thread: fire timers, send what is queued, sleep in poll, read what has come.

from libc.stdint cimport int64_t
from posix.unistd cimport usleep

cdef enum:
    MAX_TIMERS_AT_ONCE = 512  # Callers get the mutex between such runs.

cdef int64_t LONGEST_DRAIN_NS = SECOND

cdef struct Watched:
    Buffer fds  # pollfd structs; the first is the wakeup.
    Buffer links  # The Link* of each.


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
        else:
            doom(engine, <Link*>timer, "the server stopped answering")


cdef void watch(Watched* watched, int fd, short events, Link* link) noexcept nogil:
    cdef pollfd entry = pollfd(fd, events, 0)
    put(&watched.fds, <char*>&entry, sizeof(pollfd))
    put(&watched.links, <char*>&link, sizeof(Link*))


cdef void serve_link(Engine* engine, Link* link, Watched* watched) noexcept nogil:
    if link.doomed and not link.borrowed:
        link_drop(engine, link)
    if is_usable(engine, link):
        fill_output(engine, link)
        if link.output.size:
            exchange(engine, link, SEND)
    if is_usable(engine, link):
        engine.nudged |= has_round(engine, link) or has_replica_check(engine, link)
        # An idle command link is watched only for a hang-up: a lone caller's reply must not
        # wake this thread.
        watch(watched, link.fd, POLLRDHUP | (POLLOUT if link.output.size else 0)
              | (POLLIN if link.expectations.size or link.role != COMMANDING else 0), link)
    elif link.borrowed and not link.doomed:
        watch(watched, link.fd, POLLRDHUP, link)


cdef int sleep_time_ms(Engine* engine) noexcept nogil:
    cdef int64_t now_ms = engine.now_ns // MS
    # An alarm is kept even if its timer was cancelled. Otherwise every lone call would have to
    # wake this thread to tell it of a timeout.
    if engine.alarm_ms <= now_ms:
        engine.alarm_ms = wheel_next_ms(&engine.wheel)
    if engine.nudged or engine.fresh_link != NULL or engine.wheel.sweeping != NULL:
        return 0
    if engine.phase == DRAINING or engine.now_ns < engine.ticking_until_ns:
        return 1
    # poll does not count suspend, after which holders must soon be told.
    return -1 if engine.alarm_ms == NEVER else min(1000, max(0, engine.alarm_ms - now_ms))


cdef void run_once(Engine* engine, Watched* watched) noexcept nogil:
    cdef int index = 0, role
    fire_timers(engine, MAX_TIMERS_AT_ONCE)
    if engine.now_ns >= engine.gather_until_ns:
        end_gathering(engine)
    engine.nudged = False
    engine.fresh_link = NULL
    watched.fds.size = watched.links.size = 0
    watch(watched, engine.wakeup[0], POLLIN, NULL)
    while index < engine.node_count:
        for role in range(ROLE_COUNT):
            serve_link(engine, &engine.nodes[index].links[role], watched)
        ask_for_connections(engine, engine.nodes[index])
        index += 1

    cdef pollfd* fds = <pollfd*>watched.fds.data
    cdef int count = watched.fds.size // sizeof(pollfd)
    cdef int timeout_ms = sleep_time_ms(engine)
    engine.sleeping = timeout_ms != 0
    engine_unlock(engine)
    poll(fds, count, timeout_ms)
    if fds[0].revents:
        wakeup_clear(engine.wakeup)
    engine_lock(engine)
    engine.sleeping = False

    cdef Link* link
    for index in range(1, count):
        link = (<Link**>watched.links.data)[index]
        if fds[index].revents & ~POLLOUT and is_usable(engine, link):
            exchange(engine, link, RECEIVE)


cdef bint has_work_to_finish(Engine* engine) noexcept nogil:
    """Whether anything is still being given back, or may have to be."""
    cdef Hook* hook = engine.requests.next
    cdef Request* request
    while hook.item != NULL:
        request = <Request*>hook.item
        if gives_back(request) or (request.verb == ACQUIRE and request.outcome != PENDING):
            return True
        hook = hook.next
    return False


cdef void conclude_all(Engine* engine, bint releases_too) noexcept nogil:
    """End requests with CLOSED. Whatever that submits goes to the end of the list."""
    cdef Hook pending
    cdef Request* request
    list_move(&engine.requests, &pending)
    while list_first(&pending) != NULL:
        request = <Request*>list_first(&pending)
        unhook(&request.in_engine)
        list_append(&engine.requests, &request.in_engine, request)
        if request.verb == AWAIT_CLOSE:
            if engine.phase == JOINED:
                conclude(engine, request, DONE)
        elif releases_too or not gives_back(request):
            conclude(engine, request, CLOSED)


cdef void begin_closing(Engine* engine) noexcept nogil:
    if engine.phase == RUNNING:
        engine.phase = DRAINING
        engine.finishing = True
        engine.drain_until_ns = engine.now_ns + min(engine.timeout_ns, LONGEST_DRAIN_NS)
        conclude_all(engine, False)
        check_grants_now(engine, NULL)
        while engine.wheel.sweeping != NULL:
            fire_timers(engine, MAX_TIMERS_AT_ONCE)


cdef void stop(Engine* engine) noexcept nogil:
    cdef int index, role
    cdef Link* link
    engine.phase = STOPPED
    for index in range(engine.node_count):
        for role in range(ROLE_COUNT):
            link = &engine.nodes[index].links[role]
            while link.borrowed:
                rest_unlocked(engine)
            if link.fd >= 0:
                link_drop(engine, link)
    conclude_all(engine, True)
    while list_first(&engine.subscriptions) != NULL:
        end_subscription(engine, <Subscription*>list_first(&engine.subscriptions))
    emit(engine, ENGINE_STOPPED, NULL)


cdef void rest_unlocked(Engine* engine) noexcept nogil:
    engine_unlock(engine)
    usleep(1000)
    engine_lock(engine)


cdef void* run_engine(void* argument) noexcept nogil:
    global thread_duty
    thread_duty = RUNNING_ENGINE
    cdef Engine* engine = <Engine*>argument
    cdef Watched watched = Watched(Buffer(NULL, 0, 0), Buffer(NULL, 0, 0))
    engine_lock(engine)
    while engine.phase == RUNNING or (
        engine.now_ns < engine.drain_until_ns and has_work_to_finish(engine)
    ):
        run_once(engine, &watched)
    stop(engine)
    engine_unlock(engine)
    buffer_free(&watched.fds)
    buffer_free(&watched.links)
    return NULL


cdef void prepare_for_exit(Engine* engine) noexcept nogil:
    """Finish giving back, then make sure that the thread never wants the GIL again.

    The engine is not closed: waiters in daemon threads would wake to print tracebacks into a
    dying interpreter, and later exit handlers may still want their locks.
    """
    cdef int64_t until_ns = engine.now_ns + min(engine.timeout_ns, LONGEST_DRAIN_NS)
    cdef int index, role
    cdef Link* link
    engine.finishing = engine.nudged = True
    while engine.now_ns < until_ns and has_work_to_finish(engine):
        rest_unlocked(engine)
    engine.exiting = engine.nudged = True
    for index in range(engine.node_count):
        for role in range(ROLE_COUNT):
            link = &engine.nodes[index].links[role]
            while link.borrowed and link.tls != NULL:
                rest_unlocked(engine)


cdef Engine* engine_new() noexcept nogil:
    cdef Engine* engine = <Engine*>allocate(sizeof(Engine))
    mutex_init(&engine.mutex)
    engine.events_posted = semaphore_new()
    engine.alarm_ms = NEVER
    engine.wheel.swept_ms = clock_ns() // MS
    list_init(&engine.requests)
    list_init(&engine.events)
    list_init(&engine.subscriptions)
    table_init(&engine.names, sizeof(Name))
    table_init(&engine.channels, sizeof(Subscription))
    return engine


cdef void engine_free(Engine* engine) noexcept nogil:
    """Once its thread has ended and no Hold or call refers to it."""
    cdef int index
    cdef Event* event
    while list_first(&engine.events) != NULL:
        event = <Event*>list_first(&engine.events)
        unhook(&event.hook)
        if event.grant != NULL:
            grant_unref(engine, event.grant)
        deallocate(event.text)
        deallocate(event)
    for index in range(engine.node_count):
        deallocate(engine.nodes[index].address)
        deallocate(engine.nodes[index])
    deallocate(engine.names.buckets)
    deallocate(engine.channels.buckets)
    buffer_free(&engine.scratch)
    semaphore_free(engine.events_posted)
    pthread_mutex_destroy(&engine.mutex)
    deallocate(engine)
