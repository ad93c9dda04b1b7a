cimport cython

from fastlock._core.base.platform cimport semaphore_free
from fastlock._core.base.list cimport list_first, list_init
from fastlock._core.base.wakeup cimport thread_queue, wake_threads, wakeup_signal
from fastlock._core.engine.engine cimport (
    engine_free, flush_coalesced, submit_coalescing, submit_staged,
)

cdef list coalescing_handles = []  # Those that hold commands back for callers yet to run.


cdef class EngineHandle:
    def __cinit__(self):
        self.generation = fork_generation

    def __dealloc__(self):
        if self.engine != NULL and not self.is_inherited():
            engine_free(self.engine)


cdef send_coalesced():
    cdef EngineHandle handle
    while coalescing_handles:
        handle = coalescing_handles.pop()
        handle.is_coalescing = False
        if not handle.is_inherited():
            flush_coalesced(handle.engine)


@cython.freelist(64)
cdef class Waiter:
    def __cinit__(self):
        self.caller.wakeup.waiter = <void*>self
        self.generation = fork_generation
        list_init(&self.caller.staged)

    def __dealloc__(self):
        if self.caller.wakeup.semaphore != NULL:
            semaphore_free(self.caller.wakeup.semaphore)

    cdef void flush(self) noexcept:
        if list_first(&self.caller.staged) != NULL and self.generation == fork_generation:
            submit_staged(&self.caller.staged, False)

    cdef coalesce(self):
        if self.generation != fork_generation or not submit_coalescing(&self.caller.staged):
            return
        if not self.handle.is_coalescing:
            self.handle.is_coalescing = True
            coalescing_handles.append(self.handle)

    cdef void wake(self) noexcept:
        if self.generation == fork_generation:
            if wakeup_signal(&self.caller.wakeup) == &thread_queue:
                wake_threads(1)
