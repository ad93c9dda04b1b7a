cimport cython

from fastlock._core.base.platform cimport NEVER, after, clock_ns
from fastlock._core.engine.door.terms cimport LOST, PAUSE
from fastlock._core.engine.door.calls cimport Text, stage_detach, stage_wait
from fastlock._core.engine.door.grants cimport grant_depth, grant_kind, grant_state
from fastlock._core.api.kind cimport Kind
from fastlock._core.api.options cimport duration_ns
from fastlock._core.api.session cimport Session
from fastlock._core.api.target cimport KeyTarget
from fastlock._core.api.hold cimport BaseHold, Extras
from fastlock._core.api.commands cimport field_of

from fastlock._errors import FastlockError
from fastlock._base.ticket import Ticket, ticket_field


@cython.final
cdef class Detach(LeaseCall):
    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            self.start(waiter)
        elif self.settle(waiter):
            self.value = self.ticket()
        return self.value is not None

    cdef start(self, Waiter waiter):
        cdef BaseHold hold = self.hold
        hold.check()
        self.refuse_unless_sole()
        cdef bytes field = ticket_field(field_of(hold))
        self.owner = field.decode()
        hold.check()  # Again, since another thread may have run.
        hold.close()
        self.request = stage_detach(
            self.handle.engine, self.use(waiter), hold.grant, Text(field, len(field)), self.lease_ms
        )

    cdef refuse_unless_sole(self):
        cdef BaseHold hold = self.hold
        cdef Kind kind = None if hold.grant == NULL else <Kind>grant_kind(hold.grant).definition
        if kind is None or hold.is_member():
            problem = "it is made of several locks, or is one of them"
        elif kind.record.is_shared and not kind.record.has_permits:
            problem = "it is a read lock"
        elif grant_depth(hold.grant) > 1:
            problem = "it has been re-entered, so release the other holds first"
        elif kind.other_side is not None and (<Session>self.handle).registry.top(
            hold.owner, hold.client.registry_key(hold.name, kind.other_side)
        ) is not None:
            problem = "its owner has the read lock too, so release that first"
        else:
            return
        raise FastlockError(f"this hold of lock {hold.name!r} cannot be detached: {problem}")

    cdef str ticket(self):
        cdef BaseHold hold = self.hold
        cdef KeyTarget settings = None if hold.extras is None else hold.extras.settings
        options = {}
        if hold.stripe is not None:
            options["stripe"] = hold.stripe
        if settings is not None and settings.lock.is_fenced:
            options["token_ttl_ms"] = settings.lock.token_ttl_ms
        elif settings is not None:
            options.update(permits=settings.lock.permits, idle_ttl_ms=settings.lock.idle_ttl_ms)
        kind = (<Kind>grant_kind(hold.grant).definition).name
        return str(Ticket(kind, hold.name, self.owner, self.answer.result.number, **options))


@cython.final
cdef class AwaitEnd(HoldCall):
    def __cinit__(self, BaseHold hold not None, timeout):
        self.hold = hold
        self.handle = hold.handle
        self.until_ns = NEVER
        if timeout is not None:
            self.until_ns = after(clock_ns(), duration_ns(timeout, "timeout", True))

    cdef bint has_ended(self) except -1:
        cdef BaseHold hold = self.hold
        if hold.extras.ends_term is not None and hold.extras.ends_term.flag:
            return True
        # A grant that is being committed has no time left, but may yet be kept.
        return hold.remaining_ns() == 0 and (
            hold.closed or hold.lost or hold.handle.is_inherited()
            or grant_state(hold.grant) == LOST
        )

    cdef bint advance(self, Waiter waiter) except -1:
        cdef Extras extras = self.hold.get_extras()
        cdef dict none_yet
        if self.request == NULL:  # Before looking, so that no end is missed.
            none_yet = {}
            if extras.watchers is None:
                extras.watchers = none_yet
            extras.watchers[self] = waiter
            if extras.ends_term is not None:
                extras.ends_term.waiting[self] = waiter
        if not self.has_ended():
            if self.request == NULL and clock_ns() < self.until_ns:
                self.request = stage_wait(
                    self.handle.engine, self.use(waiter), PAUSE, self.until_ns, NULL
                )
                return False
            if self.request != NULL and not self.collect():
                return False
        self.value = self.has_ended()
        self.stop_watching()
        return True

    cdef stop_watching(self):
        cdef Extras extras = self.hold.extras
        self.withdraw()
        if extras is not None and extras.watchers is not None:
            extras.watchers.pop(self, None)
            if extras.ends_term is not None:
                extras.ends_term.waiting.pop(self, None)

    cpdef abandon(self):
        self.stop_watching()
        self.finished = True
