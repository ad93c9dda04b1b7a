# The open holds, or "levels", of one grant: its outermost hold and the re-entries.

cimport cython

from fastlock._log import log


@cython.no_gc_clear
@cython.internal
cdef class Level:
    """What the registry and the supervisor need of a hold. api/hold has the rest."""
    cdef EngineHandle handle  # Its Session.
    cdef Owner owner
    cdef object key
    cdef Grant* grant  # With a reference. NULL for a composite hold.
    cdef void* next_level  # Borrowed: a hold leaves its grant's list before it is freed.
    cdef Level below  # The owner's previous hold of the same key: see api/registry.
    cdef int64_t renew_until_ns  # 0 for a fixed lease.
    cdef uint32_t sequence  # Wraps.
    cdef uint8_t closed, lost, linked, reentrant
    cdef object __weakref__

    def __del__(self):
        """Nobody can release it any more, so it must not be renewed."""
        if self.linked and not self.handle.is_inherited():
            unlink_level(self)
            if self.renew_until_ns:
                grant_report_abandoned(self.handle.engine, self.grant)

    def __dealloc__(self):
        cdef Level below = self.below, following
        self.below = None
        # One by one, since freeing a deep stack recursively would overflow the C stack.
        while below is not None and reference_count(<PyObject*>below) == 1:
            following, below.below = below.below, None
            below, following = following, None
        if self.grant != NULL and not self.handle.is_inherited():
            grant_drop_reference(self.handle.engine, self.grant)

    cdef tell_lost(self):
        raise NotImplementedError

    cdef bint is_member(self) noexcept:
        """Whether it is part of a composite hold."""
        return False

    cdef forget_owner(self):
        """Its owner has ended."""


cdef link_level(Level hold, bint reenters):
    cdef void** first = grant_levels(hold.grant)
    hold.next_level = first[0]
    first[0] = <void*>hold
    hold.linked = True
    if reenters and hold.next_level == NULL:  # The other levels have closed meanwhile.
        grant_renew_until(hold.handle.engine, hold.grant, hold.renew_until_ns)
    elif reenters:
        grant_renew_within(hold.handle.engine, hold.grant, hold.renew_until_ns, NEVER)
    # Making the hold could run the collector, and so let the loss be told without us. A
    # stale read is harmless: the event is then still to come.
    if grant_state(hold.grant) == LOST:
        hold.tell_lost()


cdef void unlink_level(Level hold) noexcept:
    """Renewal goes on for as long as any level that remains asks for it."""
    cdef void** place = grant_levels(hold.grant)
    cdef int64_t renew_until_ns = 0
    while place[0] != <void*>hold:
        place = &(<Level>place[0]).next_level
    place[0] = hold.next_level
    hold.linked = False
    cdef void* level = grant_levels(hold.grant)[0]
    cdef bint ends_grant = hold.closed and level == NULL and grant_depth(hold.grant) == 1
    if hold.renew_until_ns == 0 or ends_grant:
        return
    while level != NULL and renew_until_ns != NEVER:
        renew_until_ns = max(renew_until_ns, (<Level>level).renew_until_ns)
        level = (<Level>level).next_level
    grant_renew_within(hold.handle.engine, hold.grant, 0, renew_until_ns)


cdef tell_levels_lost(Grant* grant):
    """Unlinks them too, so that freeing them later, in any order, needs no search."""
    cdef void** first = grant_levels(grant)
    cdef Level hold
    while first[0] != NULL:
        hold = <Level>first[0]
        first[0] = hold.next_level
        hold.linked = False
        try:
            hold.tell_lost()
        except BaseException:
            log.exception("fastlock could not tell a holder of lock %r of its loss", hold.name)
