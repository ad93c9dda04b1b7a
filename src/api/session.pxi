# One engine, for one client in one process, and the calls by which fastlock/_supervisor.py does
# for it what needs Python.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_SetFromErrno
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from posix.unistd cimport usleep

import os

cdef int64_t MIN_SILENCE_NS = 250 * MS  # Below this, a busy machine would look like a dead link.

cdef enum:
    MAX_EVENTS_AT_ONCE = 1024

cdef dict LOSS_REASONS = {
    LOST_EXPIRED: "its lease ran out",
    LOST_GONE: "its key is gone from the server",
    LOST_UNRENEWED: "it could not be renewed in time",
    LOST_CLOSED: "its client was closed",
}


cdef MetricsBlock* block_in(unsigned char[::1] memory) except NULL:
    return <MetricsBlock*>&memory[memory.shape[0] - sizeof(MetricsBlock)]


@cython.final
cdef class Session:
    cdef Engine* engine
    cdef unsigned int generation
    cdef uint64_t last_number
    cdef bint gathers  # It is in gathering_sessions.
    cdef Ledger ledger
    cdef list own_blocks
    cdef list pooled_blocks
    cdef object tell  # Called with (on_lost, hold, loop). Never raises.
    cdef object __weakref__

    def __cinit__(
        self, *, bytes client_id, int64_t lease_ms, int64_t timeout_ns, int64_t retry_ns,
        bint follows_replicas, bint broadcasts, int group_count, list pooled_blocks, object tell,
    ):
        cdef Engine* engine = engine_new()
        self.engine = engine
        self.generation = fork_generation
        self.ledger = Ledger()
        self.tell = tell
        memcpy(engine.client_id, <char*>client_id, CLIENT_ID_BYTES)
        engine.lease_ms = lease_ms
        engine.timeout_ns = timeout_ns
        engine.retry_ns = retry_ns
        # Silence is given up on early enough to try again on a new connection.
        engine.silence_ns[<int>COMMANDING] = max(MIN_SILENCE_NS, timeout_ns // 2)
        engine.silence_ns[<int>LISTENING] = engine.silence_ns[<int>COMMANDING]
        engine.silence_ns[<int>RENEWING] = max(
            MIN_SILENCE_NS, min(timeout_ns // 2, lease_ms * MS // 6)
        )
        engine.follows_replicas = follows_replicas
        engine.broadcasts = broadcasts
        node_at(engine, "", 0)

        self.own_blocks = [bytearray(sizeof(MetricsBlock)) for _ in range(group_count)]
        self.pooled_blocks = pooled_blocks
        for group, memory in enumerate(self.own_blocks):
            engine.meters[group].own = block_in(memory)
        for group, memory in enumerate(pooled_blocks):
            engine.meters[group].pooled = block_in(memory)

        if wakeup_open(engine.wakeup) < 0:
            PyErr_SetFromErrno(OSError)
        keep_from_children(engine.wakeup[0])
        if engine.wakeup[1] != engine.wakeup[0]:
            keep_from_children(engine.wakeup[1])
        error = thread_start(&engine.thread, run_engine, engine)
        if error:
            self.close_wakeup()
            raise OSError(error, f"cannot start fastlock's thread: {os.strerror(error)}")
        Py_INCREF(self)  # The thread's reference, which a forked child never gives up.

    def __dealloc__(self):
        if self.engine != NULL and self.generation == fork_generation:
            engine_free(self.engine)

    cdef void close_wakeup(self) noexcept nogil:
        while atomic_add(&self.engine.wakers, 0):
            usleep(100)
        forget_private_fd(self.engine.wakeup[0], True)
        if self.engine.wakeup[1] != self.engine.wakeup[0]:
            forget_private_fd(self.engine.wakeup[1], True)

    cdef inline bint is_inherited(self) noexcept:
        return self.generation != fork_generation

    cdef inline uint64_t next_number(self) noexcept:
        self.last_number += 1
        return self.last_number

    @property
    def shares_calls(self):
        """Whether any names can go in one call. Only a hint, so read without the mutex."""
        cdef Link* link = &self.engine.nodes[0].links[<int>COMMANDING]
        return link.has_one_server and not self.engine.calls_by_slot

    def silence_s(self, Role role):
        return self.engine.silence_ns[<int>role] / 1e9

    def read_metrics(self):
        """A consistent copy of each group's block."""
        cdef char* copy
        cdef int group
        copies = []
        for group in range(len(self.own_blocks)):
            copies.append(PyBytes_FromStringAndSize(NULL, sizeof(MetricsBlock)))
            copy = PyBytes_AS_STRING(copies[group])
            engine_lock(self.engine)
            memcpy(copy, self.engine.meters[group].own, sizeof(MetricsBlock))
            engine_unlock(self.engine)
        return copies

    def drop_ended_owners(self):
        self.ledger.drop_ended_owners()

    def take_events(self, int64_t timeout_ns):
        """Wait for events, tell the holds that they concern, and describe them to the caller."""
        global thread_duty
        thread_duty = SUPERVISING
        cdef Engine* engine = self.engine
        cdef Hook taken
        cdef Event* event
        list_init(&taken)
        with nogil:
            if semaphore_wait(engine.events_posted, timeout_ns):
                engine_lock(engine)
                for _ in range(MAX_EVENTS_AT_ONCE):
                    event = <Event*>list_first(&engine.events)
                    if event != NULL:
                        unhook(&event.hook)
                        list_append(&taken, &event.hook, event)
                engine.events_signalled = list_first(&engine.events) != NULL
                if engine.events_signalled:
                    semaphore_post(engine.events_posted)
                engine_unlock(engine)
        events = []
        while list_first(&taken) != NULL:
            event = <Event*>list_first(&taken)
            unhook(&event.hook)
            events.append((event.kind, self.digest(event)))
            deallocate(event)
        return events

    cdef tuple digest(self, Event* event):
        cdef Grant* grant = event.grant
        if event.tls != NULL:
            tls = <object>event.tls
            Py_DECREF(tls)
            return (tls,)
        if event.node != NULL:
            address = event.node.address.decode(errors="replace")
            text = b"" if event.text == NULL else <bytes>event.text
            deallocate(event.text)
            return event.node.index, address, event.number, text
        if grant == NULL:
            return ()
        key = name_bytes(grant.name)[:grant.name.entry.size].decode()
        details = key, LOSS_REASONS.get(grant.loss), grant.loss == LOST_EXPIRED
        if event.kind == HOLD_LOST:
            for hold in open_levels(grant):
                (<BaseHold>hold).tell_lost()
        engine_lock(self.engine)
        grant_unref(self.engine, grant)
        engine_unlock(self.engine)
        return details

    def attach(
        self, int node, Role role, object connected, *, bint encrypted, bint has_one_server,
        bint answers_info, bint has_channels,
    ):
        """Take over a connected, non-blocking socket."""
        cdef int fd = connected.fileno()
        engine_lock(self.engine)
        cdef Link* link = &self.engine.nodes[node].links[<int>role]
        cdef bint accepted = self.engine.phase < STOPPED and link.fd < 0
        if accepted:
            link.has_one_server = has_one_server
            link.node.refuses_info = not answers_info
            link.node.refuses_wait = False
            link.node.lacks_channels = not has_channels
            link_attach(self.engine, link, fd, <void*>connected if encrypted else NULL)
            if encrypted:
                Py_INCREF(connected)
        engine_unlock(self.engine)
        if not accepted:
            connected.close()
        elif not encrypted:
            connected.detach()

    def end_connecting(self, int node, bytes problem, Outcome rejection):
        """With a `rejection` other than PENDING, the callers that are queued fail at once."""
        cdef char* text = problem
        engine_lock(self.engine)
        self.engine.nodes[node].connecting = False
        if text[0]:
            set_problem(self.engine.nodes[node], text)
        if rejection != PENDING:
            reject_queued(self.engine, self.engine.nodes[node], rejection)
        self.engine.nudged = True
        engine_unlock(self.engine)

    def set_replica_policy(
        self, int node, *, int required, int present, int listed, int64_t confirmed_until_ns,
        bint confirms_grants, bytes problem,
    ):
        cdef ReplicaPolicy policy
        policy.required, policy.present, policy.listed = required, present, listed
        policy.confirmed_until_ns, policy.confirms_grants = confirmed_until_ns, confirms_grants
        snprintf(policy.problem, PROBLEM_BYTES, "%s", <char*>problem)
        engine_lock(self.engine)
        self.engine.nodes[node].replicas = policy
        self.engine.nodes[node].surveyed_ns = 0  # In case a replica came while this was decided.
        engine_unlock(self.engine)

    def survey(self, int node):
        """Have its replicas surveyed, though nothing is being written."""
        engine_lock(self.engine)
        self.engine.nodes[node].links[<int>RENEWING].survey_wanted = self.engine.nudged = True
        engine_unlock(self.engine)

    def reschedule(self):
        """Wake the supervisor, which has something to do sooner than it thought."""
        engine_lock(self.engine)
        emit(self.engine, RESCHEDULE, NULL)
        engine_unlock(self.engine)

    def reconnect(self, int node):
        engine_lock(self.engine)
        doom_links(self.engine, self.engine.nodes[node])
        engine_unlock(self.engine)

    def set_routes(self, list ranges):
        """`ranges` has (first slot, last slot, b"host:port"). Empty: keep the routes."""
        cdef Engine* engine = self.engine
        cdef Buffer table = Buffer(NULL, 0, 0)
        cdef Route route
        for first, last, address in ranges:
            route = Route(max(0, first), min(SLOT_COUNT - 1, last), address)
            put(&table, <char*>&route, sizeof(Route))
        engine_lock(engine)
        engine.refresh_asked = False
        if table.size and engine.phase < STOPPED:
            apply_routes(engine, <Route*>table.data, table.size // sizeof(Route))
        engine_unlock(engine)
        buffer_free(&table)

    def begin_closing(self):
        if not self.is_inherited():
            engine_lock(self.engine)
            begin_closing(self.engine)
            engine_unlock(self.engine)

    def finish_closing(self):
        """Once, after ENGINE_STOPPED."""
        with nogil:
            pthread_join(self.engine.thread, NULL)
            self.close_wakeup()
            engine_lock(self.engine)
            self.engine.phase = JOINED
            conclude_all(self.engine, True)
            engine_unlock(self.engine)
        Py_DECREF(self)

    def prepare_for_exit(self):
        if not self.is_inherited():
            with nogil:
                engine_lock(self.engine)
                prepare_for_exit(self.engine)
                engine_unlock(self.engine)


def close_in_children(int fd):
    """A forked child closes this descriptor at once."""
    keep_from_children(fd)


def close_private(int fd):
    forget_private_fd(fd, True)
