from fastlock._core.base.platform cimport NEVER, trailing_zeros


cdef int64_t wheel_next_ms(Wheel* wheel) noexcept nogil:
    cdef int64_t time_ms = wheel.swept_ms + 1
    cdef size_t slot
    cdef uint64_t bits
    if wheel.sweeping != NULL:
        return wheel.swept_ms
    while time_ms <= wheel.swept_ms + WHEEL_SLOTS:
        slot = time_ms % WHEEL_SLOTS
        bits = wheel.occupied[slot // 64] >> (slot % 64)
        if bits == 0:
            time_ms += 64 - slot % 64
        elif bits & 1 == 0:
            time_ms += trailing_zeros(bits)
        elif wheel.slots[slot] == NULL:
            wheel.occupied[slot // 64] &= ~(<uint64_t>1 << (slot % 64))
        else:
            return time_ms
    return NEVER


cdef Timer* wheel_pop(Wheel* wheel, int64_t now_ms) noexcept nogil:
    cdef Timer* timer
    cdef int64_t next_ms
    while True:
        while wheel.sweeping != NULL:
            timer = wheel.sweeping
            if timer.due_ms <= now_ms:
                timer_cancel(timer)
                return timer
            wheel_set(wheel, timer, timer.due_ms)
        if wheel.swept_ms >= now_ms:
            return NULL
        # After a long pause, one revolution sees every slot.
        wheel.swept_ms = max(wheel.swept_ms, now_ms - WHEEL_SLOTS)
        next_ms = wheel_next_ms(wheel)
        wheel.swept_ms = min(next_ms, now_ms)
        if next_ms <= now_ms:
            wheel.sweeping = wheel.slots[next_ms % WHEEL_SLOTS]
            wheel.sweeping.place = &wheel.sweeping
            wheel.slots[next_ms % WHEEL_SLOTS] = NULL


cdef void wheel_expedite(
    Wheel* wheel, bint (*chosen)(Timer*, void*) noexcept nogil, void* argument
) noexcept nogil:
    cdef Timer* timer
    cdef Timer* following
    cdef Timer* overdue = wheel.sweeping
    cdef int64_t ahead_ms
    if overdue != NULL:
        overdue.place = &overdue
    wheel.sweeping = NULL
    for ahead_ms in range(WHEEL_SLOTS, -1, -1):  # What is set last fires first.
        timer = wheel.slots[(wheel.swept_ms + ahead_ms) % WHEEL_SLOTS] if ahead_ms else overdue
        while timer != NULL:
            following = timer.next
            if chosen(timer, argument):
                wheel_set(wheel, timer, wheel.swept_ms)
            elif ahead_ms == 0:
                wheel_set(wheel, timer, timer.due_ms)
            timer = following
