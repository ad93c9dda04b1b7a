from cpython.unicode cimport PyUnicode_AsUTF8AndSize, PyUnicode_FromObject

from fastlock._core.base.platform cimport clock_ns, deallocate
from fastlock._core.base.fork cimport fork_generation
from fastlock._core.engine.door.terms cimport (
    BATCHED_ITEMS, BATCHED_WAIT_TIME, WAITERS_REFUSED, name_bytes, name_new, name_size,
)
from fastlock._core.engine.door.lifecycle cimport count_event, record_sample
from fastlock._core.runtime.owner cimport Owner
from fastlock._core.api.levels cimport Level

from _thread import RLock

cdef enum:
    MAX_NAME_BYTES = 4096


cpdef str checked_name(object name, str what="a lock name"):
    cdef Py_ssize_t size = 0
    if not isinstance(name, str):
        raise TypeError(f'{what} must be a str, such as "order:1001", not {type(name).__name__}')
    PyUnicode_AsUTF8AndSize(name, &size)
    if size == 0:
        raise ValueError(f'{what} must not be empty: name what it guards, such as "order:1001"')
    if size > MAX_NAME_BYTES:
        raise ValueError(
            f"{what} may have {MAX_NAME_BYTES} bytes of UTF-8, not {size}: use a digest of it"
        )
    return PyUnicode_FromObject(name)


cdef refuse_second_init(object instance, bint initialised):
    if initialised:
        raise TypeError(f"this {type(instance).__name__} is already initialised: make a new one")


cdef object uninitialised_error(object instance):
    return TypeError(f"this {type(instance).__name__} has not had fastlock's __init__ called")


cdef class ClientCore:
    def __init__(self, bytes prefix, tuple groups, int64_t max_hold_ns, ClientCore lender=None):
        refuse_second_init(self, self.start_locks is not None)
        if lender is not None:
            self.acquiring = {}
            self.holds = set()
            self.lost_holds = set()
            self._lender = lender
        self.start_locks = {}
        self.max_hold_ns = max_hold_ns
        self.prefix = prefix
        self.groups = tuple([(group, group + ":") for group in groups])

    @property
    def _place(self):
        return self.place if self._lender is None else self._lender.place

    def _session(self):
        return self.session()

    cdef Session session(self):
        if not self.has_session():
            if self._lender is not None:
                return self._lender.session()
            self.start_once()
        return self.started

    def _swap_session(self, str place, Session session):
        """Returns the one that it had. With None, the next call starts one."""
        self.place = place
        session, self.started = self.started, session
        return session

    def _server_marks(self):
        raise NotImplementedError

    def _process_directory(self):
        raise NotImplementedError

    cdef bint has_session(self) except -1:
        return self.started is not None and not self.started.is_inherited()

    cdef start_once(self):
        cdef Session session
        if self.start_locks is None:
            raise uninitialised_error(self)
        with self.start_locks.setdefault(fork_generation, RLock()):
            while not self.has_session():
                session = self._start_session()
                if self.has_session():
                    session.begin_closing()
                else:
                    session.place = self.place
                    self.started = session

    cdef tuple registry_key(self, str name, str kind_name):
        return (name, kind_name) if self._lender is None else (name, kind_name, id(self))

    cpdef int _group_of(self, str name) except -1:
        for index, (group, stem) in enumerate(self.groups or (), 1):
            if name.startswith(<str>stem) or name == group:
                return index
        return 0


cdef class Target:
    def __init__(self, ClientCore client, str name, object key):
        refuse_second_init(self, self.client is not None)
        self.client = client
        self.name = name
        self.key = key

    cpdef Job acquire(self, AcquireOptions options):
        raise NotImplementedError

    def open_holds(self):
        """Those in this process, whoever owns them."""
        cdef Level hold
        holds = []
        for by_key in list(self.client.session().registry.by_owner.values()):
            hold = by_key.get(self.key)
            while hold is not None:
                holds.append(hold)
                hold = hold.below
        return holds

    def holds_of(self, Owner owner):
        """The owner's holds that are still valid, newest first."""
        cdef Level hold = self.client.session().registry.top(owner, self.key)
        holds = []
        while hold is not None:
            holds.append(hold)
            hold = hold.below
        return [hold for hold in holds if hold.held]


cdef class KeyTarget(Target):
    def __init__(
        self, ClientCore client not None, name, Kind kind not None, bint reentrant=True,
        bint fenced=False, int64_t token_ttl_ms=0, stripe=None, int64_t permits=0,
        int64_t idle_ttl_ms=0,
    ):
        refuse_second_init(self, self.client is not None)
        self.prepare(client, checked_name(name), kind, reentrant)
        self.lock.is_fenced = fenced
        self.lock.token_ttl_ms = token_ttl_ms
        self.lock.permits = permits
        self.lock.idle_ttl_ms = idle_ttl_ms
        self.stripe = stripe

    cdef prepare(self, ClientCore client, str name, Kind kind, bint reentrant):
        cdef Py_ssize_t size = 0
        cdef const char* text = PyUnicode_AsUTF8AndSize(name, &size)
        if kind.link is not None:
            kind.load_scripts()
        self.lock.name = name_new(client.prefix, len(client.prefix), text, size)
        self.client = client
        self.name = self.key = name
        if kind.other_side is not None or kind.record.has_permits:
            self.key = client.registry_key(name, kind.name)
        elif client._lender is not None:
            self.key = client.registry_key(name, None)
        self.kind = kind
        self.reentrant = reentrant
        self.lock.kind = kind.record
        self.lock.metric_group = client._group_of(name) if client.groups else 0

    def __dealloc__(self):
        deallocate(self.lock.name)

    def __reduce__(self):
        return type(self), (
            self.client, self.name, self.kind, self.reentrant, self.lock.is_fenced,
            self.lock.token_ttl_ms, self.stripe, self.lock.permits, self.lock.idle_ttl_ms,
        )

    def count_as(self, str name not None):
        """Its metrics go to the group of that name, in place of its own."""
        self.lock.metric_group = self.client._group_of(name)

    def record_batch(self, list called_ns not None):
        """Callers who came at these times have had their items passed to a batched function."""
        cdef Session session = self.client.session()
        cdef int group = self.lock.metric_group
        cdef int64_t now_ns = clock_ns()
        record_sample(session.engine, group, BATCHED_ITEMS, len(called_ns))
        for one_ns in called_ns:
            record_sample(session.engine, group, BATCHED_WAIT_TIME, now_ns - <int64_t>one_ns)

    def record_refusal(self):
        """One more waiter than `max_waiters` has been turned away."""
        count_event(self.client.session().engine, self.lock.metric_group, WAITERS_REFUSED)

    @property
    def redis_key(self):
        if self.lock.name == NULL:
            raise uninitialised_error(self)
        return name_bytes(self.lock.name)[:name_size(self.lock.name)]

    @property
    def kind_name(self):
        return self.kind.name

    @property
    def fenced(self):
        return self.lock.is_fenced

    @property
    def permits(self):
        return self.lock.permits

    @property
    def idle_ttl_ms(self):
        return self.lock.idle_ttl_ms
