# Thin handles on the parts of the core that take bytes and time as arguments.

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastlock._core.base.platform cimport allocate, atomic_add, deallocate, live_allocations
from fastlock._core.base.resp cimport (
    ARRAY, ERROR, INCOMPLETE, INTEGER, MALFORMED, TEXT, Value, read_reply, take_value,
)
from fastlock._core.base.wheel cimport (
    Timer, Wheel, timer_cancel, wheel_next_ms, wheel_pop, wheel_set,
)
from fastlock._core.engine.metrics cimport LOCK_HOLD_TIME, Meter, MetricsData, record
from fastlock._core.engine.keys cimport slot_of


cdef object as_python(Value value):
    if value.type == ARRAY:
        return [as_python(take_value(&value)) for _ in range(value.number)]
    if value.type == ERROR:
        return RuntimeError(value.data[:value.size])
    if value.type == TEXT:
        return value.data[:value.size]
    return value.number if value.type == INTEGER else None


def parse_reply(bytes data):
    """(bytes used, reply); None if more is needed. Raises ValueError if it is malformed."""
    cdef Value reply
    cdef size_t size = len(data)
    # An exact copy, so that a sanitizer sees a read of even one byte too many.
    cdef char* copy = <char*>memcpy(allocate(size or 1), <char*>data, size)
    cdef ssize_t used = read_reply(copy, size, &reply)
    try:
        if used == MALFORMED:
            raise ValueError("malformed reply")
        return None if used == INCOMPLETE else (used, as_python(reply))
    finally:
        deallocate(copy)


def slot_of_key(bytes key):
    return slot_of(key, len(key))


def count_allocations():
    return atomic_add(&live_allocations, 0)


@cython.final
cdef class NumberedWheel:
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


def metrics_with_hold_times(samples_ns):
    """A metrics buffer in which these hold times have been recorded."""
    cdef bytearray memory = bytearray(sizeof(MetricsData))
    cdef Meter meter = Meter(<MetricsData*><char*>memory, NULL)
    for sample_ns in samples_ns:
        record(&meter, LOCK_HOLD_TIME, sample_ns)
    return bytes(memory)
