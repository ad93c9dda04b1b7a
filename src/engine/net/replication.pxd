# Makes writes wait for replicas. fastlock/_topology/replicas.py decides how many.
#
# A grant or renewal counts once `required` replicas have acknowledged it. While one is missing, the
# `present` ones will do for as long as the master is confirmed, and validity then ends with that
# confirmation. A caller's own writes have no such end, so they also need `confirms_writes`.
#
# WAIT tells how many replicas have a write but not which, so every one that acknowledges is
# awaited, even one that cannot be promoted. While grants are paused no acquire is sent, since
# others would find its field and be told busy.
#
# A release is answered as soon as the master has run it. The engine keeps it until a later WAIT on
# its connection shows that the replicas have it, and sends it again if the connection ends first.
# In a failover it does end: the supervisor drops it when another master is named.

from libc.stdint cimport int64_t

from fastlock._core.base.resp cimport Value
from fastlock._core.base.wheel cimport Timer
from fastlock._core.engine.types cimport (
    Connection, Engine, Node, Outcome, ReplicaPolicy, Request, handlers_of,
)

cdef int64_t INFO_INTERVAL_NS


cdef inline bint needs_replicas(Request* request) noexcept nogil:
    """Whether its result counts only once replicas have it."""
    return request.changes_data or (request.lease_ms > 0 and handlers_of(request).needs_replicas)


# The number for the next WAIT: `present` while the master is confirmed, else `required`.
cdef int replicas_to_await(Engine* engine, Node* node) noexcept nogil

# If a replica is missing, tell Python, which keeps the master confirmed only while that is of use.
cdef void ask_for_confirmation(Engine* engine, Node* node) noexcept nogil

# False if a missing replica rules out this grant or write. An acquire is then not even sent, since
# others would find its field and be told busy.
cdef bint is_admissible(Engine* engine, Node* node, Request* request) noexcept nogil

# The same answer for the first unsent request, which is put off if it is False.
cdef bint admit_grant(Engine* engine, Connection* conn) noexcept nogil

# Whether so many acknowledgements suffice.
cdef bint write_counts(
    Engine* engine, Node* node, Request* request, int64_t acknowledgements
) noexcept nogil

# Settle a request for which they do. What it wins is valid no longer than any confirmation lasts.
cdef void settle_write(
    Engine* engine, Node* node, Request* request, int64_t acknowledgements
) noexcept nogil

cdef void apply_replica_policy(Engine* engine, Node* node, ReplicaPolicy* policy) noexcept nogil

# Its reply goes to handle_replication_info.
cdef void write_replication_info(Engine* engine, Connection* conn) noexcept nogil

# For 0 replicas it does not block, and still tells how many have the connection's writes.
cdef void write_wait(Engine* engine, Connection* conn, int replicas) noexcept nogil

# Whether an idle connection has INFO or a WAIT to send.
cdef bint has_replica_check(Engine* engine, Connection* conn) noexcept nogil

# What a connection with no batch to send has to ask about replicas.
cdef void write_replica_check(Engine* engine, Connection* conn) noexcept nogil

# A replica that has appeared is awaited at once. Python, given the text, decides the rest.
cdef bint handle_replication_info(Engine* engine, Node* node, Value* reply) noexcept nogil

# The reply to WAIT settles the requests that awaited it, or has them tried again. One that cannot
# be sent again awaits another WAIT, until it times out. It also retires the releases it covers.
cdef void handle_acknowledgement(
    Engine* engine, Connection* conn, Value* reply, int asked
) noexcept nogil

# A connection's `wait_timer`.
cdef void wait_timer_due(Engine* engine, Timer* timer) noexcept nogil

# The master has run it. It is answered, and stays REPLICATING if there are replicas.
cdef void conclude_release(Engine* engine, Request* release, Outcome outcome) noexcept nogil

# The timer of a REPLICATING release: ask whether the replicas have it, or give up once its key
# would have expired.
cdef void check_release(Engine* engine, Request* release) noexcept nogil
