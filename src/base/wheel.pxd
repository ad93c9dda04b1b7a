# A hashed timer wheel with one slot per millisecond. Adding and cancelling are O(1). A timer more
# than a revolution away is looked at once per revolution. Time is always an argument.
#
# Unlike a hierarchical wheel, it never has to move a large slot while callers wait.

from libc.stdint cimport int64_t, uint64_t

cdef enum:
    WHEEL_SLOTS = 16384  # Covers the default renewal interval in one revolution.

cdef extern from "timer.h":
    ctypedef struct Timer:
        Timer* next
        Timer** place
        int64_t due_ms
        int kind

cdef struct Wheel:
    int64_t swept_ms  # Every slot up to this time has been moved to `sweeping`.
    Timer* sweeping  # Timers that are due, or wait to be put back for another revolution.
    Timer* slots[WHEEL_SLOTS]
    uint64_t occupied[WHEEL_SLOTS >> 6]  # A clear bit means an empty slot.


cdef inline void timer_link(Timer** place, Timer* timer) noexcept nogil:
    timer.next = place[0]
    if timer.next != NULL:
        timer.next.place = &timer.next
    timer.place = place
    place[0] = timer


cdef inline void timer_cancel(Timer* timer) noexcept nogil:
    if timer.place != NULL:
        timer.place[0] = timer.next
        if timer.next != NULL:
            timer.next.place = timer.place
        timer.place = NULL


cdef inline void wheel_set(Wheel* wheel, Timer* timer, int64_t due_ms) noexcept nogil:
    cdef size_t slot = due_ms % WHEEL_SLOTS
    timer_cancel(timer)
    timer.due_ms = due_ms
    if due_ms <= wheel.swept_ms:
        timer_link(&wheel.sweeping, timer)
    else:
        timer_link(&wheel.slots[slot], timer)
        wheel.occupied[slot // 64] |= <uint64_t>1 << (slot % 64)


# A time before which nothing is due; NEVER when no timer is set.
cdef int64_t wheel_next_ms(Wheel* wheel) noexcept nogil

# Remove one timer that is due; NULL when none is. `now_ms` must never go back.
cdef Timer* wheel_pop(Wheel* wheel, int64_t now_ms) noexcept nogil

# Make every chosen timer due now. Within a revolution, they keep their order.
cdef void wheel_expedite(
    Wheel* wheel, bint (*chosen)(Timer*, void*) noexcept nogil, void* argument
) noexcept nogil
