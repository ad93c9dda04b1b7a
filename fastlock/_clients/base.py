"""What the blocking and asyncio clients share: options, and the making of locks."""

import weakref
from collections.abc import Callable, Coroutine, Iterable
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
    cast,
    overload,
)

from fastlock._base.types import Duration, Server
from fastlock._core import (
    AcquireMany,
    AcquireOptions,
    BaseLock,
    ClientCore,
    Job,
    Kind,
    NamedTarget,
    Session,
    Target,
    lease_ms,
    traced,
)
from fastlock._kinds.fair import FAIR
from fastlock._kinds.multi import MultiTarget
from fastlock._kinds.plain import PLAIN
from fastlock._kinds.read_write import READ, WRITE
from fastlock._kinds.semaphore import permit_target
from fastlock._metrics.snapshot import DEFAULT_GROUP, Figures, Metrics
from fastlock._service import exiting  # noqa: F401
from fastlock._service.runtimes import refuse_unsupported_runtime

if TYPE_CHECKING:
    from fastlock._clients.copies import Parcel
    from fastlock._topology.processes import ProcessDirectory
    from fastlock._topology.settings import Settings

LockT = TypeVar("LockT", bound=BaseLock)
StripedT = TypeVar("StripedT")
SemaphoreT = TypeVar("SemaphoreT")
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Item = TypeVar("Item")
ItemT = TypeVar("ItemT", contravariant=True)
ResultT = TypeVar("ResultT", covariant=True)

# For fastlock.testing: every client, and what is told of each new one and whether it was given a
# server of its own. A lender stands for its copies.
all_clients: "weakref.WeakSet[BaseClient[Any, Any, Any]]" = weakref.WeakSet()
on_new_client: "list[Callable[[BaseClient[Any, Any, Any], bool], None]]" = []


class Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[Parameters, Coroutine[Any, Any, Result]], /
    ) -> Callable[Parameters, Coroutine[Any, Any, Result | None]]: ...
    @overload
    def __call__(
        self, function: Callable[Parameters, Result], /
    ) -> Callable[Parameters, Result | None]: ...


class Batched(Protocol[ItemT, ResultT]):
    """What `@client.batched` makes of a function."""

    def __call__(
        self,
        name: str,
        item: ItemT,
        *,
        wait: Duration | None = None,
        max_waiters: int | None = None,
    ) -> ResultT: ...


class ReadWriteLock(NamedTuple, Generic[LockT]):
    """Any number of holders of `read`, or one of `write`."""

    read: LockT
    write: LockT


def _close_session(session_ref: weakref.ref[Session]) -> None:
    if session := session_ref():
        session.begin_closing()


