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
cdef Owner latest_owner = None


@cython.final
@cython.internal
cdef class ThreadToken:
    """Lives exactly as long as a real thread, also where gevent has patched `threading`."""
    cdef object __weakref__


@cython.final
cdef class Owner:
    cdef void* runner  # NULL once either has gone.
    cdef void* context
    cdef object runner_ref
    cdef object context_ref

    def _forget(self, _):
        if self.runner != NULL:
            del owners[<size_t>self.runner, <size_t>self.context]
            self.runner = NULL
            self.runner_ref = self.context_ref = None

    cdef bint has_ended(self) except -1:
        runner = None if self.runner == NULL else self.runner_ref()
        if runner is None:
            return True
        if type(runner) is ThreadToken:
            return False
        if hasattr(runner, "get_loop"):
            return runner.done() or runner.get_loop().is_closed()
        return runner.dead


cdef inline dict thread_storage():
    return <dict>PyThreadState_GetDict()


cdef object current_runner():
    loop = _get_running_loop()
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
    global latest_owner
    runner = current_runner()
    cdef void* context = running_context()
    cdef Owner owner = latest_owner
    if owner is not None and owner.runner == <void*>runner and owner.context == context:
        return owner
    key = (<size_t><void*>runner, <size_t>context)
    owner = owners.get(key)
    if owner is None:
        owner = owners[key] = Owner.__new__(Owner)
        owner.runner = <void*>runner
        owner.context = context
        forget = owner._forget
        owner.runner_ref = ref(runner, forget)
        owner.context_ref = ref(<object>context, forget)
    latest_owner = owner
    return owner
