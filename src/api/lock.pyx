cimport cython

from fastlock._core.runtime.cpython cimport calling_frame
from fastlock._core.runtime.owner cimport Owner, current_owner, running_task
from fastlock._core.runtime.job cimport Job
from fastlock._core.runtime.threads cimport run_blocking
from fastlock._core.runtime.tasks cimport READY, make_resumable, run_awaited
from fastlock._core.api.options cimport make_options
from fastlock._core.api.target cimport refuse_second_init, uninitialised_error
from fastlock._core.api.release cimport exit_job
from fastlock._core.api.tracing cimport acquire_job

import copyreg

from fastlock._errors import NotOwner


cdef inline AcquireOptions block_options(bint awaited):
    """For `with lock:`, whose wait a `deadline` can end."""
    cdef AcquireOptions options = make_options(awaited)
    options.raises_when_busy = True
    return options


cdef enum Likeness:  # Of an open block to the one that is being left, least first.
    UNRELATED, SAME_PROCESS, SAME_OWNER, SAME_FRAME, SAME_FRAME_AND_OWNER


cdef Likeness likeness_of(BaseHold hold, object frame, Owner owner) noexcept:
    if frame is not None and hold.extras.frame is frame:
        return SAME_FRAME_AND_OWNER if hold.owner is owner else SAME_FRAME
    if hold.owner is owner:
        return SAME_OWNER
    return UNRELATED if hold.handle.is_inherited() else SAME_PROCESS


@cython.no_gc_clear
cdef class BaseLock:
    def __init__(self, Target target not None):
        refuse_second_init(self, self.target is not None)
        self.target = target
        target.has_lock_object = True

    def __dealloc__(self):
        if self.target is not None:
            self.target.has_lock_object = False

    cdef Target get_target(self):
        if self.target is None:
            raise uninitialised_error(self)
        return self.target

    @property
    def _target(self):
        return self.get_target()

    @property
    def name(self):
        return self.get_target().name

    def __repr__(self):
        target = self.get_target()
        fenced = ", fenced" if getattr(target, "fenced", False) else ""
        return f"<{type(self).__name__} {target.name!r} ({target.kind_name}{fenced})>"

    def __reduce__(self):
        """Even a shallow copy has a target of its own, which knows of one lock object only."""
        state = self.get_target().__reduce__(), getattr(self, "__dict__", None)
        return copyreg.__newobj__, (type(self),), state

    def __setstate__(self, state):
        (target_class, arguments), attributes = state
        BaseLock.__init__(self, target_class(*arguments))
        if attributes:
            self.__dict__.update(attributes)

    cdef Release unlock_job(self):
        cdef Release job = Release.__new__(Release)
        job.target = self.get_target()
        job.owner = current_owner()
        return job

    cdef open_block(self, BaseHold hold, object frame):
        hold.record_block(frame)
        hold.extras.in_lock_block = True
        if self.only_hold is None and not self.blocks:
            self.only_hold = hold
            return
        cdef list none_yet = []  # First, since a collection could open or close other blocks.
        if self.blocks is None:
            self.blocks = none_yet
        if self.only_hold is not None:
            self.blocks.append(self.only_hold)
            self.only_hold = None
        self.blocks.append(hold)

    cdef BaseHold close_block(self):
        cdef BaseHold hold = self.only_hold
        self.only_hold = None
        if hold is None:
            hold = self.take_likeliest_block()
        hold.extras.in_lock_block = False
        return hold

    cdef BaseHold take_likeliest_block(self):
        cdef Py_ssize_t index, chosen = 0
        cdef Likeness likeness, best = UNRELATED
        cdef BaseHold hold
        frame, owner = calling_frame(), current_owner()
        if not self.blocks:
            raise NotOwner(f"lock {self.name!r} has no open `with` block")
        for index in range(len(self.blocks) - 1, -1, -1):
            hold = <BaseHold>self.blocks[index]
            likeness = likeness_of(hold, frame, owner)
            if likeness > best or likeness == best == SAME_PROCESS:
                chosen, best = index, likeness
            if best == SAME_FRAME_AND_OWNER:
                break
        return self.blocks.pop(chosen)


