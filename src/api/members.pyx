cimport cython
from libc.stdint cimport int64_t

from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.api.session cimport Session
from fastlock._core.api.hold cimport BaseHold
from fastlock._core.api.release cimport Extend, discard, release_of
from fastlock._core.api.handles cimport make_hold
from fastlock._core.api.acquire cimport Acquire

from weakref import ref

from fastlock._errors import LockLost, NotOwner


@cython.final
@cython.internal
cdef class Quorum(Job):
    """Runs jobs side by side, and succeeds as soon as enough of them have."""
    cdef list running
    cdef int needed
    cdef int spare  # How many may yet be lost without the whole being lost.
    cdef object trouble

    def __cinit__(self, list jobs, int needed):
        self.running = jobs
        self.needed = needed
        self.spare = len(jobs) - needed

    cdef bint advance(self, Waiter waiter) except -1:
        cdef Job job
        cdef list running = []
        for job in self.running:
            if not job.poll(waiter):
                running.append(job)
            elif job.error is None:
                self.needed -= 1
            elif isinstance(job.error, NotOwner):
                self.spare -= 1
            else:
                self.trouble = job.error
        self.running = running
        if self.needed <= 0:
            return True
        if running:
            return False
        raise LockLost() if self.spare < 0 else self.trouble


@cython.final
cdef class QuorumMembers(Members):
    cdef admit_latecomers(self):
        cdef Acquire job
        cdef list none_yet = []
        joining, self.joining = self.joining, none_yet  # Taken, so that no other thread polls them.
        for job in joining:
            if not job.poll(job.waiter):
                job.keep_running()
            elif job.value is not None:
                (<BaseHold>job.value).get_extras().whole_ref = self.hold_ref
            if self.released:  # By another thread, while one of those steps let go of the GIL.
                job.abandon()
            elif not job.finished:
                self.joining.append(job)
            elif job.value is not None:
                self.holds.append(job.value)

    cdef int64_t remaining_ns(self) except -1:
        if self.joining:
            self.admit_latecomers()
        spans_ns = sorted([(<BaseHold>member).remaining_ns() for member in self.holds])
        return spans_ns[-self.quorum]

    cdef Job release(self, Waiter waiter):
        cdef Job job
        self.released = True
        for job in self.joining:
            job.abandon()
        self.joining = []
        jobs = [release_of(member) for member in reversed(self.holds)]
        for job in jobs:
            job.poll(waiter)
        return Quorum(jobs, self.quorum)

    cdef Job extend(self, int64_t lease_ms):
        return Quorum([Extend(member, lease_ms) for member in self.holds], self.quorum)


@cython.final
cdef class Combine(Job):
    def __cinit__(
        self, Target target not None, AcquireOptions options not None, list holds, int quorum,
        list joining, bint is_majority,
    ):
        self.target = target
        self.options = options
        self.members = QuorumMembers.__new__(QuorumMembers)
        self.members.holds = [<BaseHold?>member for member in holds]
        self.members.joining = [<Acquire?>job for job in joining]
        self.members.quorum = quorum
        self.members.is_majority = is_majority

    cdef bint advance(self, Waiter waiter) except -1:
        cdef QuorumMembers members = self.members
        for job in members.joining:
            (<Job>job).poll(waiter)  # One that has not begun has no waiter of its own yet.
        if members.remaining_ns() <= 0:  # Which also sees that the latecomers' wins are renewed.
            return True
        cdef Session session = self.target.client.session()
        cdef BaseHold hold = make_hold(self.target, session, self.options)
        hold.get_extras().members = members
        members.hold_ref = ref(hold)
        session.registry.add(hold)
        self.value = hold
        for member in members.holds:
            (<BaseHold>member).get_extras().whole_ref = members.hold_ref
        hold.review_members()  # One may have been lost before it knew whom to tell.
        return True

    cpdef abandon(self):
        if self.value is not None:
            discard(<BaseHold>self.value)
            self.value = None
