# The engine's thread: fire timers, send what is queued, sleep in poll, read what has come.

from fastlock._core.engine.types cimport Engine

# The collector can run a finalizer, and so a lock's release, on any thread that has the GIL.
# These threads must not then wait for themselves.
cdef enum ThreadRole:
    CALLING, SUPERVISING, RUNNING_ENGINE

# End requests with CLOSED. Whatever that submits goes to the end of the list.
cdef void conclude_all(Engine* engine, bint releases_too) noexcept nogil

# RUNNING becomes DRAINING: waits end with CLOSED, holds are lost, and releases go on for up to a
# second.
cdef void begin_closing(Engine* engine, bint releases_holds) noexcept nogil

# The thread's body. When it has drained, it is STOPPED and emits ENGINE_STOPPED.
cdef void* run_engine(void* argument) noexcept nogil

# Finish giving back, then make sure that the thread never wants the GIL again.
#
# The engine is not closed: waiters in daemon threads would wake to print tracebacks into a dying
# interpreter, and later exit handlers may still want their locks.
cdef void prepare_for_exit(Engine* engine) noexcept nogil

# CALLING unless set_thread_role said otherwise on this thread.
cdef ThreadRole current_thread_role() noexcept nogil

cdef void set_thread_role(ThreadRole role) noexcept nogil
