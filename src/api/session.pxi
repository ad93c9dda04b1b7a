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

from fastlock._log import log

# Below this, a busy machine would look like a dead connection.
cdef int64_t MIN_SILENCE_NS = 250 * MS

cdef enum:
    MAX_EVENTS_AT_ONCE = 1024

cdef dict LOSS_REASONS = {
    LOST_EXPIRED: "its lease ran out",
    LOST_GONE: "its key is gone from the server",
    LOST_UNRENEWED: "it could not be renewed in time",
    LOST_CLOSED: "its client was closed",
}

cdef set running_sessions = set()  # Stands for their threads, so a forked child frees none of them.


cdef MetricsData* metrics_in(unsigned char[::1] memory) except NULL:
    return <MetricsData*>&memory[memory.shape[0] - sizeof(MetricsData)]


@cython.final
cdef class Session:
    cdef Engine* engine
    cdef unsigned int generation
    cdef uint64_t last_number
    cdef bint coalesces  # It is in coalescing_sessions.
    cdef str place  # Its client's.
    cdef HoldRegistry registry
    cdef list own_buffers
    cdef list pooled_buffers
    cdef object tell  # Called with (on_lost, hold, loop).
    cdef object __weakref__

    def __cinit__(
        self, *, bytes client_id, int64_t lease_ms, int64_t timeout_ns, int64_t retry_ns,
        bint follows_replicas, bint broadcasts, int group_count, list pooled_buffers, object tell,
    ):
        cdef Engine* engine = engine_new()
        self.engine = engine
        self.generation = fork_generation
        self.registry = HoldRegistry()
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

        self.own_buffers = [bytearray(sizeof(MetricsData)) for _ in range(group_count)]
        self.pooled_buffers = pooled_buffers
        for group, memory in enumerate(self.own_buffers):
            engine.meters[group].own = metrics_in(memory)
        for group, memory in enumerate(pooled_buffers):
            engine.meters[group].pooled = metrics_in(memory)

        if pollable_open(engine.wakeup_fds) < 0:
            PyErr_SetFromErrno(OSError)
        keep_from_children(engine.wakeup_fds[0])
        if engine.wakeup_fds[1] != engine.wakeup_fds[0]:
            keep_from_children(engine.wakeup_fds[1])
        error = thread_start(&engine.thread, run_engine, engine)
        if error:
            self.close_wakeup_fds()
            raise OSError(error, f"cannot start fastlock's thread: {os.strerror(error)}")
        running_sessions.add(self)

    def __dealloc__(self):
        if self.engine != NULL and self.generation == fork_generation:
            engine_free(self.engine)

    cdef void close_wakeup_fds(self) noexcept nogil:
        while atomic_add(&self.engine.wakers, 0):
            usleep(100)
        forget_private_fd(self.engine.wakeup_fds[0], True)
        if self.engine.wakeup_fds[1] != self.engine.wakeup_fds[0]:
            forget_private_fd(self.engine.wakeup_fds[1], True)

    cdef inline bint is_inherited(self) noexcept:
        return self.generation != fork_generation

    cdef inline uint64_t next_number(self) noexcept:
        self.last_number += 1
        return self.last_number

    @property
    def shares_calls(self):
        """Whether any names can go in one call. Only a hint, so read without the mutex."""
        cdef Connection* conn = &self.engine.nodes[0].conns[<int>COMMANDING]
        return conn.has_one_server and not self.engine.calls_by_slot

    def silence_s(self, ConnectionRole role):
        return self.engine.silence_ns[<int>role] / 1e9

    def read_metrics(self):
        """A consistent copy of each group's block."""
        cdef char* copy
        cdef int group
        copies = []
        for group in range(len(self.own_buffers)):
            copies.append(PyBytes_FromStringAndSize(NULL, sizeof(MetricsData)))
            copy = PyBytes_AS_STRING(copies[group])
            engine_lock(self.engine)
            memcpy(copy, self.engine.meters[group].own, sizeof(MetricsData))
            engine_unlock(self.engine)
        return copies

    def drop_ended_owners(self):
        self.registry.drop_ended_owners()

    def wake_long_waiters(self):
        engine_lock(self.engine)
        wake_long_waiters(self.engine)
        engine_unlock(self.engine)

    def take_events(self, int64_t timeout_ns):
        """Wait for events, tell the holds that they concern, and describe them to the caller."""
        global thread_role
        thread_role = SUPERVISING
        cdef Engine* engine = self.engine
        cdef ListNode taken
        cdef Event* event
        events = []
        list_init(&taken)
        with nogil:
            if semaphore_wait(engine.events_semaphore, timeout_ns):
                engine_lock(engine)
                for _ in range(MAX_EVENTS_AT_ONCE):
                    event = <Event*>list_first(&engine.events)
                    if event != NULL:
                        list_remove(&event.link)
                        list_append(&taken, &event.link, event)
                engine.events_signalled = list_first(&engine.events) != NULL
                if engine.events_signalled:
                    semaphore_post(engine.events_semaphore)
                engine_unlock(engine)
        while list_first(&taken) != NULL:
            event = <Event*>list_first(&taken)
            list_remove(&event.link)
            try:
                events.append((event.kind, self.describe_event(event)))
            except BaseException:
                log.exception("fastlock could not read an event")
            finally:
                if event.grant != NULL:
                    engine_lock(engine)
                    grant_unref(engine, event.grant)
                    engine_unlock(engine)
                deallocate(event)
        return events

    cdef tuple describe_event(self, Event* event):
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
        if event.kind == HOLD_LOST:
            tell_levels_lost(grant)
        key = name_bytes(grant.name)[:grant.name.entry.size].decode()
        return key, LOSS_REASONS.get(grant.loss), grant.loss == LOST_EXPIRED

    def attach(
        self, int node, ConnectionRole role, object connected, *, bint encrypted,
        bint has_one_server, bint answers_info, bint has_channels,
    ):
        """Take over a connected, non-blocking socket."""
        cdef int fd = connected.fileno()
        engine_lock(self.engine)
        cdef Connection* conn = &self.engine.nodes[node].conns[<int>role]
        cdef bint accepted = self.engine.phase < STOPPED and conn.fd < 0
        if accepted:
            conn.has_one_server = has_one_server
            conn.node.refuses_info = not answers_info
            conn.node.refuses_wait = False
            conn.node.lacks_channels = not has_channels
            connection_attach(self.engine, conn, fd, <void*>connected if encrypted else NULL)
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
        self.engine.wakeup_needed = True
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
        set_replica_policy(self.engine, self.engine.nodes[node], &policy)
        engine_unlock(self.engine)

    def explain_shortfall(self, int node, bytes problem):
        """Change only what callers are told."""
        cdef char* text = problem
        engine_lock(self.engine)
        snprintf(self.engine.nodes[node].replicas.problem, PROBLEM_BYTES, "%s", text)
        engine_unlock(self.engine)

    def ask_replication_info(self, int node):
        """Have its replicas surveyed, though nothing is being written."""
        engine_lock(self.engine)
        self.engine.nodes[node].conns[<int>RENEWING].info_wanted = self.engine.wakeup_needed = True
        engine_unlock(self.engine)

    def reschedule(self):
        """Wake the supervisor, which has something to do sooner than it thought."""
        engine_lock(self.engine)
        emit(self.engine, RESCHEDULE, NULL)
        engine_unlock(self.engine)

    def reconnect(self, int node):
        engine_lock(self.engine)
        break_connections(self.engine, self.engine.nodes[node])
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
        """Once, after `begin_closing`."""
        with nogil:
            pthread_join(self.engine.thread, NULL)
            self.close_wakeup_fds()
            engine_lock(self.engine)
            self.engine.phase = JOINED
            conclude_all(self.engine, True)
            engine_unlock(self.engine)
        running_sessions.discard(self)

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
