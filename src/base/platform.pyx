live_allocations = 0


cdef Semaphore semaphore_new() noexcept nogil:
    cdef Semaphore semaphore = checked(PyThread_allocate_lock())
    PyThread_acquire_lock_timed(semaphore, 0, False)
    return semaphore


cdef bint semaphore_wait(Semaphore semaphore, int64_t timeout_ns) noexcept nogil:
    cdef long long timeout_us = -1 if timeout_ns == NEVER else timeout_ns // 1000
    return PyThread_acquire_lock_timed(semaphore, timeout_us, True) == PY_LOCK_ACQUIRED
