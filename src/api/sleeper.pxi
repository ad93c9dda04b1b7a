# One call's link to the engines: the requests that it has built, and the bell that they ring.
# Requests are staged first, so that those of one step reach the server in one round.

cimport cython

cdef list gathering_sessions = []  # Those that hold commands back for callers yet to run.


cdef send_gathered():
    """The callers that were woken together have all had their turn."""
    cdef Session session
    while gathering_sessions:
        session = gathering_sessions.pop()
        session.gathers = False
        if not session.is_inherited():
            pthread_mutex_lock(&session.engine.mutex)
            end_gathering(session.engine)
            engine_unlock(session.engine)


cdef void submit_staged(Hook* staged, bint may_serve_alone) noexcept nogil:
    cdef Request* request = <Request*>list_first(staged)
    cdef Engine* engine
    while request != NULL:
        engine = request.engine
        engine_lock(engine)
        while request != NULL and request.engine == engine:
            unhook(&request.in_engine)
            submit(engine, request)
            request = <Request*>list_first(staged)
        if may_serve_alone and request == NULL:
            serve_alone(engine)
        may_serve_alone = False  # With several servers, waiting on one would ignore the rest.
        engine_unlock(engine)


@cython.freelist(64)
@cython.internal
cdef class Sleeper:
    cdef Bell bell
    cdef Hook staged
    cdef Session session  # Of the latest request.
    cdef unsigned int generation

    def __cinit__(self):
        self.bell.sleeper = <void*>self
        self.generation = fork_generation
        list_init(&self.staged)

    def __dealloc__(self):
        if self.bell.semaphore != NULL:
            semaphore_free(self.bell.semaphore)

    cdef inline void stage(self, Session session, Request* request) noexcept:
        self.session = session
        request.bell = &self.bell
        list_append(&self.staged, &request.in_engine, request)

    cdef inline void flush(self) noexcept:
        if self.generation == fork_generation:
            submit_staged(&self.staged, False)

    cdef gather(self):
        """Flush, when another caller is sure to run next and to see to `send_gathered`."""
        cdef Request* request = <Request*>list_first(&self.staged)
        if request == NULL or request.in_engine.next.item != NULL:
            self.flush()
            return
        unhook(&request.in_engine)
        cdef Engine* engine = request.engine
        engine_lock(engine)
        engine.gathering = True
        submit(engine, request)
        engine.gathering = False
        engine_unlock(engine)
        if not self.session.gathers:
            self.session.gathers = True
            gathering_sessions.append(self.session)

    cdef void ring(self) noexcept:
        if self.generation == fork_generation and bell_ring(&self.bell) == &thread_mailbox:
            wake_threads(1)
