# The drivers for threads and for gevent.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.limits cimport INT_MAX
from libc.stdint cimport int64_t

import os
import threading

from fastlock._errors import FastlockError

# A signal that lands on another thread does not end the main thread's sleep.
cdef int64_t SIGNAL_CHECK_NS = 50 * MS
# Waiting this long for the GIL means that some thread computes. Were the called threads then to
# wake one by one, each would wait a whole switch interval.
cdef int64_t SLOW_GIL_NS = 3 * MS

cdef enum:
    REFUSALS_PER_YIELD = 256

cdef unsigned long main_thread = threading.main_thread().ident
cdef unsigned int prompt_calls = 0


def _note_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


cdef sleep_on_thread(Waiter waiter):
    cdef ListNode staged
    cdef Wakeup* wakeup = &waiter.wakeup
    cdef bint was_woken, was_last = False
    cdef bint others_runnable = thread_queue.is_draining  # Only a hint, so read without its mutex.
    cdef bint on_main = <unsigned long>PyThread_get_thread_ident() == main_thread
    cdef int64_t woken_ns = 0
    if others_runnable:
        waiter.coalesce()
    list_move(&waiter.staged, &staged)
    with nogil:
        end_stagger()
        if others_runnable:
            wake_threads(2)  # Waking takes longer than a call, so the one after next sets out now.
        submit_staged(&staged, True)
        was_woken = wakeup_wait(wakeup, SIGNAL_CHECK_NS if on_main else NEVER)
        if wakeup.delegated_read != NULL:
            # Counts as arrived already, so that no other thread waits for this round trip.
            was_last, was_woken = not wake_threads(1, was_woken), False
            run_delegated_read(<Connection*>wakeup.delegated_read)
            wakeup.delegated_read = NULL
            stagger()
        elif was_woken:
            woken_ns = stagger()
    if was_woken:
        was_last = not wake_threads(INT_MAX if clock_ns() - woken_ns > SLOW_GIL_NS else 1, 1)
    if was_last:
        send_coalesced()
    PyErr_CheckSignals()


@cython.final
@cython.internal
cdef class GreenletWaiter(LoopWaiter):
    cdef object hub_waiter

    cdef sleep(self):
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
        finally:
            self.unsuspend()
            # With nobody asleep the watcher must not keep the hub running.
            watcher.ref = len((<LoopNotifier>notifier).waiters) > 0

    cdef resume(self):
        self.hub_waiter.switch(None)


cdef tuple watch_from_hub(hub):
    cdef LoopNotifier notifier = LoopNotifier(hub)
    watcher = hub.loop.io(notifier.queue.fds[0], 1)
    watcher.start(notifier.deliver)
    notifier.stop_watching = watcher.stop
    return notifier, watcher


cdef inline bint is_under_gevent() except -1:
    monkey = loaded_modules.get("gevent.monkey")
    return monkey is not None and "socket" in getattr(monkey, "saved", ())


cpdef refuse_eventlet():
    patcher = loaded_modules.get("eventlet.patcher")
    if patcher is not None and getattr(patcher, "already_patched", None):
        raise FastlockError(
            "fastlock does not work where eventlet has monkey-patched the standard library: use "
            "gevent, threads or asyncio"
        )


cpdef object run_blocking(Job job):
    global prompt_calls
    cdef bint green = is_under_gevent()
    cdef Waiter waiter = GreenletWaiter() if green else Waiter.__new__(Waiter)
    cdef bint slept = False
    try:
        while not job.advance(waiter):
            slept = True
            if type(job) not in (Release, ReleaseMany, Close):
                refuse_eventlet()  # It may have patched since the client started.
            if thread_role == RUNNING_ENGINE:
                if type(job) is Release:
                    break  # It goes on by itself.
                raise FastlockError("a finalizer cannot wait for a lock on fastlock's own thread")
            if green:
                (<GreenletWaiter>waiter).sleep()
            else:
                sleep_on_thread(waiter)
        if not slept:
            # A loop of local refusals must not keep the holder from running.
            prompt_calls += 1
            if green:
                loaded_modules["gevent"].sleep(0)
            elif prompt_calls % REFUSALS_PER_YIELD == 0:
                with nogil:
                    pass
    except BaseException:
        job.abandon()
        raise
    finally:
        waiter.flush()
    return job.value


os.register_at_fork(after_in_child=_note_main_thread)
