# The driver for asyncio.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF

import warnings
from asyncio import CancelledError, get_running_loop
from contextvars import Context
from weakref import WeakValueDictionary, ref

cdef extern from "platform.h":
    ctypedef enum PySendResult:
        PYGEN_RETURN, PYGEN_ERROR, PYGEN_NEXT
    void resume_by(object cls, PySendResult (*send)(object, object, PyObject**) except PYGEN_ERROR)

cdef object posts = WeakValueDictionary()  # By id(loop). The loop's reader keeps each alive.
cdef object latest_post_ref = None


cdef inline Post resuming_post():
    """The post that resumed the running task, if one did. Asking asyncio costs a system call."""
    if resumed_sleeper != NULL and (<TaskSleeper>resumed_sleeper).resumed_in == running_context():
        return (<TaskSleeper>resumed_sleeper).post
    return None


cdef Post post_of_running_loop():
    global latest_post_ref
    cdef Post post = resuming_post()
    if post is not None:
        return post
    loop = get_running_loop()
    post = None if latest_post_ref is None else latest_post_ref()
    if post is not None and post.serves(loop):
        return post
    post = posts.get(id(loop))
    if post is None or not post.serves(loop):
        post = posts[id(loop)] = Post(loop)
        # In an empty context, or the reader would keep this caller's variables for good.
        Context().run(loop.add_reader, post.mailbox.fds[0], post.deliver_reentrantly)
    latest_post_ref = ref(post)
    return post


@cython.final
@cython.internal
cdef class TaskSleeper(LoopSleeper):
    """As much of a Future as a Task needs. The post resumes the task directly, which saves a
    callback object and a turn of the loop per call."""
    cdef public bint _asyncio_future_blocking
    cdef object wake_task
    cdef object context
    cdef PyObject* resumed_in
    cdef object cancellation

    @cython.binding(False)
    def get_loop(self):
        return self.post.loop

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
        self.get_up()
        self.cancellation = CancelledError() if msg is None else CancelledError(msg)
        self.post.loop.call_soon(self.wake_task, self, context=self.context)
        self.wake_task = self.context = None
        return True

    cdef resume(self):
        global resumed_sleeper
        wake_task, context = self.wake_task, self.context
        self.wake_task = self.context = None
        if wake_task is not None:
            resumed_sleeper, self.resumed_in = <void*>self, <PyObject*>context
            try:
                context.run(wake_task, self)
            finally:
                resumed_sleeper = NULL


cdef enum Progress:
    UNSTARTED, SUSPENDED, READY, OVER


cdef class Operation:
    """A coroutine that runs a job. Nothing happens until it is awaited."""
    cdef Job job
    cdef TaskSleeper sleeper
    cdef Progress progress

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
        """What to yield; or the result, once `progress` is OVER."""
        cdef bint first = self.progress == UNSTARTED
        cdef TaskSleeper sleeper
        if self.progress == OVER:
            raise RuntimeError("a fastlock call cannot be awaited twice")
        if first:
            self.sleeper = TaskSleeper.__new__(TaskSleeper)
            self.progress = SUSPENDED
        elif self.sleeper.wake_task is not None:
            raise RuntimeError("this fastlock call is already being awaited")
        sleeper = self.sleeper
        try:
            while self.progress != READY and not self.job.advance(sleeper):
                if sleeper.lie_down(post_of_running_loop()):
                    sleeper._asyncio_future_blocking = True
                    return sleeper
            sleeper.flush()
            if first and sleeper.post is None and type(self.job) is not Release:
                self.progress = READY
                return None  # A loop of local refusals must let the holder run.
            value = self.outcome(self.job.value)
        except BaseException:
            self.give_up()
            raise
        self.progress = OVER
        self.job = self.sleeper = None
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
            if self.sleeper is not None:
                self.sleeper.get_up()
                self.sleeper.flush()
        self.job = self.sleeper = None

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
