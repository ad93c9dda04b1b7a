cimport cython

from fastlock._core.engine.door.terms cimport (
    DONE, FOREIGN_KEY, GONE, LOST, READ, SPLIT_SLOTS, UNAVAILABLE, UNKNOWN,
)
from fastlock._core.engine.door.calls cimport Text, stage_commands, stage_query
from fastlock._core.engine.door.grants cimport grant_name, grant_state
from fastlock._core.api.levels cimport levels_of
from fastlock._core.api.release cimport Release, discard, release_of
from fastlock._core.api.commands cimport command_list, key_of, replies_in

from hiredis import ReplyError

from fastlock._base.commands import foreign_key_error
from fastlock._errors import CommandError, FastlockError, NotOwner, printable


cdef list single_holds(BaseHold hold):
    if hold.grant != NULL:
        return [hold]
    if hold.extras.members.is_majority:
        raise FastlockError(
            f"lock {hold.name!r} is a RedLock, so no one server can tell whether it is held: guard "
            "the data with a lock on the server that has it"
        )
    return [one for member in hold.extras.members.holds for one in single_holds(member)]


cdef RunCommands run_commands(BaseHold hold, tuple commands, bint commits):
    if hold.handle.is_inherited():
        raise hold.not_held_error()
    cdef RunCommands job = RunCommands.__new__(RunCommands)
    cdef list holds = single_holds(hold)
    job.hold = hold
    job.guarded = holds
    job.first = holds[0]
    job.handle = job.first.handle
    for member in holds:
        if (<BaseHold>member).handle is not job.handle:
            raise FastlockError(
                f"the members of lock {hold.name!r} have different clients, so no one call can "
                "check them all: make them with one client"
            )
    job.commits = commits
    job.commands = command_list(grant_name(job.first.grant))
    job.commands.add_guards(holds)
    job.commands.add_commands(commands)
    return job


cdef object command_error(BaseHold hold, list names, list replies):
    cause = printable(str(replies.pop()))
    which = names[len(replies)].decode()
    if len(names) > 1:
        which = f"command {len(replies) + 1} of {len(names)}, {which},"
    error = CommandError(f"{which} failed under lock {hold.name!r}: {cause}")
    error.index, error.replies = len(replies), replies
    return error


cdef bint denies_key(bytes problem):
    """The server checks a script's keys before it starts. Its other NOPERM is for EVALSHA."""
    return problem.startswith(b"NOPERM") and b"to access" in problem


@cython.final
cdef class RunCommands(HoldCall):
    cdef bint advance(self, Waiter waiter) except -1:
        cdef bint finished = False
        if self.members is not None:
            finished = self.members.advance(waiter)
        elif self.request == NULL:
            self.start(waiter)
        elif self.collect():
            finished = self.finish(waiter)
        if finished:
            self.end_shielding()
        return finished

    cdef start(self, Waiter waiter):
        self.hold.check()
        for hold in self.guarded:
            for level in levels_of((<BaseHold>hold).grant):
                self.shield(level)
        self.request = stage_commands(
            self.handle.engine, self.use(waiter), self.first.grant, self.commands.take(),
            self.commands.writes, self.commits and self.first is self.hold,
        )

    cdef shield(self, BaseHold hold):
        while hold is not None:
            if hold.extras is not None and hold.extras.task is not None:
                self.shielded = self.shielded or []
                self.shielded.append(hold)
                hold.extras.commands_under_way += 1
            hold = hold.whole()

    cdef bint finish(self, Waiter waiter) except -1:
        if self.answer.outcome != DONE:
            raise self.error_of_outcome()
        if self.answer.result.has_committed:
            self.hold.close()
        cdef list replies = replies_in(self.answer.commands)
        if replies and type(replies[-1]) is ReplyError:
            raise command_error(self.hold, self.commands.names, replies)
        if not self.commits:
            self.value = replies[0]
            return True
        self.value = replies
        if self.hold.extras is not None:
            self.hold.extras.spares_body = True
        if self.hold.closed:
            return True
        cdef Release release = release_of(self.hold)
        release.quiet = True  # The commands stand, whatever becomes of it.
        self.members = release
        return release.advance(waiter)

    cdef object error_of_outcome(self):
        cdef BaseHold hold = self.hold
        if self.answer.outcome == GONE:
            if grant_state(self.first.grant) != LOST:
                return NotOwner(f"this hold of lock {hold.name!r} has been released")
            self.first.tell_lost()
            return hold.not_held_error()
        if self.answer.outcome in (FOREIGN_KEY, SPLIT_SLOTS) and self.commands.foreign_key:
            return foreign_key_error(self.commands.foreign_key, key_of(self.first))
        if self.answer.outcome == UNAVAILABLE and denies_key(self.problem or b""):
            return ValueError(
                f"no command under lock {hold.name!r} ran, since this user may not use one of "
                "their keys: a script needs the right to read and write each of them "
                f"({printable(self.problem.decode(errors='replace'))})"
            )
        if self.answer.outcome == UNKNOWN and not hold.closed:
            for level in self.shielded or ():
                (<BaseHold>level).extras.doubt = self.failure(hold.name)
            hold.get_extras().spares_body = True
            hold.tell_lost()
            discard(hold)
        return self.failure(hold.name)

    cdef end_shielding(self):
        cdef BaseHold level
        shielded, self.shielded = self.shielded, None
        for level in shielded or ():
            level.extras.commands_under_way -= 1
            if level.lost:
                level.cancel_body_soon()

    cpdef abandon(self):
        cdef bint may_have_released = self.commits and self.request != NULL
        HoldCall.abandon(self)
        if may_have_released:
            discard(self.hold)
        self.end_shielding()


@cython.final
cdef class Read(Call):
    def __cinit__(self, KeyTarget target not None, command):
        self.target = target
        self.is_about_helper = len(command) > 1 and command[1] != target.redis_key
        self.command = command_list(target.lock.name)
        self.command.add_guards([])
        self.command.add_commands((command,))

    cdef bint advance(self, Waiter waiter) except -1:
        if self.request == NULL:
            self.handle = self.target.client.session()
            self.refuse_if_closed(self.target)
            self.request = stage_query(
                self.handle.engine, self.use(waiter), &self.target.lock, READ, 0, Text(NULL, 0),
                self.command.take(),
            )
            return False
        if not self.collect():
            return False
        if self.answer.outcome == DONE:
            reply, = replies_in(self.answer.commands)
            if type(reply) is not ReplyError:
                self.value = reply
                return True
            self.problem = str(reply).encode()
        problem = self.problem or b""
        if b"WRONGTYPE" in problem or self.is_about_helper and (
            self.answer.outcome == SPLIT_SLOTS or problem.startswith(b"NOPERM")
        ):
            return True
        raise self.failure(self.target.name)
