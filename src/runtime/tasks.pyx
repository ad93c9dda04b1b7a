cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF

from fastlock._core.runtime.cpython cimport (
    PYGEN_ERROR, PYGEN_NEXT, PYGEN_RETURN, PySendResult, asyncio_module, resume_by, running_context,
)
from fastlock._core.runtime.owner cimport (
    Resumption, forget_resumption, loaded_modules, resumption, running_task,
)
from fastlock._core.runtime.notifier cimport LoopNotifier

import warnings
from contextvars import Context
from weakref import WeakValueDictionary, ref

from fastlock._errors import FastlockError, LockTimeout

cdef object notifiers = WeakValueDictionary()  # By id(loop). The loop's reader keeps each alive.
cdef object latest_notifier_ref = None


def refuse_trio():
    """Raises in a task of Trio's, unless that runs an asyncio task."""
    if "trio" not in loaded_modules or running_task() is not None:
        return
    try:
        loaded_modules["trio"].lowlevel.current_task()
    except (AttributeError, RuntimeError):  # It is still being imported, or is not running here.
        return
    raise FastlockError(
        "fastlock.asyncio cannot be awaited under Trio: run on asyncio, which AnyIO can too, or "
        "use fastlock.Client inside trio.to_thread.run_sync"
    )


cdef LoopNotifier notifier_of_running_loop():
    global latest_notifier_ref
    cdef LoopNotifier notifier
    cdef Resumption* resumed = resumption()
    if resumed.context == running_context():
        return <LoopNotifier>resumed.notifier
    loop = asyncio_module().get_running_loop()
    notifier = None if latest_notifier_ref is None else latest_notifier_ref()
    if notifier is not None and notifier.serves(loop):
        return notifier
    notifier = notifiers.get(id(loop))
    if notifier is None or not notifier.serves(loop):
        notifier = notifiers[id(loop)] = LoopNotifier(loop)
        # In an empty context, or the reader would keep this caller's variables for good.
        Context().run(loop.add_reader, notifier.fd, notifier.deliver_reentrantly)
    latest_notifier_ref = ref(notifier)
    return notifier


@cython.final
cdef class TaskWaiter(LoopWaiter):
    @cython.binding(False)
    def get_loop(self):
        return self.notifier.loop

    @cython.binding(False)
    def add_done_callback(self, callback, *, context):
        self.wake_task = callback
        self.context = context

    def done(self):
        return self.wake_task is None

    def cancelled(self):
        return self.cancellation is not None

    @cython.binding(False)
    def result(self):
        cancellation, self.cancellation = self.cancellation, None
        if cancellation is not None:
            raise cancellation

    def cancel(self, msg=None):
        if self.wake_task is None:
            return False
        self.unsuspend()
        self.cancellation = asyncio_module().CancelledError(*(() if msg is None else (msg,)))
        self.notifier.loop.call_soon(self.wake_task, self, context=self.context)
        self.wake_task = self.context = None
        return True

    cdef resume(self):
        wake_task, context = self.wake_task, self.context
        self.wake_task = self.context = None
        if wake_task is not None:
            notifier = self.notifier  # Kept, since the record only borrows it.
            resumption()[0] = Resumption(
                <PyObject*>context, <PyObject*>notifier.loop, <PyObject*>notifier
            )
            try:
                context.run(wake_task, self)
            finally:
                forget_resumption()


cdef class Operation:
    """A coroutine that runs a job. Nothing happens until it is awaited."""

    def __del__(self):
        if self.progress == UNSTARTED:
            warnings.warn("a fastlock call was never awaited, so it did nothing", RuntimeWarning)
        else:
            self.close()

    def __class_getitem__(cls, item):
        return cls

    cdef object outcome(self, object value):
        return value

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        value = self.step()
        if self.progress == OVER:
            raise StopIteration(value)
        return value

    cdef object step(self):
        cdef bint first = self.progress == UNSTARTED
        cdef TaskWaiter waiter
        if self.progress == OVER:
            raise RuntimeError("a fastlock call cannot be awaited twice")
        if first:
            self.waiter = TaskWaiter.__new__(TaskWaiter)
            self.progress = SUSPENDED
        elif self.waiter.wake_task is not None:
            raise RuntimeError("this fastlock call is already being awaited")
        waiter = self.waiter
        # A loop of local refusals must let the holder run.
        cdef bint must_yield = first and not self.job.is_release()
        try:
            if first and "trio" in loaded_modules and running_task() is None:
                refuse_trio()
            if self.refusal is not None:
                raise self.refusal
            while self.progress != READY and not self.job.advance(waiter):
                if waiter.suspend(notifier_of_running_loop()):
                    waiter._asyncio_future_blocking = True
                    return waiter
                if must_yield:
                    return None
            waiter.flush()
            if must_yield:
                self.progress = READY
                return None
            value = self.outcome(self.job.value)
        except BaseException as error:
            if must_yield and isinstance(error, LockTimeout):
                self.refusal = error
                return None
            self.give_up()
            raise
        self.progress = OVER
        self.job = self.waiter = None
        return value

    def send(self, _):
        return next(self)

    def throw(self, error, value=None, traceback=None):
        self.give_up()
        raise error if value is None else value

    def close(self):
        if self.progress == UNSTARTED:
            self.progress = OVER
        self.give_up()

    cdef give_up(self):
        if self.progress != OVER:
            self.progress = OVER
            self.job.abandon()
            if self.waiter is not None:
                self.waiter.unsuspend()
                self.waiter.flush()
        self.job = self.waiter = self.refusal = None

    cdef refuse(self, str advice):
        self.close()
        raise TypeError(f"this fastlock call did nothing, since it was not awaited: {advice}")

    def __bool__(self):
        if self.progress == UNSTARTED:
            self.refuse("put `await` before it")
        return True

    def __enter__(self):
        self.refuse("write `async with`")

    def __exit__(self, *_):
        self.refuse("write `async with`")


cdef PySendResult send_to(object operation, object _, PyObject** result) except PYGEN_ERROR:
    result[0] = NULL
    value = (<Operation>operation).step()
    Py_INCREF(value)
    result[0] = <PyObject*>value
    return PYGEN_RETURN if (<Operation>operation).progress == OVER else PYGEN_NEXT


cpdef Operation run_awaited(Job job):
    cdef Operation operation = Operation.__new__(Operation)
    operation.job = job
    return operation


cdef make_resumable(object operation_class):
    resume_by(operation_class, send_to)


make_resumable(Operation)
