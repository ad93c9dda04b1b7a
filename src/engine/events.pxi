# What the engine needs Python to do. It only queues the event, and never waits for the GIL.

cpdef enum EventKind:
    HOLD_LOST, HOLD_ABANDONED, HOLD_OVERDUE
    CONNECT, REFRESH_ROUTES, REPLICATION_INFO_READ, REPLICAS_FELL_SHORT, RESCHEDULE, TLS_DROPPED
    WAIT_REFUSED, INFO_REFUSED, CHANNELS_REFUSED
    ENGINE_STOPPED

cdef struct Event:
    ListNode link
    EventKind kind
    Grant* grant  # Counted among its references.
    Node* node
    int number  # CONNECT: a bit per ConnectionRole. REPLICAS_FELL_SHORT: how many acknowledged.
    char* text  # REPLICATION_INFO_READ: the reply to INFO, which the event owns.
    void* tls


cdef Event* emit(Engine* engine, EventKind kind, Node* node) noexcept nogil:
    cdef Event* event = <Event*>allocate(sizeof(Event))
    event.kind = kind
    event.node = node
    list_append(&engine.events, &event.link, event)
    if not engine.events_signalled:
        engine.events_signalled = True
        semaphore_post(engine.events_semaphore)
    return event


cdef void emit_about(Engine* engine, EventKind kind, Grant* grant) noexcept nogil:
    grant.references += 1
    emit(engine, kind, NULL).grant = grant


cdef void ask_for_routes(Engine* engine) noexcept nogil:
    if engine.clustered and not engine.refresh_asked:
        engine.refresh_asked = True
        emit(engine, REFRESH_ROUTES, NULL)


cdef void event_free(Engine* engine, Event* event) noexcept nogil:
    list_remove(&event.link)
    if event.grant != NULL:
        grant_unref(engine, event.grant)
    deallocate(event.text)
    deallocate(event)
