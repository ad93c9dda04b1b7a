# Thin handles on the parts that take bytes and time as arguments, for the tests.

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy


cdef object as_python(Value value):
    if value.type == ARRAY:
        return [as_python(take_value(&value)) for _ in range(value.number)]
    if value.type == ERROR:
        return RuntimeError(value.data[:value.size])
    if value.type == TEXT:
        return value.data[:value.size]
    return value.number if value.type == INTEGER else None


def _read_reply(bytes data):
    """(bytes used, reply); None if more is needed. Raises ValueError if it is malformed."""
    cdef Value reply
    cdef size_t size = len(data)
    # An exact copy, so that a sanitizer sees a read of even one byte too many.
    cdef char* copy = <char*>memcpy(allocate(max(1, size)), <char*>data, size)
    cdef ssize_t used = read_reply(copy, size, &reply)
    try:
        if used == MALFORMED:
            raise ValueError("malformed reply")
        return None if used == INCOMPLETE else (used, as_python(reply))
    finally:
        deallocate(copy)


def _slot_of(bytes key):
    return slot_of(key, len(key))


def _live_allocations():
    return atomic_add(&live_allocations, 0)


@cython.final
cdef class _Wheel:
    """A wheel with numbered timers."""
    cdef Wheel wheel
    cdef Timer timers[64]

    def __cinit__(self, int64_t now_ms):
        self.wheel.swept_ms = now_ms

    def set(self, unsigned int number, int64_t due_ms):
        wheel_set(&self.wheel, &self.timers[number % 64], due_ms)

    def cancel(self, unsigned int number):
        timer_cancel(&self.timers[number % 64])

    def next_ms(self):
        return wheel_next_ms(&self.wheel)

    def pop(self, int64_t now_ms):
        cdef Timer* timer = wheel_pop(&self.wheel, now_ms)
        return None if timer == NULL else timer - &self.timers[0]


def _metrics_with_hold_times(samples_ns):
    """A block of metrics in which these hold times have been recorded."""
    cdef bytearray memory = bytearray(sizeof(MetricsData))
    cdef Meter meter = Meter(metrics_in(memory), NULL)
    for sample_ns in samples_ns:
        record(&meter, LOCK_HOLD_TIME, sample_ns)
    return bytes(memory)
