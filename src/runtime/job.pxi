# A job is one algorithm with the waiting taken out. A driver calls `advance` until it returns
# True, and sleeps on the wake-up in between: see threads, greenlets and tasks.

cimport cython

from fastlock._errors import FastlockError


cdef class Job:
    cdef readonly bint finished
    cdef readonly object value
    cdef readonly object error  # Set only by `poll`.

    cdef bint advance(self, Waiter waiter) except -1:
        """Do what can be done without waiting. True once `value` is set."""
        raise NotImplementedError

    cpdef abandon(self):
        """Nobody wants the result. What was won is given back, and a release still goes out."""

    cdef bint is_release(self) noexcept:
        """Whether it is one release, which goes on by itself if nobody waits for it."""
        return False

    cdef bint only_gives_up(self) noexcept:
        """Whether it releases or closes, which is allowed even where locking is refused."""
        return self.is_release()

    cdef bint poll(self, Waiter waiter) except -1:
        """Advance as part of a larger job, which decides what an error means."""
        if not self.finished:
            try:
                self.finished = self.advance(waiter)
            except FastlockError as error:
                self.error = error
                self.finished = True
        return self.finished

    def result(self):
        if self.error is not None:
            raise self.error
        return self.value

    def __class_getitem__(cls, item):
        return cls


@cython.final
cdef class Steps(Job):
    """Runs a generator that yields lists of jobs, and resumes it when one of them has finished.

    If it fails or is abandoned, so is every job that it ever yielded. The generator needs no
    clean-up of its own, which Ctrl-C could interrupt at any line.
    """
    cdef object generator
    cdef list awaited
    cdef dict started  # Used as an ordered set.
    cdef Py_ssize_t prune_at

    def __cinit__(self, generator):
        self.generator = generator
        self.started = {}
        self.prune_at = 64

    cdef bint advance(self, Waiter waiter) except -1:
        try:
            while self.awaited is None or self.any_finished(waiter):
                self.track(self.generator.send(None))
        except StopIteration as stop:
            self.value = stop.value
            return True
        except FastlockError as error:
            self.abandon()
            # The generator's frames refer to the error. That cycle would keep the caller's frame,
            # and so a lease that it left behind, referenced.
            error.__traceback__ = None
            raise error
        except BaseException:
            self.abandon()
            raise
        return False

    cdef bint any_finished(self, Waiter waiter) except -1:
        cdef bint finished = False
        for job in self.awaited:
            finished |= (<Job?>job).poll(waiter)
        return finished

    cdef track(self, list jobs):
        cdef Job job
        self.awaited = jobs
        self.started.update(dict.fromkeys(jobs))
        if len(self.started) > self.prune_at:  # A long wait makes any number of attempts.
            self.started = {
                job: None for job in self.started if not job.finished or job.value is not None
            }
            self.prune_at = 2 * len(self.started) + 64

    cpdef abandon(self):
        self.finished = True
        self.value = None
        for job in reversed(self.started):
            (<Job>job).abandon()
        self.started.clear()
