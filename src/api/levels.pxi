# The open holds, or "levels", of one grant: its outermost hold and the re-entries.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from fastlock._log import log

cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject* instance)


cdef link_level(BaseHold hold, bint reenters):
    hold.next_level = hold.grant.levels
    hold.grant.levels = <void*>hold
    hold.linked = True
    if reenters:  # The other levels may have closed since the grant was adopted.
        engine_lock(hold.session.engine)
        if hold.next_level == NULL or hold.renew_until_ns > hold.grant.renew_until_ns:
            hold.grant.renew_until_ns = hold.renew_until_ns
        engine_unlock(hold.session.engine)
    # Making the hold could run the collector, and so let the loss be told without us. A
    # stale read is harmless: the event is then still to come.
    if hold.grant.state == LOST:
        hold.tell_lost()


cdef void unlink_level(BaseHold hold) noexcept:
    """Renewal goes on for as long as any level that remains asks for it."""
    cdef void** place = &hold.grant.levels
    cdef int64_t renew_until_ns = 0
    while place[0] != <void*>hold:
        place = &(<BaseHold>place[0]).next_level
    place[0] = hold.next_level
    hold.linked = False
    cdef void* level = hold.grant.levels
    if hold.renew_until_ns == 0 or (hold.closed and level == NULL and hold.grant.depth == 1):
        return
    while level != NULL and renew_until_ns != NEVER:
        renew_until_ns = max(renew_until_ns, (<BaseHold>level).renew_until_ns)
        level = (<BaseHold>level).next_level
    engine_lock(hold.session.engine)
    hold.grant.renew_until_ns = min(renew_until_ns, hold.grant.renew_until_ns)
    engine_unlock(hold.session.engine)


cdef tell_levels_lost(Grant* grant):
    """Unlinks them too, so that freeing them later, in any order, needs no search."""
    cdef BaseHold hold
    while grant.levels != NULL:
        hold = <BaseHold>grant.levels
        grant.levels = hold.next_level
        hold.linked = False
        try:
            hold.tell_lost()
        except BaseException:
            log.exception("fastlock could not tell a holder of lock %r of its loss", hold.name)


cdef BaseHold level_in_use(Grant* grant):
    """None if the grant is a lease left behind: one that its owner shows no sign of knowing."""
    cdef void** place = &grant.levels
    while place[0] != NULL and not is_in_use(place[0]):
        place = &(<BaseHold>place[0]).next_level
    if place[0] == NULL:
        return None
    cdef BaseHold hold = <BaseHold>place[0]
    place[0] = hold.next_level  # Moved to the front, where the next re-entry finds it at once.
    hold.next_level = grant.levels
    grant.levels = <void*>hold
    return hold


cdef bint is_in_use(void* level) except -1:
    """Takes a borrowed pointer, so that the only reference of ours is the registry's. An open
    `with` block has a reference too."""
    cdef Py_ssize_t references = reference_count(<PyObject*>level)
    cdef BaseHold hold = <BaseHold>level
    if hold.renew_until_ns:
        return True
    while hold.is_member():
        hold = hold.whole()
        if hold is None:
            return False
        # One reference is `hold` itself, and the registry no longer has one to a lost hold.
        references = reference_count(<PyObject*>hold) - 1 + hold.lost
    cdef Target target = None if hold.extras is None else hold.extras.taken_through
    return references > 1 or (target is not None and target.has_lock_object)
