cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t

from fastlock._core.base.fork cimport forget_private_fd, keep_from_children
from fastlock._core.base.list cimport ListNode, list_first
from fastlock._core.base.buffer cimport Buffer, buffer_free, put
from fastlock._core.engine.door.terms cimport (
    HOLD_LOST, LOCK_LEASE_EXPIRATIONS, LOCK_LOSSES_CLOSED, LOCK_LOSSES_GONE,
    LOCK_LOSSES_OUTCOME_UNKNOWN, LOCK_LOSSES_UNRENEWED, SLOT_COUNT, SUPERVISING, ConnectionRole,
    Counter, Engine, Event, Grant, Meter, MetricsData, Outcome, ReplicaPolicy, Route, name_bytes,
    name_size, set_thread_role,
)
from fastlock._core.engine.door.lifecycle cimport (
    EngineOptions, copy_metrics, engine_begin_closing, engine_join, engine_new,
    engine_prepare_for_exit, engine_set_meter, engine_start, holds_any, shares_calls, silence_ns_of,
)
from fastlock._core.engine.door.calls cimport wake_long_waiters
from fastlock._core.engine.door.grants cimport grant_loss, grant_name
from fastlock._core.engine.door.supervision cimport (
    ServerTraits, ask_replication_info, attach_connection, end_connecting, finish_event, reconnect,
    set_replica_policy, set_routes, take_events, wake_supervisor,
)
from fastlock._core.runtime.cpython cimport openssl_of
from fastlock._core.api.levels cimport tell_levels_lost

import os
from mmap import MAP_PRIVATE, mmap

from fastlock._base.log import log

LOSS_REASONS = {
    LOCK_LEASE_EXPIRATIONS: "its lease ran out",
    LOCK_LOSSES_GONE: "its key is gone from the server",
    LOCK_LOSSES_UNRENEWED: "it could not be renewed in time",
    LOCK_LOSSES_CLOSED: "its client was closed",
    LOCK_LOSSES_OUTCOME_UNKNOWN: "it was given up, since the outcome of a command is unknown",
}

running_sessions = set()


cdef MetricsData* metrics_in(object memory) except NULL:
    """They are at the end of a mapping, which must not be resized or closed."""
    cdef Py_buffer view
    PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE)
    cdef char* end = <char*>view.buf + view.len
    PyBuffer_Release(&view)
    return <MetricsData*>(end - sizeof(MetricsData))


cdef str key_of(Grant* grant):
    return name_bytes(grant_name(grant))[:name_size(grant_name(grant))].decode()


cdef tuple describe_event(Event* event):
    if event.tls != NULL:
        tls = <object>event.tls
        Py_DECREF(tls)
        return (tls,)
    if event.node != NULL:
        address = event.node.address.decode(errors="replace")
        text = b"" if event.text == NULL else <bytes>event.text
        return event.node.index, address, event.number, text
    if event.grant == NULL:
        return ()
    if event.kind == HOLD_LOST:
        tell_levels_lost(event.grant)
    cdef Counter loss = grant_loss(event.grant)
    return key_of(event.grant), LOSS_REASONS.get(loss), loss == LOCK_LEASE_EXPIRATIONS


