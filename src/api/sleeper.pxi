# One call's link to the engines: the requests that it has built, and the bell that they ring.
# Requests are staged first, so that those of one step reach the server in one round.

cimport cython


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
    cdef unsigned int generation

    def __cinit__(self):
        self.bell.sleeper = <void*>self
        self.generation = fork_generation
        list_init(&self.staged)

    def __dealloc__(self):
        if self.bell.semaphore != NULL:
            semaphore_free(self.bell.semaphore)

    cdef inline void stage(self, Request* request) noexcept:
        request.bell = &self.bell
        list_append(&self.staged, &request.in_engine, request)

    cdef inline void flush(self) noexcept:
        if self.generation == fork_generation:
            submit_staged(&self.staged, False)

    cdef void ring(self) noexcept:
        if self.generation == fork_generation and bell_ring(&self.bell) == &thread_mailbox:
            wake_threads(False)
