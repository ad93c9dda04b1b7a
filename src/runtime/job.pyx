cimport cython

from fastlock._errors import FastlockError


cdef class Job:
    cdef bint advance(self, Waiter waiter) except -1:
        raise NotImplementedError

    cpdef abandon(self):
        pass

    cdef bint is_release(self) noexcept:
        return False

    cdef bint only_gives_up(self) noexcept:
        return self.is_release()

    cdef bint poll(self, Waiter waiter) except -1:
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
