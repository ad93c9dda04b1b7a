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
    void* sleeper  # The Python object that contains this bell.

cdef pthread_mutex_t bell_mutex
cdef Mailbox thread_mailbox


cdef void bells_init() noexcept nogil:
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


cdef void wake_threads(bint everyone) noexcept nogil:
    """Wake the next called thread, which takes over the duty to call this."""
    cdef Bell* bell
    while True:
        pthread_mutex_lock(&bell_mutex)
        bell = <Bell*>list_first(&thread_mailbox.called)
        if bell == NULL:
            thread_mailbox.signalled = False
        else:
            unhook(&bell.hook)
            bell.state = POSTED
        pthread_mutex_unlock(&bell_mutex)
        if bell != NULL:
            semaphore_post(bell.semaphore)  # Its thread waits for this before it frees the bell.
        if bell == NULL or not everyone:
            return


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
    """Block this thread until a ring or a signal. If True, it must call wake_threads."""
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
