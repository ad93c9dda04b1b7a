cimport cython

from fastlock._core.runtime.cpython cimport thread_storage
from fastlock._core.runtime.owner cimport loaded_modules
from fastlock._core.runtime.notifier cimport LoopNotifier


@cython.final
cdef class GreenletWaiter(LoopWaiter):
    cdef sleep(self, bint must_yield):
        gevent = loaded_modules["gevent"]
        hub = gevent.get_hub()
        cdef tuple known = thread_storage().get(GreenletWaiter)
        if known is None or not (<LoopNotifier>known[0]).serves(hub):
            known = thread_storage()[GreenletWaiter] = watch_from_hub(hub)
        notifier, watcher = known
        self.hub_waiter = gevent.hub.Waiter()
        try:
            if self.suspend(notifier):
                watcher.ref = True
                self.hub_waiter.get()
            elif must_yield:
                gevent.sleep(0)
        finally:
            self.unsuspend()
            # With nobody asleep the watcher must not keep the hub running.
            watcher.ref = len((<LoopNotifier>notifier).waiters) > 0

    cdef resume(self):
        self.hub_waiter.switch(None)


cdef tuple watch_from_hub(hub):
    cdef LoopNotifier notifier = LoopNotifier(hub)
    watcher = hub.loop.io(notifier.fd, 1)
    watcher.start((<object>notifier).deliver)
    notifier.stop_watching = watcher.stop
    return notifier, watcher


cdef bint is_under_gevent() except -1:
    monkey = loaded_modules.get("gevent.monkey")
    is_patched = None if monkey is None else getattr(monkey, "is_module_patched", None)
    return is_patched is not None and is_patched("socket")
