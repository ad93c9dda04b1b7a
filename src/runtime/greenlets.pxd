# How a greenlet waits under gevent: on its hub, so that other greenlets run meanwhile.

cimport cython

from fastlock._core.runtime.notifier cimport LoopWaiter


@cython.final
cdef class GreenletWaiter(LoopWaiter):
    cdef object hub_waiter

    # Without `must_yield`, it returns at once if it has been signalled already.
    cdef sleep(self, bint must_yield)


# Whether sockets are monkey-patched.
cdef bint is_under_gevent() except -1
