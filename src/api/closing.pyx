cimport cython

from fastlock._core.engine.door.terms cimport (
    AWAIT_CLOSE, CALLING, LOCK_LOSSES_CLOSED, current_thread_role,
)
from fastlock._core.engine.door.calls cimport stage_wait
from fastlock._core.engine.door.grants cimport grant_renew_until
from fastlock._core.runtime.waiter cimport Waiter
from fastlock._core.api.session cimport LOSS_REASONS, Session
from fastlock._core.api.hold cimport BaseHold
from fastlock._core.api.bulk cimport ReleaseMany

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
        hold = reference()
        if hold is not None and hold.handle is session and not (hold.closed or hold.lost):
            hold.renew_until_ns = 0
            grant_renew_until(session.engine, hold.grant, 0)
            hold.tell_lost()
            ended.append(hold)
            log.warning("lock %r was lost: %s", hold.name, LOSS_REASONS[LOCK_LOSSES_CLOSED])
    return ended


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
                self.releases = ReleaseMany(holds if self.releases_holds else ())
            return self.releases.poll(waiter)  # Its error would only be that they are lost.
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
