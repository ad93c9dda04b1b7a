# What api/self_waits.pxi needs from the engine. Both run with the GIL as well as the mutex.

from libc.stdint cimport int64_t

cdef enum:
    MAX_LONG_WAITS_AT_ONCE = 256


cdef inline int64_t long_wait_ns(Engine* engine) noexcept nogil:
    return engine.lease_ms * MS // 6


cdef void wake_long_waiters(Engine* engine) noexcept nogil:
    """Each waiter once, oldest first."""
    cdef ListNode* link = engine.requests.next
    cdef Request* request
    cdef int is_signalled = 0
    while link.item != NULL and is_signalled < MAX_LONG_WAITS_AT_ONCE:
        request = <Request*>link.item
        link = link.next
        if (request.waiting and request.outcome == PENDING and not request.waited_long
                and engine.now_ns - request.started_ns >= long_wait_ns(engine)):
            request.waited_long = True
            engine.owes_wake |= wakeup_signal(request.wakeup) == &thread_queue
            is_signalled += 1


cdef void put_holding_levels(
    Engine* engine, Name* like, KindRecord* kind, Buffer* levels
) noexcept nogil:
    """The `levels` of each local grant that a waiter of this kind could be behind."""
    cdef Name* name = name_find(engine, like)
    if name != NULL and name.holder != NULL:
        put(levels, <char*>&name.holder.levels, sizeof(void*))
    if name == NULL or name.contention == NULL:
        return
    cdef ListNode* link = name.contention.other_holders.next
    while link.item != NULL:
        if not (kind.is_shared and (<Grant*>link.item).kind.is_shared):
            put(levels, <char*>&(<Grant*>link.item).levels, sizeof(void*))
        link = link.next
