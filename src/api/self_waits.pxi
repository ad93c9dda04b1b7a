# A wait behind a hold of this very process. Renewal would let such a deadlock block every other
# process too, so it raises where it is certain, and is logged where it is only possible.
#
# All of this runs on the waiter's own stack.

from asyncio import current_task
from weakref import WeakKeyDictionary

from fastlock._errors import FastlockError
from fastlock._log import log

cdef object logged_places = WeakKeyDictionary()  # Hold -> where others have waited long for it.


cdef refuse_wait_on_own_hold(NamedTarget target, Session session, Terms terms):
    """Before an endless wait. Holds of other owners are looked for only once it has grown long."""
    if target.key is target.name:
        refuse_wait_on_stack(session.ledger.top(terms.owner, target.key), terms)
        return
    refuse_wait_on_stack(session.ledger.top(terms.owner, (target.name, "write")), terms)
    if target.kind != READ:
        refuse_wait_on_stack(session.ledger.top(terms.owner, (target.name, "read")), terms)


cdef inline refuse_wait_on_stack(BaseHold hold, Terms terms):
    while hold is not None:
        refuse_certain_deadlock(hold, terms)
        hold = hold.below


cdef refuse_certain_deadlock(BaseHold level, Terms terms):
    """For an endless wait that `level` excludes."""
    cdef BaseHold hold = level
    cdef bint excludes = terms.majority_key is None
    if level.renew_until_ns != NEVER or level.left_ns() == 0:
        return
    while hold is not None:
        # One server's vote keeps a RedLock out only as part of that RedLock's majority.
        excludes = excludes or hold.key == terms.majority_key
        frame = hold.block_frame()
        if excludes and frame is not None and is_waiting_frame(frame, terms.awaited):
            raise FastlockError(
                f"lock {level.name!r} would wait for ever for the `with` block that the caller is "
                f"inside{place_of(frame, ', at ')}: pass the hold down, or take a re-entrant lock "
                "as the same owner"
            )
        hold = hold.whole()


cdef bint is_waiting_frame(object wanted, bint awaited) except -1:
    """Whether the frame cannot go on until this call returns. Those below a task can."""
    outermost = None
    if awaited:
        task = current_task()
        outermost = None if task is None else getattr(task.get_coro(), "cr_frame", None)
        if outermost is None:
            return False
    frame = calling_frame()
    while frame is not None and frame is not wanted and frame is not outermost:
        frame = frame.f_back
    return frame is wanted


cdef review_long_wait(NamedTarget target, Terms terms):
    cdef Terms call = terms.of_call()
    cdef BaseHold hold
    cdef list holds = local_holds_against(target)
    if call.is_endless():
        for hold in holds:
            refuse_certain_deadlock(hold, terms)
    if not holds or call.logged_wait:
        return
    call.logged_wait = True
    hold = holds[-1]  # The outermost level, as a rule.
    while (whole := hold.whole()) is not None:
        hold = whole
    place = place_of(calling_frame(), " at ")
    places = logged_places.setdefault(hold, set())
    if place not in places:
        places.add(place)
        log.warning(
            "%s has waited %.1f s%s for lock %r, which this very process holds: taken by %s%s. "
            "If that holder waits for this caller, neither will ever go on",
            current_owner().describe(), (clock_ns() - call.called_ns) / 1e9, place, target.name,
            hold.owner.describe(), place_of(hold.block_frame(), ", whose `with` block is at "),
        )


cdef list local_holds_against(NamedTarget target):
    """The open holds of every client of the target's server that keep it out."""
    cdef Session session
    cdef Buffer grants = Buffer(NULL, 0, 0)
    cdef Grant* grant
    cdef void* level
    cdef size_t index
    cdef list holds = []
    for session in list(running_sessions):
        if session.place != target.client._place or session.is_inherited():
            continue
        grants.size = 0
        engine_lock(session.engine)
        put_held_grants(session.engine, target.encoded, target.kind, &grants)
        for index in range(grants.size // sizeof(Grant*)):
            grant = (<Grant**>grants.data)[index]
            if grant.levels == NULL or (grant.kind == READ and target.kind == READ):
                (<Grant**>grants.data)[index] = NULL
        engine_unlock(session.engine)
        # Their levels keep the rest alive, since nothing in this loop can run Python.
        for index in range(grants.size // sizeof(Grant*)):
            grant = (<Grant**>grants.data)[index]
            level = NULL if grant == NULL else grant.levels
            while level != NULL:
                holds.append(<BaseHold>level)
                level = (<BaseHold>level).next_level
    buffer_free(&grants)
    return holds


cdef str place_of(object frame, str lead):
    """The innermost line outside fastlock, after `lead`; or nothing if there is none."""
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] != "fastlock":
            return f"{lead}{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
