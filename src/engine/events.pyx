from fastlock._core.base.platform cimport allocate, deallocate, semaphore_post
from fastlock._core.base.list cimport list_append, list_remove
from fastlock._core.engine.names cimport grant_unref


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
