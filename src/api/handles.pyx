cimport cython

from fastlock._core.base.platform cimport NEVER
from fastlock._core.runtime.cpython cimport asyncio_module, calling_frame
from fastlock._core.runtime.owner cimport running_task
from fastlock._core.runtime.threads cimport run_blocking
from fastlock._core.runtime.tasks cimport run_awaited
from fastlock._core.api.options cimport lease_ms
from fastlock._core.api.hold cimport Extras
from fastlock._core.api.release cimport Extend, Release, discard, enter_block, exit_job, release_of
from fastlock._core.api.guarded cimport run_commands
from fastlock._core.api.ending cimport AwaitEnd, Detach

from fastlock._core.runtime.tasks import refuse_trio


cdef BaseHold make_hold(Target target, Session session, AcquireOptions options):
    cdef BaseHold hold
    if options.awaited:
        hold = AsyncHold.__new__(AsyncHold)
    else:
        hold = Hold.__new__(Hold)
    hold.client = target.client
    hold.handle = session
    hold.owner = options.owner
    hold.key = target.key
    hold.renew_until_ns = 0 if options.lease_ms else NEVER
    if options.awaited and not options.cancel_on_lost:
        hold.get_extras().spares_body = True
    if options.on_lost is not None:
        hold.get_extras().on_lost = options.on_lost
        hold.extras.loop = options.loop
    if options.is_term:
        hold.get_extras().ends_term = options.interrupt
    if options.lease_ms and target.has_lock_object:
        hold.get_extras().taken_through = target
    return hold


@cython.final
cdef class Hold(BaseHold):
    """One acquisition of a lock."""

    def unlock(self):
        """Release, from any thread. A second call does nothing."""
        run_blocking(release_of(self))

    def extend(self, *, lease):
        """Make the lock last for at least `lease` from now."""
        run_blocking(Extend(self, lease_ms(lease)))

    def execute(self, *command):
        """Run one Redis command, only if the server still has this hold. Returns its reply."""
        return run_blocking(run_commands(self, (command,), False))

    def commit(self, *commands):
        """Run these commands like `execute`, and release, in one step. Returns their replies."""
        return run_blocking(run_commands(self, commands, True))

    def detach(self, *, lease):
        """End this hold, but leave the lock taken for `lease`. Returns a ticket for `adopt`."""
        return run_blocking(Detach(self, lease_ms(lease)))

    def wait_lost(self, timeout=None):
        """Sleep until this hold has ended. False if `timeout` passes first."""
        return run_blocking(AwaitEnd(self, timeout))

    def __enter__(self):
        enter_block(self)
        self.record_block(calling_frame())
        return self

    def __exit__(self, kind, error, traceback):
        run_blocking(exit_job(self, error))


@cython.final
cdef class AsyncHold(BaseHold):
    """One acquisition of a lock."""

    def unlock(self):
        """Release, from any task. A second call does nothing."""
        return run_awaited(release_of(self))

    def extend(self, *, lease):
        """Make the lock last for at least `lease` from now."""
        return run_awaited(Extend(self, lease_ms(lease)))

    def execute(self, *command):
        """Run one Redis command, only if the server still has this hold. Returns its reply."""
        return run_awaited(run_commands(self, (command,), False))

    def commit(self, *commands):
        """Run these commands like `execute`, and release, in one step. Returns their replies."""
        return run_awaited(run_commands(self, commands, True))

    def detach(self, *, lease):
        """End this hold, but leave the lock taken for `lease`. Returns a ticket for `adopt`."""
        return run_awaited(Detach(self, lease_ms(lease)))

    def wait_lost(self, timeout=None):
        """Sleep until this hold has ended. False if `timeout` passes first."""
        return run_awaited(AwaitEnd(self, timeout))

    cdef enter_async(self, object task, bint just_won):
        if task is None and not self.get_extras().spares_body:
            discard(self)
            raise RuntimeError(
                "`async with` a lock needs a task to cancel on a loss, and asyncio knows of none, "
                "as with nest_asyncio on Python 3.14: use lock(cancel_on_lost=False)"
            )
        if not self.get_extras().spares_body:
            self.extras.earlier_cancellations = task.cancelling()
            self.extras.task = task
        if just_won and not self.lost:
            return
        try:
            enter_block(self)
        except BaseException:
            self.extras.task = None
            raise

    cdef Operation exit_async(self, object error):
        cdef Release job = exit_job(self, error)
        cdef Extras extras = self.extras
        if extras is not None and extras.task is not None:
            task, extras.task = extras.task, None
            if extras.cancelled_task and task.uncancel() <= extras.earlier_cancellations:
                if isinstance(error, asyncio_module().CancelledError):
                    job.cause = error
        if isinstance(error, GeneratorExit):  # A coroutine that is being closed cannot wait.
            job.abandon()
            job = exit_job(self, error)
        return run_awaited(job)

    async def __aenter__(self):
        refuse_trio()
        self.enter_async(running_task(), False)
        self.record_block(calling_frame())
        return self

    def __aexit__(self, kind, error, traceback):
        return self.exit_async(error)
