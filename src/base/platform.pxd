# Declarations of the system's calls, units of time, and allocation.

from libc.stdint cimport int64_t, uint32_t
from libc.stdio cimport fputs, stderr
from libc.stdlib cimport abort, calloc, free, malloc, realloc
from libc.string cimport memset

cdef extern from "platform.h" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    ctypedef struct pthread_t:
        pass
    ctypedef struct sigset_t:
        pass
    struct pollfd:
        int fd
        short events
        short revents
    enum:
        POLLIN, POLLOUT, POLLRDHUP, MSG_DONTWAIT, MSG_NOSIGNAL, SHUT_RDWR, MAX_READY_FDS

    int64_t clock_ns()
    int64_t process_cpu_ns()
    int pollable_open(int* fds)
    void pollable_set(int* fds)
    void pollable_clear(int* fds)
    uint32_t random_bits()
    int watcher_open()
    bint watcher_add(int watcher_fd, int fd, bint once)
    int watcher_take(int watcher_fd, int* fds)
    bint let_receive_wait(int fd, int timeout_ms)
    void mutex_init(pthread_mutex_t* mutex)
    int thread_start(pthread_t* thread, void* (*body)(void*) noexcept nogil, void* argument)
    void forgo_sigpipe(int fd)
    void hold_back_sigpipe(sigset_t* previous)
    void restore_sigpipe(sigset_t* previous, bint has_failed)
    bint atomic_replace(int64_t* number, int64_t expected, int64_t value)
    int64_t atomic_read(int64_t* number)
    int64_t atomic_add(int64_t* number, int64_t amount)

    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)
    int pthread_mutex_destroy(pthread_mutex_t* mutex)
    pthread_t pthread_self()
    bint pthread_equal(pthread_t one, pthread_t other)
    int pthread_join(pthread_t thread, void** result)
    int pthread_atfork(void (*before)() noexcept nogil, void (*parent)() noexcept nogil,
                       void (*child)() noexcept nogil)
    int poll(pollfd* fds, unsigned long count, int timeout_ms)
    ssize_t send(int fd, const void* data, size_t size, int flags)
    ssize_t recv(int fd, void* data, size_t size, int flags)
    int current_processor()
    int sched_yield()
    int shutdown(int fd, int how)
    int leading_zeros "__builtin_clzll"(unsigned long long bits)
    int trailing_zeros "__builtin_ctzll"(unsigned long long bits)

    # CPython's plain locks need no GIL, and are the one portable wait that a signal ends.
    ctypedef void* Semaphore "PyThread_type_lock"
    enum:
        PY_LOCK_ACQUIRED
    Semaphore PyThread_allocate_lock()
    void semaphore_free "PyThread_free_lock"(Semaphore semaphore)
    void semaphore_post "PyThread_release_lock"(Semaphore semaphore)
    int PyThread_acquire_lock_timed(Semaphore semaphore, long long timeout_us, int interruptible)

    # In nanoseconds. Spelled out for the C compiler, which can then divide without dividing.
    const int64_t MS "INT64_C(1000000)"
    const int64_t SECOND "INT64_C(1000000000)"
    const int64_t NEVER "INT64_MAX"

cdef int64_t live_allocations  # Atomic. Lets tests prove that nothing leaks.


cdef inline void* checked(void* memory) noexcept nogil:
    # An engine that limped on could stop renewing without telling anyone.
    if memory == NULL:
        fputs("fastlock: out of memory\n", stderr)
        abort()
    return memory


cdef inline void* allocate(size_t size) noexcept nogil:
    """Zeroed memory."""
    atomic_add(&live_allocations, 1)
    if size > 4096:
        return checked(calloc(1, size))  # Its pages cost nothing until they are used.
    return memset(checked(malloc(size)), 0, size)


cdef inline void* reallocate(void* memory, size_t size) noexcept nogil:
    if memory == NULL:
        atomic_add(&live_allocations, 1)
    return checked(realloc(memory, size))


cdef inline void deallocate(void* memory) noexcept nogil:
    if memory != NULL:
        atomic_add(&live_allocations, -1)
        free(memory)


cdef Semaphore semaphore_new() noexcept nogil

# False if the time ran out or a signal came first.
cdef bint semaphore_wait(Semaphore semaphore, int64_t timeout_ns) noexcept nogil


cdef inline int64_t after(int64_t start_ns, int64_t span_ns) noexcept nogil:
    return NEVER if span_ns == NEVER else start_ns + span_ns