# The engine uses the buffers of metrics until it is freed, so the collector must not clear them.
@cython.final
@cython.no_gc_clear
cdef class Session(EngineHandle):
    def __cinit__(
        self, *, bytes client_id, bytes process, int64_t lease_ms, int64_t timeout_ns,
        int64_t retry_ns, bint follows_replicas, bint broadcasts, int group_count,
        list pooled_buffers, object tell, bint has_thread=True,
    ):
        cdef EngineOptions options = EngineOptions(
            client_id, process, lease_ms, timeout_ns, retry_ns, follows_replicas, broadcasts,
            "FASTLOCK_CHECK_INVARIANTS" in os.environ, <void*>self,
        )
        self.engine = engine_new(&options)
        self.registry = HoldRegistry()
        self.tell = tell
        self.has_thread = has_thread
        # Unlike a bytearray's, a mapping's pages cost nothing until they are used, and few are.
        self.own_buffers = tuple(
            [mmap(-1, sizeof(MetricsData), MAP_PRIVATE) for _ in range(group_count)]
        )
        self.pooled_buffers = tuple(pooled_buffers)
        cdef Meter meter
        for group in range(group_count):
            meter.own = metrics_in(self.own_buffers[group])
            meter.pooled = NULL
            if group < len(pooled_buffers):
                meter.pooled = metrics_in(pooled_buffers[group])
            engine_set_meter(self.engine, group, meter)
        if error := engine_start(self.engine, has_thread):
            raise OSError(error, f"cannot start fastlock's thread: {os.strerror(error)}")
        running_sessions.add(self)

    @property
    def is_running(self):
        return self in running_sessions

    @property
    def shares_calls(self):
        return shares_calls(self.engine)

    def holds_any(self):
        return holds_any(self.engine)

    def silence_s(self, ConnectionRole role):
        return silence_ns_of(self.engine, role) / 1e9

    def read_metrics(self):
        """A consistent copy of each group's figures."""
        copies = [PyBytes_FromStringAndSize(NULL, sizeof(MetricsData)) for _ in self.own_buffers]
        for group, copy in enumerate(copies):
            copy_metrics(self.engine, group, PyBytes_AS_STRING(copy))
        return copies

    def drop_ended_owners(self):
        self.registry.drop_ended_owners()

    def wake_long_waiters(self):
        wake_long_waiters(self.engine)

    def take_events(self, int64_t timeout_ns):
        """Wait for events, tell the holds that they concern, and describe them to the caller."""
        set_thread_role(SUPERVISING)
        cdef Engine* engine = self.engine
        cdef ListNode taken
        cdef Event* event
        events = []
        with nogil:
            take_events(engine, timeout_ns, &taken)
        while list_first(&taken) != NULL:
            event = <Event*>list_first(&taken)
            try:
                events.append((event.kind, describe_event(event)))
            except BaseException:
                log.exception("fastlock could not read an event")
            finally:
                finish_event(engine, event)
        return events

    def attach(
        self, int node, ConnectionRole role, object connected, *, bint encrypted,
        bint has_one_server, bint answers_info, bint has_channels,
    ):
        cdef void* ssl = openssl_of(connected.channel) if encrypted else NULL
        cdef ServerTraits traits = ServerTraits(has_one_server, answers_info, has_channels, ssl)
        cdef void* tls = <void*>connected if encrypted else NULL
        if not attach_connection(self.engine, node, role, connected.fileno(), tls, traits):
            connected.close()
        elif encrypted:
            Py_INCREF(connected)  # In time: giving it back needs the GIL, which is still ours.
        else:
            connected.detach()

    def end_connecting(self, int node, bytes problem, Outcome rejection):
        end_connecting(self.engine, node, problem, rejection)

    def set_replica_policy(
        self, int node, *, int required, int present, int listed, int64_t confirmed_until_ns,
        bint confirms_grants, bint confirms_writes, bytes problem,
    ):
        cdef ReplicaPolicy policy = ReplicaPolicy(
            required, present, listed, confirmed_until_ns, confirms_grants, confirms_writes
        )
        set_replica_policy(self.engine, node, &policy, problem)

    def explain_shortfall(self, int node, bytes problem):
        set_replica_policy(self.engine, node, NULL, problem)

    def ask_replication_info(self, int node):
        ask_replication_info(self.engine, node)

    def reschedule(self):
        """Wake the supervisor, which has something to do sooner than it thought."""
        wake_supervisor(self.engine)

    def reconnect(self, int node):
        reconnect(self.engine, node)

    def set_routes(self, list ranges):
        """`ranges` has (first slot, last slot, b"host:port")."""
        cdef Buffer table = Buffer(NULL, 0, 0)
        cdef Route route
        for first, last, address in ranges:
            route = Route(max(0, first), min(SLOT_COUNT - 1, last), address)
            put(&table, <char*>&route, sizeof(Route))
        set_routes(self.engine, <Route*>table.data, table.size // sizeof(Route))
        buffer_free(&table)

    def begin_closing(self, bint releases_holds=False):
        if not self.is_inherited():
            engine_begin_closing(self.engine, releases_holds)

    def finish_closing(self):
        cdef Engine* engine = self.engine
        with nogil:
            engine_join(engine, self.has_thread)
        running_sessions.discard(self)

    def prepare_for_exit(self):
        cdef Engine* engine = self.engine
        if not self.is_inherited():
            with nogil:
                engine_prepare_for_exit(engine)


def close_in_children(int fd):
    """A forked child closes this descriptor at once."""
    keep_from_children(fd)


def close_private(int fd):
    forget_private_fd(fd, True)
