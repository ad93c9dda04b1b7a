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


cdef sleep_on_thread(Sleeper sleeper):
    cdef Hook staged
    cdef Bell* bell = &sleeper.bell
    cdef bint was_called, was_last = False
    cdef bint others_called = thread_mailbox.signalled  # Only a hint, so read without its mutex.
    cdef bint on_main = <unsigned long>PyThread_get_thread_ident() == main_thread
    cdef int64_t woken_ns = 0
    if others_called:
        sleeper.gather()
    list_move(&sleeper.staged, &staged)
    with nogil:
        open_gate()
        if others_called:
            wake_threads(2)  # Waking takes longer than a call, so the one after next sets out now.
        submit_staged(&staged, True)
        was_called = bell_sleep(bell, SIGNAL_CHECK_NS if on_main else NEVER)
        if bell.errand != NULL:
            # Counts as arrived already, so that no other thread waits for this round trip.
            was_last, was_called = not wake_threads(1, was_called), False
            run_errand(<Link*>bell.errand)
            bell.errand = NULL
            pass_gate()
        elif was_called:
            woken_ns = pass_gate()
    if was_called:
        was_last = not wake_threads(INT_MAX if clock_ns() - woken_ns > SLOW_GIL_NS else 1, 1)
    if was_last:
        send_gathered()
    PyErr_CheckSignals()


@cython.final
@cython.internal
cdef class GreenletSleeper(LoopSleeper):
    cdef object waiter

    cdef sleep(self):
        gevent = loaded_modules["gevent"]
        hub = gevent.get_hub()
        cdef tuple known = thread_storage().get(GreenletSleeper)
        if known is None or not (<Post>known[0]).serves(hub):
            known = thread_storage()[GreenletSleeper] = watch_from_hub(hub)
        post, watcher = known
        self.waiter = gevent.hub.Waiter()
        try:
            if self.lie_down(post):
                watcher.ref = True
                self.waiter.get()
        finally:
            self.get_up()
            # With nobody asleep the watcher must not keep the hub running.
            watcher.ref = len((<Post>post).sleepers) > 0

    cdef resume(self):
        self.waiter.switch(None)


cdef tuple watch_from_hub(hub):
    cdef Post post = Post(hub)
    watcher = hub.loop.io(post.mailbox.fds[0], 1)
    watcher.start(post.deliver)
    post.stop_watching = watcher.stop
    return post, watcher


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
    cdef Sleeper sleeper = GreenletSleeper() if green else Sleeper.__new__(Sleeper)
    cdef bint slept = False
    try:
        while not job.advance(sleeper):
            slept = True
            if type(job) not in (Release, ReleaseMany, Close):
                refuse_eventlet()  # It may have patched since the client started.
            if thread_duty == RUNNING_ENGINE:
                if type(job) is Release:
                    break  # It goes on by itself.
                raise FastlockError("a finalizer cannot wait for a lock on fastlock's own thread")
            if green:
                (<GreenletSleeper>sleeper).sleep()
            else:
                sleep_on_thread(sleeper)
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
        sleeper.flush()
    return job.value


os.register_at_fork(after_in_child=_note_main_thread)
