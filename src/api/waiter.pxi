# What one call sleeps on: the requests that it has built, and the wake-up that they signal.
# Requests are staged first, so that those of one step reach the server in one batch.

cimport cython

cdef list coalescing_sessions = []  # Those that hold commands back for callers yet to run.


cdef send_coalesced():
    """The callers that were woken together have all had their turn."""
    cdef Session session
    while coalescing_sessions:
        session = coalescing_sessions.pop()
        session.coalesces = False
        if not session.is_inherited():
            pthread_mutex_lock(&session.engine.mutex)
            end_coalescing(session.engine)
            engine_unlock(session.engine)


cdef void submit_staged(ListNode* staged, bint may_serve_alone) noexcept nogil:
    cdef Request* request = <Request*>list_first(staged)
    cdef Engine* engine
    while request != NULL:
        engine = request.engine
        engine_lock(engine)
        while request != NULL and request.engine == engine:
            list_remove(&request.in_engine)
            submit(engine, request)
            request = <Request*>list_first(staged)
        if may_serve_alone and request == NULL:
            serve_alone(engine)
        may_serve_alone = False  # With several servers, waiting on one would ignore the rest.
        engine_unlock(engine)


@cython.freelist(64)
@cython.internal
cdef class Waiter:
    cdef Wakeup wakeup
    cdef ListNode staged
    cdef Session session  # Of the latest request.
    cdef unsigned int generation

    def __cinit__(self):
        self.wakeup.waiter = <void*>self
        self.generation = fork_generation
        list_init(&self.staged)

    def __dealloc__(self):
        if self.wakeup.semaphore != NULL:
            semaphore_free(self.wakeup.semaphore)

    cdef inline void stage(self, Session session, Request* request) noexcept:
        self.session = session
        request.wakeup = &self.wakeup
        list_append(&self.staged, &request.in_engine, request)

    cdef inline void flush(self) noexcept:
        if self.generation == fork_generation:
            submit_staged(&self.staged, False)

    cdef coalesce(self):
        """Flush, when another caller is sure to run next and to see to `send_coalesced`."""
        cdef Request* request = <Request*>list_first(&self.staged)
        if request == NULL or request.in_engine.next.item != NULL:
            self.flush()
            return
        list_remove(&request.in_engine)
        cdef Engine* engine = request.engine
        engine_lock(engine)
        engine.coalescing = True
        submit(engine, request)
        engine.coalescing = False
        engine_unlock(engine)
        if not self.session.coalesces:
            self.session.coalesces = True
            coalescing_sessions.append(self.session)

    cdef void wake(self) noexcept:
        if self.generation == fork_generation and wakeup_signal(&self.wakeup) == &thread_queue:
            wake_threads(1)
