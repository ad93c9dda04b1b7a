from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t

from fastlock._core.base.platform cimport MS, NEVER, clock_ns
from fastlock._core.base.list cimport ListNode, list_move
from fastlock._core.base.wakeup cimport (
    Wakeup, end_stagger, is_gil_slow, record_slow_gil, stagger, thread_wakeups, wake_threads,
    wakeup_wait,
)
from fastlock._core.engine.door.terms cimport (
    RUNNING_ENGINE, current_thread_role, raise_interruption,
)
from fastlock._core.engine.door.calls cimport COALESCING, submit_staged
from fastlock._core.runtime.owner cimport loaded_modules
from fastlock._core.runtime.waiter cimport Waiter, send_coalesced
from fastlock._core.runtime.greenlets cimport GreenletWaiter, is_under_gevent

import os
import threading

from fastlock._errors import FastlockError, LockTimeout

# A signal that lands on another thread does not end the main thread's sleep.
cdef int64_t SIGNAL_CHECK_NS = 50 * MS
# Waiting this long for the GIL, while none of our callers gets it, means that some thread computes.
cdef int64_t SLOW_GIL_NS = 3 * MS

cdef enum:
    REFUSALS_PER_YIELD = 256

cdef unsigned long main_thread = threading.main_thread().ident
cdef unsigned int prompt_calls = 0
cdef int64_t last_arrival_ns = 0  # The GIL guards it.


def _record_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


cdef sleep_on_thread(Waiter waiter):
    global last_arrival_ns
    cdef ListNode staged
    cdef Wakeup* wakeup = &waiter.caller.wakeup
    cdef bint was_woken = False
    # Only a hint, so read without its mutex. With a slow GIL, the others may be milliseconds away.
    cdef bint others_runnable = thread_wakeups.is_draining and not is_gil_slow()
    cdef bint on_main = <unsigned long>PyThread_get_thread_ident() == main_thread
    cdef int64_t woken_ns, arrived_ns
    if others_runnable:
        waiter.submit(COALESCING, None)
    list_move(&waiter.caller.staged, &staged)
    with nogil:
        end_stagger()
        if others_runnable:
            wake_threads(2)  # Waking takes longer than a call, so the one after next sets out now.
        if not submit_staged(&staged, True):
            was_woken = wakeup_wait(wakeup, SIGNAL_CHECK_NS if on_main else NEVER)
        if was_woken or thread_wakeups.is_draining:  # As after a hand-over, whose successor is up.
            stagger()
        woken_ns = clock_ns()
    arrived_ns = clock_ns()
    if arrived_ns - max(woken_ns, last_arrival_ns) > SLOW_GIL_NS:
        record_slow_gil()
    last_arrival_ns = arrived_ns
    if was_woken and not wake_threads(1, 1):  # It is the last of those that were woken together.
        send_coalesced(None)
    raise_interruption()
    PyErr_CheckSignals()


cpdef refuse_eventlet():
    patcher = loaded_modules.get("eventlet.patcher")
    if patcher is not None and getattr(patcher, "already_patched", None):
        raise FastlockError(
            "fastlock does not work where eventlet has monkey-patched the standard library: use "
            "gevent, threads or asyncio"
        )


cdef let_others_run(bint green):
    """A loop of local refusals must not keep the holder from running."""
    global prompt_calls
    prompt_calls += 1
    if green:
        loaded_modules["gevent"].sleep(0)
    elif prompt_calls % REFUSALS_PER_YIELD == 0:
        with nogil:
            pass


cpdef object run_blocking(Job job):
    cdef bint green = False, slept = False
    cdef Waiter waiter = None
    try:
        green = is_under_gevent()  # This can run Python code, and so a signal handler.
        waiter = GreenletWaiter() if green else Waiter.__new__(Waiter)
        while not job.advance(waiter):
            slept = True
            if not job.only_gives_up():
                refuse_eventlet()  # It may have patched since the client started.
            if current_thread_role() == RUNNING_ENGINE:
                if job.is_release():
                    break  # It goes on by itself.
                raise FastlockError("a finalizer cannot wait for a lock on fastlock's own thread")
            if green:
                (<GreenletWaiter>waiter).sleep(not job.is_release())
            else:
                sleep_on_thread(waiter)
        if not slept:
            let_others_run(green)
    except BaseException as error:
        job.abandon()
        if not slept and isinstance(error, LockTimeout):
            let_others_run(green)
        raise
    finally:
        if waiter is not None:
            waiter.flush()
    return job.value


os.register_at_fork(after_in_child=_record_main_thread)
