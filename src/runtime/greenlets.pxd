# How a greenlet waits under gevent: on its hub, so that other greenlets run meanwhile.

cimport cython

from fastlock._core.runtime.notifier cimport LoopWaiter


@cython.final
cdef class GreenletWaiter(LoopWaiter):
    cdef object hub_waiter

    cdef sleep(self)


# Whether sockets are monkey-patched.
cdef bint is_under_gevent() except -1
