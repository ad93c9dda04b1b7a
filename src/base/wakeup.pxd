# How the engine wakes a caller. A signal only means "look again".
#
# Signalling a sleeping caller puts it in a queue. An event loop's queue has one descriptor, so a
# batch of completions costs one write. Threads share one queue and wake each other in turn:
# woken all at once, they would only fall asleep again in the queue for the GIL.
#
# wakeup_mutex guards every Wakeup and WakeupQueue. It may be taken under an engine's mutex.

from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport Semaphore
from fastlock._core.base.list cimport ListNode

cdef enum WakeupState:
    AWAKE
    SLEEPING
    RUNNABLE  # In its queue.
    POSTED  # A thread whose semaphore is, or is about to be, posted.

cdef struct WakeupQueue:
    ListNode runnable
    bint is_draining  # Its loop will look at it; for threads, one of them will wake the next.
    bint is_set  # Its descriptor.
    int fds[2]

cdef struct Wakeup:
    ListNode link
    WakeupState state
    bint is_signalled
    WakeupQueue* queue
    Semaphore semaphore
    void* delegated_read  # A connection for its thread to read. That thread takes this unlocked.
    void* waiter  # The Python object that contains this wake-up.

cdef WakeupQueue thread_queue

# Returns the queue that this has started draining, if any. For thread_queue, call wake_threads.
cdef WakeupQueue* wakeup_signal(Wakeup* wakeup) noexcept nogil

# Works only for a sleeping thread that can wake at once. If True, call wake_threads.
cdef bint wakeup_delegate_read(Wakeup* wakeup, void* delegated_read) noexcept nogil

# Wake runnable threads until `at_once` are waking. Each calls this again, with `arrived` 1, once it
# has the GIL. False when no thread is runnable or waking any more.
cdef bint wake_threads(int at_once, int arrived=*) noexcept nogil

# Some thread computes, so each that wakes waits a whole switch interval for the GIL. For a while
# they are all woken at once, and so wait for it side by side.
cdef void note_slow_gil() noexcept nogil

cdef bint is_gil_slow() noexcept nogil

# Spin until the thread that woke before has slept again.
cdef void stagger() noexcept nogil

cdef void end_stagger() noexcept nogil

# Get ready to sleep. False if the wake-up was signalled already.
cdef bint wakeup_arm(Wakeup* wakeup, WakeupQueue* queue) noexcept nogil

# Leave any queue, and return the state that it had.
cdef WakeupState wakeup_disarm(Wakeup* wakeup) noexcept nogil

# Block this thread until it is woken or interrupted. If True, it must call wake_threads.
cdef bint wakeup_wait(Wakeup* wakeup, int64_t timeout_ns) noexcept nogil

# Move the signalled wake-ups to `taken`.
cdef void queue_take_runnable(WakeupQueue* queue, ListNode* taken) noexcept nogil

# An event loop is about to look at its queue. It must then call queue_settle.
cdef void queue_begin_draining(WakeupQueue* queue) noexcept nogil

# Leave an event loop's descriptor set just if it `has_more` to do, or callers have become runnable.
cdef void queue_settle(WakeupQueue* queue, bint has_more) noexcept nogil
