# A hold made of other holds, of which `quorum` must stand: all for a multi-lock, a majority for a
# RedLock.

cimport cython
from libc.stdint cimport int64_t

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

    cdef bint advance(self, Sleeper sleeper) except -1:
        cdef Job job
        cdef list running = []
        for job in self.running:
            if not job.poll(sleeper):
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
@cython.internal
cdef class Group:
    cdef list members
    cdef list joining  # Acquire jobs that had not answered when the quorum was reached.
    cdef int quorum
    cdef bint released
    cdef object hold_ref

    cdef admit_latecomers(self):
        cdef Acquire job
        cdef list none_yet = []
        joining, self.joining = self.joining, none_yet  # Taken, so that no other thread polls them.
        for job in joining:
            if not job.poll(job.sleeper):
                job.keep_running()
            elif job.value is not None:
                (<BaseHold>job.value).get_extras().whole_ref = self.hold_ref
            if self.released:  # By another thread, while one of those steps let go of the GIL.
                job.abandon()
            elif not job.finished:
                self.joining.append(job)
            elif job.value is not None:
                self.members.append(job.value)

    cdef int64_t left_ns(self) except -1:
        if self.joining:
            self.admit_latecomers()
        spans_ns = sorted([(<BaseHold>member).left_ns() for member in self.members])
        return spans_ns[-self.quorum]

    cdef Quorum release(self, Sleeper sleeper):
        cdef Job job
        self.released = True
        for job in self.joining:
            job.abandon()
        self.joining = []
        jobs = [release_of(member) for member in reversed(self.members)]
        for job in jobs:
            job.poll(sleeper)
        return Quorum(jobs, self.quorum)

    cdef Quorum extend(self, int64_t lease_ms):
        return Quorum([Extend(member, lease_ms) for member in self.members], self.quorum)


@cython.final
cdef class Combine(Job):
    """Make one hold of the members' holds. The result is None if too few of them still stand."""
    cdef Target target
    cdef Terms terms
    cdef Group group

    def __cinit__(
        self, Target target not None, Terms terms not None, list members, int quorum, list joining
    ):
        self.target = target
        self.terms = terms
        self.group = Group.__new__(Group)
        self.group.members = [<BaseHold?>member for member in members]
        self.group.joining = [<Acquire?>job for job in joining]
        self.group.quorum = quorum

    cdef bint advance(self, Sleeper sleeper) except -1:
        cdef Group group = self.group
        for job in group.joining:
            (<Job>job).poll(sleeper)  # One that has not begun has no sleeper of its own yet.
        if group.left_ns() <= 0:  # Which also sees that the latecomers' wins are renewed.
            return True
        cdef BaseHold hold = make_hold(self.target, self.target.client._session(), self.terms)
        hold.get_extras().group = group
        group.hold_ref = ref(hold)
        hold.session.ledger.add(hold)
        self.value = hold
        for member in group.members:
            (<BaseHold>member).get_extras().whole_ref = group.hold_ref
        hold.review_members()  # One may have been lost before it knew whom to tell.
        return True

    cpdef abandon(self):
        if self.value is not None:
            (<BaseHold>self.value).discard()
            self.value = None
