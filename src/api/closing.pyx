cimport cython

from fastlock._core.engine.door.terms cimport (
    AWAIT_CLOSE, CALLING, LOCK_LOSSES_CLOSED, current_thread_role,
)
from fastlock._core.engine.door.calls cimport stage_wait
from fastlock._core.engine.door.grants cimport grant_renew_until
from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.runtime.job cimport Steps
from fastlock._core.api.session cimport LOSS_REASONS, Session
from fastlock._core.api.hold cimport BaseHold
from fastlock._core.api.acquire cimport Acquire
from fastlock._core.api.release cimport Release, release_of

import sys

from fastlock._base.log import log


cdef list close_copy(ClientCore client, Session session):
    """Returns the holds that it has ended. Their keys are left to expire."""
    cdef BaseHold hold
    cdef list ended = []
    client.closed_in = session  # First: an acquire whose hold is not found below then sees this.
    for waiter in list(client.acquiring.values()):
        (<Waiter>waiter).wake()
    for reference in list(client.holds):
        found = reference()
        if isinstance(found, Acquire):
            if not found.finished and (<Acquire>found).handle is session:
                found.abandon()
            continue
        hold = found
        if hold is None or hold.handle is not session or hold.closed:
            continue
        if not hold.lost:
            grant_renew_until(session.engine, hold.grant, 0)
            hold.tell_lost()
            ended.append(hold)
            log.warning("lock %r was lost: %s", hold.name, LOSS_REASONS[LOCK_LOSSES_CLOSED])
        # The shared registry outlives the copy, so from now on only the copy keeps its lost holds.
        while hold is not None and hold.lost and not hold.closed:
            client.lost_holds.add(hold)
            hold.renew_until_ns = 0
            (<Session>hold.handle).registry.keep_weakly(hold)
            hold = hold.whole()
    return ended


def free_keys(list holds):
    """Side by side. Their errors would only be that they are lost."""
    cdef Release job
    cdef list jobs = [release_of(hold) for hold in holds]
    for job in jobs:
        job.leaves_open = True
    if jobs:
        yield jobs
    for job in jobs:
        if not job.finished:
            yield [job]


@cython.final
cdef class Close(Call):
    def __cinit__(self, ClientCore client not None, bint releases_holds=False):
        self.client = client
        self.releases_holds = releases_holds

    cdef bint only_gives_up(self) noexcept:
        return True

    cdef bint advance(self, Waiter waiter) except -1:
        if sys.is_finalizing():  # The supervisor, which would answer, can no longer run.
            return True
        if self.client._lender is not None:
            if self.releases is None:
                holds = close_copy(self.client, self.client.session())
                self.releases = Steps(free_keys(holds if self.releases_holds else []))
            return self.releases.poll(waiter)
        if self.request == NULL:
            self.handle = self.client.session()
            self.handle.begin_closing(self.releases_holds)
            if current_thread_role() != CALLING:
                return True
            self.request = stage_wait(self.handle.engine, self.use(waiter), AWAIT_CLOSE, 0, NULL)
            return False
        return self.collect()

    cpdef abandon(self):
        Call.abandon(self)
        if self.releases is not None:
            self.releases.abandon()
