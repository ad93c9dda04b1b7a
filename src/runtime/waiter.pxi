# What one call sleeps on: the requests that it has staged, and the wake-up that they signal.

cimport cython

cdef list coalescing_handles = []  # Those that hold commands back for callers yet to run.


@cython.internal
cdef class EngineHandle:
    """Keeps an engine alive. A forked child never touches it: its mutex may be held for ever."""
    cdef Engine* engine
    cdef unsigned int generation
    cdef bint is_coalescing  # It is in coalescing_handles.

    def __cinit__(self):
        self.generation = fork_generation

    def __dealloc__(self):
        if self.engine != NULL and not self.is_inherited():
            engine_free(self.engine)

    @cython.final
    cdef inline bint is_inherited(self) noexcept:
        return self.generation != fork_generation


cdef send_coalesced():
    """For the last of the callers that were woken together."""
    cdef EngineHandle handle
    while coalescing_handles:
        handle = coalescing_handles.pop()
        handle.is_coalescing = False
        if not handle.is_inherited():
            flush_coalesced(handle.engine)


@cython.freelist(64)
@cython.internal
cdef class Waiter:
    cdef Caller caller
    cdef EngineHandle handle  # Of the latest request.
    cdef unsigned int generation

    def __cinit__(self):
        self.caller.wakeup.waiter = <void*>self
        self.generation = fork_generation
        list_init(&self.caller.staged)

    def __dealloc__(self):
        if self.caller.wakeup.semaphore != NULL:
            semaphore_free(self.caller.wakeup.semaphore)

    cdef void flush(self) noexcept:
        """Submit what is staged."""
        if self.generation == fork_generation:
            submit_staged(&self.caller.staged, False)

    cdef coalesce(self):
        """Flush, when another caller is sure to run next and to see to `send_coalesced`."""
        if self.generation != fork_generation or not submit_coalescing(&self.caller.staged):
            return
        if not self.handle.is_coalescing:
            self.handle.is_coalescing = True
            coalescing_handles.append(self.handle)

    cdef void wake(self) noexcept:
        """Have its job advanced again. Any thread may call this."""
        if self.generation == fork_generation:
            if wakeup_signal(&self.caller.wakeup) == &thread_queue:
                wake_threads(1)
