# How the engine wakes a caller. A ring only means "look again".
#
# A sleeping caller's rung bell joins a mailbox. An event loop's mailbox has one descriptor, so a
# batch of completions costs one write. Threads share one mailbox and wake each other in turn:
# woken all at once, they would only fall asleep again in the queue for the GIL.
#
# bell_mutex guards every Bell and Mailbox. It may be taken under an engine's mutex.

from libc.stdint cimport int64_t

cdef enum BellState:
    AWAKE
    SLEEPING
    CALLED  # In its mailbox.
    POSTED  # A thread whose semaphore is, or is about to be, posted.

cdef struct Mailbox:
    Hook called
    bint signalled  # Its descriptor is set; for threads, one of them will wake the next.
    int fds[2]

cdef struct Bell:
    Hook hook
    BellState state
    bint rung
    Mailbox* mailbox
    Semaphore semaphore
    void* errand  # What its thread must do as it wakes. That thread takes it without the mutex.
    void* sleeper  # The Python object that contains this bell.

cdef pthread_mutex_t bell_mutex
cdef Mailbox thread_mailbox
cdef int threads_on_their_way

# Atomic. A woken thread that finds the GIL taken sleeps a second time, which costs more than a
# whole call. So it first waits, briefly, for the thread that was woken before it to sleep again.
# It spins rather than yields: on a busy machine a yield gives a whole time slice away.
cdef int64_t gate_shut_until_ns = 0
cdef volatile int gate_processor = 0  # That thread's. Spinning there would only delay it.
cdef int64_t GATE_NS = 20_000


cdef void bells_init() noexcept nogil:
    global threads_on_their_way
    threads_on_their_way = 0
    mutex_init(&bell_mutex)
    list_init(&thread_mailbox.called)
    thread_mailbox.signalled = False


cdef Mailbox* bell_ring(Bell* bell) noexcept nogil:
    """Returns the mailbox that must now be signalled, if any."""
    cdef Mailbox* mailbox = NULL
    pthread_mutex_lock(&bell_mutex)
    bell.rung = True
    if bell.state == SLEEPING:
        bell.state = CALLED
        list_append(&bell.mailbox.called, &bell.hook, bell)
        if not bell.mailbox.signalled:
            mailbox = bell.mailbox
            mailbox.signalled = True
            if mailbox != &thread_mailbox:
                wakeup_set(mailbox.fds)  # Under the mutex, which keeps the mailbox alive.
    pthread_mutex_unlock(&bell_mutex)
    return mailbox


cdef bint bell_send_on_errand(Bell* bell, void* errand) noexcept nogil:
    """Only a thread that sleeps, and can be woken at once. If True, call wake_threads."""
    pthread_mutex_lock(&bell_mutex)
    cdef bint sent = (
        bell.state == SLEEPING and bell.mailbox == &thread_mailbox and not thread_mailbox.signalled
    )
    if sent:
        bell.errand = errand
        bell.state = CALLED
        list_append(&thread_mailbox.called, &bell.hook, bell)
        thread_mailbox.signalled = True
    pthread_mutex_unlock(&bell_mutex)
    return sent


cdef bint wake_threads(int at_once, int arrived=0) noexcept nogil:
    """Post called threads until `at_once` are on their way to the GIL, which `arrived` have
    reached. The last to arrive must call this. False once no thread is called or on its way."""
    global threads_on_their_way
    cdef Bell* bell
    cdef bint signalled
    while True:
        pthread_mutex_lock(&bell_mutex)
        threads_on_their_way -= arrived
        arrived = 0
        bell = <Bell*>list_first(&thread_mailbox.called) if threads_on_their_way < at_once else NULL
        if bell != NULL:
            unhook(&bell.hook)
            bell.state = POSTED
            threads_on_their_way += 1
        signalled = thread_mailbox.signalled = threads_on_their_way > 0
        pthread_mutex_unlock(&bell_mutex)
        if bell == NULL:
            return signalled
        semaphore_post(bell.semaphore)  # Its thread waits for this before it frees the bell.


cdef int64_t pass_gate() noexcept nogil:
    """Returns the time."""
    global gate_processor
    cdef int64_t until_ns, now_ns
    cdef int processor = current_processor()
    while True:
        until_ns = atomic_read(&gate_shut_until_ns)
        now_ns = clock_ns()
        if now_ns >= until_ns and atomic_replace(&gate_shut_until_ns, until_ns, now_ns + GATE_NS):
            gate_processor = processor
            return now_ns
        if gate_processor == processor:
            return now_ns


cdef inline void open_gate() noexcept nogil:
    atomic_replace(&gate_shut_until_ns, atomic_read(&gate_shut_until_ns), 0)


cdef bint bell_arm(Bell* bell, Mailbox* mailbox) noexcept nogil:
    """Get ready to sleep. False if the bell has already rung."""
    pthread_mutex_lock(&bell_mutex)
    cdef bint silent = not bell.rung
    bell.rung = False
    if silent:
        bell.state = SLEEPING
        bell.mailbox = mailbox
    pthread_mutex_unlock(&bell_mutex)
    return silent


cdef BellState bell_disarm(Bell* bell) noexcept nogil:
    pthread_mutex_lock(&bell_mutex)
    cdef BellState state = bell.state
    unhook(&bell.hook)
    bell.state = AWAKE
    bell.rung = False
    pthread_mutex_unlock(&bell_mutex)
    return state


cdef bint bell_sleep(Bell* bell, int64_t timeout_ns) noexcept nogil:
    """Block this thread until a ring or a signal. If True, it must tell wake_threads."""
    if bell.semaphore == NULL:
        bell.semaphore = semaphore_new()
    if not bell_arm(bell, &thread_mailbox):
        return False
    cdef bint posted = semaphore_wait(bell.semaphore, timeout_ns)
    if bell_disarm(bell) != POSTED:
        return False
    while not posted:
        posted = semaphore_wait(bell.semaphore, NEVER)
    return True


bells_init()
pthread_atfork(NULL, NULL, bells_init)
