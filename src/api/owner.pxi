# Who is calling: the running task, greenlet or thread, in its current contextvars context.

cimport cython
from cpython.object cimport PyObject

import sys
from asyncio import _get_running_loop, current_task
from weakref import ref

cdef extern from "Python.h":
    PyObject* PyThreadState_GetDict()

cdef dict loaded_modules = sys.modules
cdef dict owners = {}  # By the addresses of the runner and the context, while both exist.

cdef enum:
    RECENT_OWNERS = 4093

cdef void* recent_owners[RECENT_OWNERS]  # Borrowed from `owners`, by the address of the context.


@cython.final
@cython.internal
cdef class ThreadToken:
    """Lives exactly as long as a real thread, also where gevent has patched `threading`."""
    cdef object __weakref__


@cython.final
cdef class Owner:
    cdef void* runner  # NULL once either has gone.
    cdef void* context
    cdef bint is_task
    cdef object runner_ref
    cdef object context_ref

    def _forget(self, _):
        if self.runner != NULL:
            recent_owners[<size_t>self.context % RECENT_OWNERS] = NULL
            del owners[<size_t>self.runner, <size_t>self.context]
            self.runner = NULL
            self.runner_ref = self.context_ref = None

    cdef bint has_ended(self) except -1:
        runner = None if self.runner == NULL else self.runner_ref()
        if runner is None:
            return True
        if type(runner) is ThreadToken:
            return False
        if self.is_task:
            return runner.done() or runner.get_loop().is_closed()
        return runner.dead


cdef inline dict thread_storage():
    return <dict>PyThreadState_GetDict()


cdef object current_runner():
    cdef Post post = resuming_post()
    loop = _get_running_loop() if post is None else post.loop
    if loop is not None:
        task = current_task(loop)
        if task is not None:
            return task
    greenlets = loaded_modules.get("greenlet._greenlet")
    if greenlets is not None:
        greenlet = greenlets.getcurrent()
        if greenlet.parent is not None:
            return greenlet
    token = thread_storage().get(ThreadToken)
    if token is None:
        token = thread_storage()[ThreadToken] = ThreadToken()
    return token


cpdef Owner current_owner():
    runner = current_runner()
    cdef void* context = running_context()
    cdef void** recent = &recent_owners[<size_t>context % RECENT_OWNERS]
    cdef Owner owner
    if recent[0] != NULL:
        owner = <Owner>recent[0]
        if owner.runner == <void*>runner and owner.context == context:
            return owner
    key = (<size_t><void*>runner, <size_t>context)
    owner = owners.get(key)
    if owner is None:
        owner = owners[key] = Owner.__new__(Owner)
        owner.runner = <void*>runner
        owner.context = context
        owner.is_task = hasattr(runner, "get_loop")
        forget = owner._forget
        owner.runner_ref = ref(runner, forget)
        owner.context_ref = ref(<object>context, forget)
    recent[0] = <void*>owner
    return owner
