# The hot methods of a lock. They are compiled so that Ctrl-C cannot fall between winning a lock
# and entering its block. fastlock/_blocking.py and fastlock/asyncio.py add the queries.

cimport cython
from cpython.object cimport PyObject

from fastlock._errors import NotOwner

cdef extern from "Python.h":
    PyObject* running_frame "(PyObject *)PyEval_GetFrame"()


cdef inline object calling_frame():
    cdef PyObject* frame = running_frame()
    return None if frame == NULL else <object>frame


cdef inline Terms block_terms(bint awaited):
    """For `with lock:`, whose wait a `deadline` can end."""
    cdef Terms terms = make_terms(awaited)
    terms.insists = True
    return terms


@cython.no_gc_clear
cdef class BaseLock:
    cdef Target target
    cdef list blocks  # The hold of each open `with lock:` block, oldest first.
    cdef BaseHold only_hold  # In place of the list, until two blocks are open at once.

    def __init__(self, Target target not None):
        refuse_second_init(self, self.target is not None)
        self.target = target
        target.has_lock_object = True

    def __dealloc__(self):
        if self.target is not None:
            self.target.has_lock_object = False

    cdef inline Target get_target(self):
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
        return f"<{type(self).__name__} {self.name!r}>"

    cdef Release unlock_job(self):
        cdef Release job = Release.__new__(Release)
        job.target = self.get_target()
        job.owner = current_owner()
        return job

    cdef open_block(self, BaseHold hold, object frame):
        hold.note_block(frame)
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
        """A `with` statement enters and exits in one frame, whichever threads run it.

        Compiled callers share a frame, so the owner counts too. Callers such as ExitStack get
        their owner's innermost block, or else the oldest.
        """
        cdef Py_ssize_t index, chosen = 0
        cdef int likeness, best = 0
        cdef BaseHold hold
        frame, owner = calling_frame(), current_owner()
        if not self.blocks:
            raise NotOwner(f"lock {self.name!r} has no open `with` block")
        for index in range(len(self.blocks) - 1, -1, -1):
            hold = <BaseHold>self.blocks[index]
            likeness = 2 * (hold.owner is owner)
            likeness += 4 * (hold.extras.frame is frame and frame is not None)
            if likeness > best or (best <= 1 and not hold.session.is_inherited()):
                chosen, best = index, max(1, likeness)
            if best == 6:
                break
        return self.blocks.pop(chosen)


cdef class BlockingLock(BaseLock):
    def lock(self, *, wait=None, lease=None, max_hold=None, on_lost=None, interrupt=None):
        """Take the lock and return its Hold. Raises LockTimeout if it is busy for all of `wait`."""
        return run_blocking(self.get_target().acquire(
            make_terms(False, wait, lease, max_hold, on_lost, interrupt, False, True)
        ))

    def try_lock(self, *, wait=0, lease=None, max_hold=None, on_lost=None, interrupt=None):
        """Take the lock and return its Hold, or None if it is busy for all of `wait`."""
        return run_blocking(self.get_target().acquire(
            make_terms(False, wait, lease, max_hold, on_lost, interrupt, False, False)
        ))

    def unlock(self):
        """Release the caller's latest hold."""
        run_blocking(self.unlock_job())

    @cython.binding(False)
    def __enter__(self):
        hold = run_blocking(self.get_target().acquire(block_terms(False)))
        self.open_block(hold, calling_frame())
        return hold

    @cython.binding(False)
    def __exit__(self, kind, error, traceback):
        run_blocking(self.close_block().exit_job(error))


@cython.final
cdef class Acquisition(Operation):
    """Await it for a Hold, or use it in `async with`."""
    cdef Terms terms
    cdef BaseLock block_of
    cdef object frame
    cdef AsyncHold entered
    cdef bint enters

    cdef object entering_task(self):
        cdef Owner owner = self.terms.owner
        if self.block_of is not None and owner.is_task and owner.runner != NULL:
            return owner.runner_ref()  # `async with lock` has just looked it up.
        return current_task()

    cdef object outcome(self, object hold):
        if self.enters:
            (<AsyncHold>hold).enter_async(self.entering_task(), self.progress != READY)
            self.entered = hold
            if self.block_of is not None:
                self.block_of.open_block(hold, self.frame)
            else:
                self.entered.note_block(calling_frame())
        return hold

    @cython.binding(False)
    def __aenter__(self):
        self.enters = self.terms.insists = True  # Even from try_lock, never enter unlocked.
        return self

    @cython.binding(False)
    def __aexit__(self, kind, error, traceback):
        if self.entered is None:
            raise NotOwner("this call was not entered with `async with`")
        return self.entered.exit_async(error)


cpdef Acquisition await_acquisition(Target target, Terms terms):
    cdef Job job = target.acquire(terms)
    cdef Acquisition acquisition = Acquisition.__new__(Acquisition)
    acquisition.job = job
    acquisition.terms = terms
    return acquisition


cdef class AwaitedLock(BaseLock):
    def lock(
        self, *, wait=None, lease=None, max_hold=None, on_lost=None, interrupt=None,
        cancel_on_lost=True,
    ):
        """Take the lock and return its Hold. Raises LockTimeout if it is busy for all of `wait`."""
        return await_acquisition(self.get_target(), make_terms(
            True, wait, lease, max_hold, on_lost, interrupt, cancel_on_lost, True
        ))

    def try_lock(
        self, *, wait=0, lease=None, max_hold=None, on_lost=None, interrupt=None,
        cancel_on_lost=True,
    ):
        """Take the lock and return its Hold, or None if it is busy for all of `wait`."""
        return await_acquisition(self.get_target(), make_terms(
            True, wait, lease, max_hold, on_lost, interrupt, cancel_on_lost, False
        ))

    def unlock(self):
        """Release the caller's latest hold."""
        return run_awaited(self.unlock_job())

    @cython.binding(False)
    def __aenter__(self):
        cdef Acquisition acquisition = await_acquisition(self.get_target(), block_terms(True))
        acquisition.enters = True
        acquisition.block_of = self
        acquisition.frame = calling_frame()
        return acquisition

    @cython.binding(False)
    def __aexit__(self, kind, error, traceback):
        return (<AsyncHold>self.close_block()).exit_async(error)


resume_by(Operation, send_to)
resume_by(Acquisition, send_to)