cdef class BlockingLock(BaseLock):
    def lock(
        self, *, wait=None, lease=None, max_hold=None, on_lost=None, interrupt=None, label=None,
        max_waiters=None,
    ):
        """Take the lock and return its Hold. Raises LockTimeout if it is busy for all of `wait`."""
        return run_blocking(acquire_job(self.get_target(), make_options(
            False, wait, lease, max_hold, on_lost, interrupt, False, True, None, label,
            max_waiters,
        )))

    def try_lock(
        self, *, wait=0, lease=None, max_hold=None, on_lost=None, interrupt=None, label=None,
        max_waiters=None,
    ):
        """Take the lock and return its Hold, or None if it is busy for all of `wait`."""
        return run_blocking(acquire_job(self.get_target(), make_options(
            False, wait, lease, max_hold, on_lost, interrupt, False, False, None, label,
            max_waiters,
        )))

    def unlock(self):
        """Release the caller's latest hold."""
        run_blocking(self.unlock_job())

    @cython.binding(False)
    def __enter__(self):
        hold = run_blocking(acquire_job(self.get_target(), block_options(False)))
        self.open_block(hold, calling_frame())
        return hold

    @cython.binding(False)
    def __exit__(self, kind, error, traceback):
        run_blocking(exit_job(self.close_block(), error))


@cython.final
cdef class Acquisition(Operation):
    """Await it for a Hold, or use it in `async with`."""

    cdef object entering_task(self):
        cdef Owner owner = self.options.owner
        if self.block_of is not None and owner.is_task and owner.runner != NULL:
            return owner.runner_ref()  # `async with lock` has just looked it up.
        return running_task()

    cdef object outcome(self, object hold):
        if self.enters:
            (<AsyncHold>hold).enter_async(self.entering_task(), self.progress != READY)
            self.entered = hold
            if self.block_of is not None:
                self.block_of.open_block(hold, self.frame)
            else:
                self.entered.record_block(calling_frame())
        return hold

    @cython.binding(False)
    def __aenter__(self):
        self.enters = True
        self.options.raises_when_busy = True  # Even from try_lock, never enter unlocked.
        return self

    @cython.binding(False)
    def __aexit__(self, kind, error, traceback):
        if self.entered is None:
            raise NotOwner("this call was not entered with `async with`")
        return self.entered.exit_async(error)


cpdef Acquisition await_acquisition(Target target, AcquireOptions options):
    cdef Job job = acquire_job(target, options)
    cdef Acquisition acquisition = Acquisition.__new__(Acquisition)
    acquisition.job = job
    acquisition.options = options
    return acquisition


cdef class AwaitedLock(BaseLock):
    def lock(
        self, *, wait=None, lease=None, max_hold=None, on_lost=None, interrupt=None,
        cancel_on_lost=True, label=None, max_waiters=None,
    ):
        """Take the lock and return its Hold. Raises LockTimeout if it is busy for all of `wait`."""
        return await_acquisition(self.get_target(), make_options(
            True, wait, lease, max_hold, on_lost, interrupt, cancel_on_lost, True, None, label,
            max_waiters,
        ))

    def try_lock(
        self, *, wait=0, lease=None, max_hold=None, on_lost=None, interrupt=None,
        cancel_on_lost=True, label=None, max_waiters=None,
    ):
        """Take the lock and return its Hold, or None if it is busy for all of `wait`."""
        return await_acquisition(self.get_target(), make_options(
            True, wait, lease, max_hold, on_lost, interrupt, cancel_on_lost, False, None, label,
            max_waiters,
        ))

    def unlock(self):
        """Release the caller's latest hold."""
        return run_awaited(self.unlock_job())

    @cython.binding(False)
    def __aenter__(self):
        cdef Acquisition acquisition = await_acquisition(self.get_target(), block_options(True))
        acquisition.enters = True
        acquisition.block_of = self
        acquisition.frame = calling_frame()
        return acquisition

    @cython.binding(False)
    def __aexit__(self, kind, error, traceback):
        return (<AsyncHold>self.close_block()).exit_async(error)


make_resumable(Acquisition)