class BaseClient(ClientCore, Generic[LockT, StripedT, SemaphoreT]):
    _is_shared = False  # An integration made it, for whatever server a library was given.
    _lock_class: type[LockT]
    _semaphore_class: Callable[[Target], SemaphoreT]
    _striped_class: Callable[[ClientCore, str, int, type[LockT]], StripedT]

    def __init__(
        self,
        server: Server | None = None,
        *,
        watchdog_lease: Duration | None = None,
        max_hold: Duration | None = None,
        timeout: Duration | None = None,
        retry_interval: Duration | None = None,
        prefix: str | None = None,
        replicas: int | Literal["auto"] | None = None,
        cluster_node_timeout: Duration | None = None,
        allow_eviction: bool | None = None,
        broadcast: bool | None = None,
        metric_groups: Iterable[str] | None = None,
    ) -> None:
        """Does no I/O: the client connects on first use, and again in each forked child.

        An option that is not given comes from the URL's query, or else has its default.
        """
        from fastlock._clients.deferred import settings_of

        refuse_unsupported_runtime()
        settings = settings_of(
            server,
            watchdog_lease=watchdog_lease,
            max_hold=max_hold,
            timeout=timeout,
            retry_interval=retry_interval,
            prefix=prefix,
            replicas=replicas,
            cluster_node_timeout=cluster_node_timeout,
            allow_eviction=allow_eviction,
            broadcast=broadcast,
            metric_groups=metric_groups,
        )
        self._set_up(settings, server is not None and not self._is_shared)

    def _set_up(self, settings: "Settings", is_given_server: bool) -> None:
        super().__init__(settings.prefix, settings.metric_groups, settings.max_hold_ns)
        self._point_at(settings, None)
        # This links the plain lock's scripts, which every forked child would otherwise do anew.
        NamedTarget(self, PLAIN.name, PLAIN)
        all_clients.add(self)
        for tell in on_new_client:
            tell(self, is_given_server)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has the same settings, log-in included, owns nothing and is closed by itself."""
        from fastlock._clients.deferred import Parcel

        ours = ("_own_settings", "_processes")
        attributes = {name: value for name, value in vars(self).items() if name not in ours}
        return _copy_of, (type(self), Parcel(self._settings)), attributes or None

    def _engine_owner(self) -> "BaseClient[Any, Any, Any]":
        """A copy asks its lender for all that fastlock.testing can change."""
        return cast("BaseClient[Any, Any, Any]", self._lender or self)

    @property
    def _settings(self) -> "Settings":
        return self._engine_owner()._own_settings

    def _point_at(self, settings: "Settings", session: Session | None) -> Session | None:
        """Returns the session that it had."""
        from fastlock._clients.deferred import ProcessDirectory

        address = settings.address
        settings.server_ids.add(str(address))
        self._own_settings = settings
        self._processes = ProcessDirectory(address)
        return self._swap_session(f"{address}/{address.seeds[0].settings.get('db', 0)}", session)

    def __repr__(self) -> str:
        return f"<fastlock client of {self._place}>"

    def _server_marks(self) -> set[str]:
        """Two clients that share one of these point at one server."""
        return self._settings.server_ids

    def _process_directory(self) -> "ProcessDirectory":
        return self._engine_owner()._processes

    def _start_session(self) -> Session:
        from fastlock._clients.deferred import Supervisor

        session = Supervisor(self._settings).session
        # Weakly, or the session's holds would keep a closed client alive through this.
        weakref.finalize(self, _close_session, weakref.ref(session)).atexit = False
        return session

    def _named(
        self, name: str, kind: Kind, reentrant: bool, fenced: bool, token_ttl: Duration | None
    ) -> LockT:
        if token_ttl is not None and not fenced:
            raise ValueError("token_ttl is about the fencing token, so it needs fenced=True")
        token_ttl_ms = 0 if token_ttl is None else lease_ms(token_ttl, "token_ttl")
        return self._lock_class(NamedTarget(self, name, kind, reentrant, fenced, token_ttl_ms))

    def get_lock(
        self,
        name: str,
        *,
        reentrant: bool = True,
        fenced: bool = False,
        token_ttl: Duration | None = None,
    ) -> LockT:
        """The plain lock. Lock objects are cheap, do no I/O and can be shared."""
        return self._named(name, PLAIN, reentrant, fenced, token_ttl)

    def get_fair_lock(
        self,
        name: str,
        *,
        reentrant: bool = True,
        fenced: bool = False,
        token_ttl: Duration | None = None,
    ) -> LockT:
        """A lock that is granted in order of arrival, across processes."""
        return self._named(name, FAIR, reentrant, fenced, token_ttl)

    def get_read_write_lock(
        self,
        name: str,
        *,
        reentrant: bool = True,
        fenced: bool = False,
        token_ttl: Duration | None = None,
    ) -> ReadWriteLock[LockT]:
        """`fenced` applies to the write lock."""
        return ReadWriteLock(
            self._named(name, READ, reentrant, False, None),
            self._named(name, WRITE, reentrant, fenced, token_ttl),
        )

    def get_semaphore(
        self, name: str, permits: int, *, idle_ttl: Duration | None = None
    ) -> SemaphoreT:
        """A lock with up to `permits` holders.

        Each acquire makes its `permits` the limit, unless a number is pinned, as by `set_permits`.
        Unless one is, the keys go once they have been idle for `idle_ttl`, by default a week.
        """
        return self._semaphore_class(permit_target(self, name, permits, idle_ttl))

    def get_multi_lock(self, *names_or_locks: str | LockT) -> LockT:
        """A lock that takes all of these or none."""
        return self._lock_class(MultiTarget(self, map(self._target_of, names_or_locks)))

    def _target_of(self, member: str | LockT) -> Target:
        if isinstance(member, BaseLock):
            return member._target
        if isinstance(member, list | tuple | set):
            raise TypeError("get_multi_lock takes names one by one: write get_multi_lock(*names)")
        return NamedTarget(self, member, PLAIN)

    def get_striped_lock(self, name: str, stripes: int) -> StripedT:
        """`stripes` plain locks, for data that is split into as many segments."""
        return self._striped_class(self, name, stripes, self._lock_class)

    def _acquire_many(self, names: Iterable[str], options: AcquireOptions) -> Job[list[Any]]:
        return traced(AcquireMany(self, names, PLAIN, options), self, "", "many")

    def exclusive(
        self,
        name: str,
        *,
        wait: Duration | None = 0,
        min_hold: Duration | None = None,
        max_hold: Duration | None = None,
        on_busy: Callable[..., Any] | None = None,
        label: str | None = None,
    ) -> Decorator:
        """Decorate a plain or async function so that one call per name runs at a time.

        `name` is filled from the call's arguments. A call that finds it busy returns
        `on_busy(*args, **kwargs)`, or None. `min_hold` keeps the name taken for that long from
        the start, even if the function returns or the process ends sooner.
        """
        from fastlock._clients.deferred import exclusive

        return exclusive(self, name, wait, min_hold, max_hold, on_busy, label)

    def metrics(self) -> Metrics:
        """A snapshot of this client's figures in this process."""
        names = (DEFAULT_GROUP, *self._settings.metric_groups)
        figures = map(Figures.read, self._session().read_metrics())
        return Metrics(dict(zip(names, figures, strict=True)))


def _new_lender(settings: "Settings") -> ClientCore:
    lender: BaseClient[Any, Any, Any] = BaseClient.__new__(BaseClient)
    lender._set_up(settings._replace(server_ids=set()), is_given_server=False)
    return lender


def _copy_of(client_class: type[ClientCore], parcel: "Parcel") -> ClientCore:
    from fastlock._clients.deferred import lender_for

    refuse_unsupported_runtime()
    settings, copy = parcel.settings, client_class.__new__(client_class)
    lender = lender_for(settings, _new_lender)
    ClientCore.__init__(copy, settings.prefix, settings.metric_groups, settings.max_hold_ns, lender)
    return copy
