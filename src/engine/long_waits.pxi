# What api/self_waits.pxi needs from the engine. Both run with the GIL as well as the mutex.

from libc.stdint cimport int64_t

cdef enum:
    MAX_LONG_WAITS_AT_ONCE = 256


cdef inline int64_t long_wait_ns(Engine* engine) noexcept nogil:
    return engine.lease_ms * MS // 6


cdef void ring_long_waiters(Engine* engine) noexcept nogil:
    """Each waiter once, oldest first."""
    cdef Hook* hook = engine.requests.next
    cdef Request* request
    cdef int rung = 0
    while hook.item != NULL and rung < MAX_LONG_WAITS_AT_ONCE:
        request = <Request*>hook.item
        hook = hook.next
        if (request.waiting and request.outcome == PENDING and not request.waited_long
                and engine.now_ns - request.started_ns >= long_wait_ns(engine)):
            request.waited_long = True
            engine.owes_wake |= bell_ring(request.bell) == &thread_mailbox
            rung += 1


cdef void put_held_grants(Engine* engine, Name* like, int kind, Buffer* grants) noexcept nogil:
    """The Grant* of each local holder that a waiter of this kind could be behind."""
    cdef Name* name = name_find(engine, like)
    cdef Timer* timer
    cdef int slot
    if name != NULL and name.holder != NULL:
        put(grants, <char*>&name.holder, sizeof(Grant*))
    elif name != NULL and not queues_locally(kind):
        for slot in range(WHEEL_SLOTS + 1):  # Only the wheel lists every held grant.
            timer = engine.wheel.slots[slot] if slot < WHEEL_SLOTS else engine.wheel.sweeping
            while timer != NULL:
                if timer.kind == GRANT_TIMER and (<Grant*>timer).name == name:
                    put(grants, <char*>&timer, sizeof(Grant*))
                timer = timer.next
