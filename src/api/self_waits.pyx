cimport cython

from fastlock._core.base.platform cimport NEVER, clock_ns
from fastlock._core.base.buffer cimport Buffer, buffer_free
from fastlock._core.engine.door.grants cimport grant_acquired_ns, put_holding_levels
from fastlock._core.runtime.cpython cimport calling_frame
from fastlock._core.runtime.owner cimport current_owner, running_task
from fastlock._core.api.levels cimport Level
from fastlock._core.api.session cimport running_sessions
from fastlock._core.api.hold cimport BaseHold

from fastlock._errors import FastlockError, NotOwner
from fastlock._base.log import log

cdef enum:
    MAX_LOGGED_WAITS = 1024

cdef set logged_waits = set()  # Which hold was waited for, and where.


cdef refuse_wait_on_own_hold(KeyTarget target, Session session, AcquireOptions options):
    if not target.kind.record.is_shared:
        refuse_wait_on_stack(session.registry.top(options.owner, target.key), options)
    if target.kind.other_side is not None:
        other_key = target.client.registry_key(target.name, target.kind.other_side)
        refuse_wait_on_stack(session.registry.top(options.owner, other_key), options)


cdef inline refuse_wait_on_stack(Level hold, AcquireOptions options):
    while hold is not None:
        refuse_certain_deadlock(<BaseHold>hold, options)
        hold = hold.below


cdef refuse_certain_deadlock(BaseHold level, AcquireOptions options):
    """For an endless wait that `level` excludes."""
    cdef BaseHold hold = level
    cdef bint excludes = options.majority_key is None
    if level.renew_until_ns != NEVER or level.remaining_ns() == 0:
        return
    while hold is not None:
        # One server's vote keeps a RedLock out only as part of that RedLock's majority.
        excludes = excludes or hold.key == options.majority_key
        frame = hold.block_frame()
        if excludes and frame is not None and is_waiting_frame(frame, options.awaited):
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
        task = running_task()
        outermost = None if task is None else getattr(task.get_coro(), "cr_frame", None)
        if outermost is None:
            return False
    frame = calling_frame()
    while frame is not None and frame is not wanted and frame is not outermost:
        frame = frame.f_back
    return frame is wanted


cdef refuse_wait_on_own_permits(list holds, int64_t permits, AcquireOptions options):
    cdef BaseHold hold
    cdef list own = [
        hold for hold in holds
        if hold.block_frame() is not None and is_waiting_frame(hold.block_frame(), options.awaited)
        and hold.renew_until_ns == NEVER
    ]
    if own and len(own) >= permits:
        refuse_certain_deadlock(own[0], options)


cdef review_long_wait(KeyTarget target, AcquireOptions options, int64_t stored_permits):
    cdef AcquireOptions call = options.of_call()
    cdef Holders holders = local_holders(target)
    cdef int64_t permits = stored_permits - 1 if stored_permits else target.lock.permits
    if target.kind.record.has_permits:  # Waiting behind other holders is what it is for.
        if call.is_endless():
            refuse_wait_on_own_permits(holders.renewed, permits, options)
        return
    if call.is_endless():
        for hold in holders.renewed:
            refuse_certain_deadlock(hold, options)
    if holders.owner is None or call.logged_wait:
        return
    call.logged_wait = True
    place = place_of(calling_frame(), " at ")
    if (target.name, holders.acquired_ns, place) not in logged_waits:
        if len(logged_waits) >= MAX_LOGGED_WAITS:
            logged_waits.clear()
        logged_waits.add((target.name, holders.acquired_ns, place))
        log.warning(
            "%s has waited %.1f s%s for lock %r, which this very process holds: taken by %s%s. "
            "If that holder waits for this caller, neither will ever go on",
            current_owner().describe(), (clock_ns() - call.called_ns) / 1e9, place, target.name,
            holders.owner.describe(), place_of(holders.frame, ", whose `with` block is at "),
        )


cdef str other_owner_of(Target target, Owner caller):
    cdef BaseHold hold
    for hold in target.open_holds():
        if hold.owner is not caller and hold.remaining_ns() > 0:
            return hold.owner.describe()
    # The registry forgets an owner that has ended, but the engine still has its grant.
    cdef Holders holders = local_holders(
        target if isinstance(target, KeyTarget) else target.first_key()
    )
    if holders.owner is not None and holders.owner is not caller:
        return holders.owner.describe()
    return "its Hold is gone, so it is left to expire" if holders.has_abandoned else None


cdef object not_owner_error(Target target, Owner caller):
    problem = f"lock {target.name!r} is not held by the caller"
    if (other := other_owner_of(target, caller)) is None:
        return NotOwner(problem)
    return NotOwner(
        f"{problem}, but by another owner in this process ({other}). Each thread, task and context "
        "is an owner, as a notebook's cell can be: keep the Hold that lock() returns, and call "
        "hold.unlock(), which any owner may"
    )


@cython.final
@cython.internal
cdef class Holders:
    """It refers to no hold with a fixed lease, since that would let its owner re-enter it."""
    cdef list renewed
    cdef Owner owner  # This and the next two describe the last one found, as a rule the outermost.
    cdef object frame
    cdef int64_t acquired_ns
    cdef bint has_abandoned  # A grant with no open hold.

    cdef add(self, BaseHold hold):
        self.acquired_ns = grant_acquired_ns(hold.grant)
        if hold.renew_until_ns:
            self.renewed.append(hold)
        while (whole := hold.whole()) is not None:
            hold = whole
        self.owner, self.frame = hold.owner, hold.block_frame()


cdef Holders local_holders(KeyTarget target):
    """The open holds of every client of the target's server that keep it out."""
    cdef Session session
    cdef Buffer found = Buffer(NULL, 0, 0)
    cdef void* level
    cdef size_t index
    cdef Holders holders = Holders.__new__(Holders)
    holders.renewed = []
    for session in list(running_sessions):
        if session.place != target.client._place or session.is_inherited():
            continue
        found.size = 0
        put_holding_levels(session.engine, &target.lock, &found)
        for index in range(found.size // sizeof(void*)):  # Nothing in this loop can run Python.
            level = (<void**>found.data)[index]
            holders.has_abandoned |= level == NULL
            while level != NULL:
                holders.add(<BaseHold>level)
                level = (<BaseHold>level).next_level
    buffer_free(&found)
    return holders


cdef str place_of(object frame, str lead):
    """The innermost line outside fastlock, after `lead`; or nothing if there is none."""
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] != "fastlock":
            return f"{lead}{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
