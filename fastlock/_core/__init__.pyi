import enum
import mmap
import socket
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterable, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Generic, NoReturn, Self, TypeAlias, TypeVar, final

from typing_extensions import disjoint_base

from fastlock._base.types import Duration

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_Type: TypeAlias = type[BaseException] | None
_Error: TypeAlias = BaseException | None
_Trace: TypeAlias = TracebackType | None
_Argument: TypeAlias = bytes | bytearray | memoryview | str | int | float
_Command: TypeAlias = tuple[_Argument, ...] | list[Any]

METRICS_BYTES: int
METRICS_BUCKET_COUNT: int
METRICS_MAX_GROUPS: int
METRICS_SUB_BUCKET_BITS: int
deadline_variable: ContextVar[int]
lock_channel: str
max_label_bytes: int
twin_suffix: str

class Distribution(enum.IntEnum):
    LOCK_ACQUIRE_TIME_ACQUIRED = 0
    LOCK_ACQUIRE_TIME_BUSY = 1
    LOCK_ACQUIRE_TIME_FAILED = 2
    LOCK_ACQUIRE_TIME_CANCELLED = 3
    LOCK_HOLD_TIME = 4
    ROUND_TRIP_TIME = 5
    RENEWAL_LAG = 6
    BATCH_SIZE = 7
    BATCHED_ITEMS = 8
    BATCHED_WAIT_TIME = 9

class Counter(enum.IntEnum):
    LOCK_WAIT_QUEUE_SIZE = 0
    LOCKS_HELD = 1
    LOCK_LEASE_EXPIRATIONS = 2
    LOCK_LOSSES_GONE = 3
    LOCK_LOSSES_UNRENEWED = 4
    LOCK_LOSSES_CLOSED = 5
    LOCK_LOSSES_OUTCOME_UNKNOWN = 6
    LOCK_TIMEOUTS = 7
    REQUEST_TIMEOUTS = 8
    RENEWALS = 9
    HAND_OVERS = 10
    RECONNECTIONS = 11
    WAITERS_REFUSED = 12

class Operand(enum.IntEnum):
    FIELD = 0
    LEASE_MS = 1
    CHANNEL = 2
    TAG = 3
    DEPTH = 4
    WILL_WAIT = 5
    WAITED_MS = 6
    HELD_MS = 7
    NOTE_TEXT = 8
    TICKET = 9
    TICKET_END_MS = 10
    PERMITS = 11
    IDLE_TTL_MS = 12
    TOKEN_TTL_MS = 13
    ATTEMPT = 14
    TAKES_WHOLE_OFFER = 15
    CHOICE = 16
    WRITER = 17
    FINGERPRINT = 18

class Verb(enum.IntEnum):
    EXECUTE = 0
    COMMIT = 1
    COMMIT_TO_QUEUE = 2
    RELEASE = 3
    RELEASE_TO_QUEUE = 4
    LINGER = 5
    DETACH = 6
    RESTORE = 7
    LEAVE = 8
    REENTER = 9
    ACQUIRE = 10
    ACQUIRE_IN_QUEUE = 11
    ADOPT = 12
    NOTE = 13
    RENEW = 14
    EXTEND = 15
    INSPECT = 16
    READ = 17
    COUNT_FREE = 18
    RESIZE = 19
    FORCE = 20
    PAUSE = 21
    AWAIT_CLOSE = 22

class ConnectionRole(enum.IntEnum):
    RENEWING = 0
    COMMANDING = 1
    LISTENING = 2
    SET_ASIDE = 3

class Outcome(enum.IntEnum):
    PENDING = 0
    DONE = 1
    BUSY = 2
    GONE = 3
    NAME_IN_USE = 4
    SPLIT_SLOTS = 5
    UNAVAILABLE = 6
    UNSAFE = 7
    CLOSED = 8
    CANCELLED = 9
    UNDEFINED_VERB = 10
    UNKNOWN = 11
    FOREIGN_KEY = 12
    MANY_SERVERS = 13

class EventKind(enum.IntEnum):
    HOLD_LOST = 0
    HOLD_ABANDONED = 1
    HOLD_OVERDUE = 2
    CONNECT = 3
    REFRESH_ROUTES = 4
    REPLICATION_INFO_READ = 5
    REPLICAS_FELL_SHORT = 6
    RESCHEDULE = 7
    TLS_DROPPED = 8
    CONFIRMATION_WANTED = 9
    WAIT_REFUSED = 10
    INFO_REFUSED = 11
    CHANNELS_REFUSED = 12
    ENGINE_STOPPED = 13

@final
class Kind:
    def __new__(
        cls,
        name: str,
        channel_prefix: str,
        *,
        strength: int,
        other_side: str | None = None,
        field_suffix: str = "",
        has_contender: bool = False,
        lists_waiters: bool = False,
        has_channel_per_waiter: bool = False,
        is_shared: bool = False,
        is_alternative: bool = False,
        releases_by_commands: bool = False,
        permits_suffix: bytes | None = None,
        lease_key_suffix: bytes | None = None,
    ) -> Self: ...
    @property
    def name(self) -> str: ...
    @property
    def channel_prefix(self) -> str: ...
    @property
    def strength(self) -> int: ...
    @property
    def permits_suffix(self) -> bytes | None: ...
    def link_with(self, link: Callable[[], list[tuple[Any, ...]]]) -> None: ...

def tagged(prefix: bytes, key: bytes, is_unique: bool = False) -> bytes: ...
def monotonic_ns() -> int: ...
def calls_openssl_directly() -> bool: ...
def duration_ns(
    duration: Duration, what: str, may_be_endless: bool = ..., least_s: float = ...
) -> int: ...
def lease_ms(lease: Duration, what: str = ...) -> int: ...
def checked_name(name: str, what: str = ...) -> str: ...
def at_most(items: Iterable[_T], limit: int, what: str) -> list[_T]: ...
def refuse_eventlet() -> None: ...
def refuse_trio() -> None: ...
def close_in_children(fd: int) -> None: ...
def close_private(fd: int) -> None: ...

@final
class Owner: ...

def current_owner() -> Owner: ...

@final
class scope:
    def __init__(self) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

@final
class Interrupt:
    def set(self) -> None: ...
    def clear(self) -> None: ...
    def is_set(self) -> bool: ...

@final
class AcquireOptions:
    is_term: bool
    @property
    def owner(self) -> Owner: ...
    @property
    def deadline_ns(self) -> int: ...
    @property
    def lease_ms(self) -> int: ...
    @property
    def max_waiters(self) -> int: ...
    @property
    def interrupt(self) -> Interrupt | None: ...
    def without_wait(self) -> AcquireOptions: ...
    def for_member(self, deadline_ns: int, majority_key: Hashable = None) -> AcquireOptions: ...
    def admit(self) -> None: ...
    def adopt(self, field: bytes, end_ms: int) -> None: ...

def make_options(
    awaited: bool,
    wait: Duration | None = None,
    lease: Duration | None = None,
    max_hold: Duration | None = None,
    on_lost: Callable[[Any], object] | None = None,
    interrupt: Interrupt | None = None,
    cancel_on_lost: bool = ...,
    raises_when_busy: bool = ...,
    min_hold: Duration | None = None,
    label: str | None = None,
    max_waiters: int | None = None,
) -> AcquireOptions: ...

@final
class Session:
    def __new__(
        cls,
        *,
        client_id: bytes,
        process: bytes,
        lease_ms: int,
        timeout_ns: int,
        retry_ns: int,
        follows_replicas: bool,
        broadcasts: bool,
        group_count: int,
        pooled_buffers: list[mmap.mmap],
        tell: Callable[[Any, Any, Any], None],
        has_thread: bool = True,
    ) -> Self: ...
    @property
    def is_running(self) -> bool: ...
    @property
    def shares_calls(self) -> bool: ...
    def holds_any(self) -> bool: ...
    def silence_s(self, role: ConnectionRole) -> float: ...
    def read_metrics(self) -> list[bytes]: ...
    def drop_ended_owners(self) -> None: ...
    def wake_long_waiters(self) -> None: ...
    def take_events(self, timeout_ns: int) -> list[tuple[EventKind, tuple[Any, ...]]]: ...
    def attach(
        self,
        node: int,
        role: ConnectionRole,
        connected: socket.socket,
        *,
        encrypted: bool,
        has_one_server: bool,
        answers_info: bool,
        has_channels: bool,
    ) -> None: ...
    def end_connecting(self, node: int, problem: bytes, rejection: Outcome) -> None: ...
    def set_replica_policy(
        self,
        node: int,
        *,
        required: int,
        present: int,
        listed: int,
        confirmed_until_ns: int,
        confirms_grants: bool,
        confirms_writes: bool,
        problem: bytes,
    ) -> None: ...
    def explain_shortfall(self, node: int, problem: bytes) -> None: ...
    def ask_replication_info(self, node: int) -> None: ...
    def reschedule(self) -> None: ...
    def reconnect(self, node: int) -> None: ...
    def set_routes(self, ranges: list[tuple[int, int, bytes]]) -> None: ...
    def begin_closing(self, releases_holds: bool = ...) -> None: ...
    def finish_closing(self) -> None: ...
    def prepare_for_exit(self) -> None: ...

@disjoint_base
class ClientCore:
    def __init__(
        self,
        prefix: bytes,
        groups: tuple[str, ...],
        max_hold_ns: int,
        lender: ClientCore | None = None,
    ) -> None: ...
    @property
    def _lender(self) -> ClientCore | None: ...
    @property
    def _place(self) -> str: ...
    def _session(self) -> Session: ...
    def _swap_session(self, place: str, session: Session | None) -> Session | None: ...
    def _group_of(self, name: str) -> int: ...
    def _server_marks(self) -> set[str]: ...
    def _process_directory(self) -> Any: ...

@disjoint_base
class Target:
    def __init__(self, client: ClientCore, name: str, key: Hashable) -> None: ...
    @property
    def client(self) -> ClientCore: ...
    @property
    def name(self) -> str: ...
    @property
    def key(self) -> Hashable: ...
    def acquire(self, options: AcquireOptions) -> Job[BaseHold | None]: ...
    def open_holds(self) -> list[BaseHold]: ...
    def holds_of(self, owner: Owner) -> list[BaseHold]: ...

@final
class NamedTarget(Target):
    def __init__(
        self,
        client: ClientCore,
        name: str,
        kind: Kind,
        reentrant: bool = ...,
        fenced: bool = ...,
        token_ttl_ms: int = ...,
        stripe: int | None = None,
        permits: int = ...,
        idle_ttl_ms: int = ...,
    ) -> None: ...
    @property
    def permits(self) -> int: ...
    @property
    def idle_ttl_ms(self) -> int: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def kind_name(self) -> str: ...
    @property
    def fenced(self) -> bool: ...
    @property
    def redis_key(self) -> bytes: ...
    def count_as(self, name: str) -> None: ...
    def record_batch(self, called_ns: list[int]) -> None: ...
    def record_refusal(self) -> None: ...

@disjoint_base
class Job(Generic[_T_co]):
    @property
    def finished(self) -> bool: ...
    @property
    def value(self) -> _T_co | None: ...
    @property
    def error(self) -> Exception | None: ...
    def result(self) -> _T_co: ...
    def abandon(self) -> None: ...
    def __class_getitem__(cls, item: Any) -> Any: ...

@final
class Steps(Job[_T]):
    def __new__(cls, generator: Generator[list[Job[Any]], None, _T]) -> Self: ...

@final
class Query(Job[int]):
    def __new__(
        cls, target: NamedTarget, verb: Verb, fingerprint: int = ..., field: bytes = ...
    ) -> Self: ...

@final
class Read(Job[Any]):
    def __new__(cls, target: NamedTarget, command: Sequence[_Argument]) -> Self: ...

@final
class Promise(Job[None]):
    def fulfil(self) -> None: ...

@final
class Pause(Job[None]):
    def __new__(
        cls, client: ClientCore, until_ns: int, awaited: NamedTarget | None = None
    ) -> Self: ...

@final
class Close(Job[None]):
    def __new__(cls, client: ClientCore, releases_holds: bool = ...) -> Self: ...

@final
class Busy(Job[BaseHold | None]):
    def __new__(cls, target: Target, options: AcquireOptions) -> Self: ...

@final
class Extend(Job[None]):
    def __new__(cls, hold: BaseHold, lease_ms: int) -> Self: ...

@final
class TakeMembers(Job[BaseHold | None]):
    def __new__(cls, target: Target, options: AcquireOptions) -> Self: ...

@final
class TakeStripe(Job[BaseHold | None]):
    def __new__(cls, target: Target, options: AcquireOptions) -> Self: ...

@final
class Combine(Job[BaseHold | None]):
    def __new__(
        cls,
        target: Target,
        options: AcquireOptions,
        holds: list[BaseHold],
        quorum: int,
        joining: list[Job[BaseHold | None]],
        is_majority: bool,
    ) -> Self: ...

@final
class AcquireMany(Job[list[Any]]):
    def __new__(
        cls, client: ClientCore, names: Iterable[str], kind: Kind, options: AcquireOptions
    ) -> Self: ...

@final
class ReleaseMany(Job[None]):
    def __new__(cls, holds: Iterable[BaseHold | None]) -> Self: ...

@final
class Hooks:
    def __new__(cls, names: tuple[str, ...], find: Callable[[Any], tuple[str, ...]]) -> Self: ...
    def replaced_in(self, instance: object) -> tuple[str, ...]: ...
    def replaced_in_class(self, cls: type) -> tuple[str, ...]: ...

@disjoint_base
class Route:
    def __init__(
        self,
        client_class: type,
        unset_names: tuple[str, ...],
        holder_name: str | None,
        holders: list[Any],
        is_watched: Callable[[str], bool],
        client_hooks: Hooks,
        pool_hooks: Hooks,
    ) -> None: ...
    def serves(self, client: object) -> bool: ...

@final
class Aim:
    def __new__(
        cls,
        name: object,
        client: object,
        local_class: type,
        route: Route | None,
        target: NamedTarget | None,
    ) -> Self: ...
    @property
    def name(self) -> Any: ...
    @property
    def target(self) -> NamedTarget | None: ...

@final
class Acquired:
    @property
    def aim(self) -> Aim: ...
    @property
    def hold(self) -> BaseHold | None: ...
    @property
    def is_releasing(self) -> bool: ...
    @property
    def token(self) -> bytes: ...
    def has_moved_from(self, hold: BaseHold) -> bool: ...

@final
class Acquisitions:
    def __new__(cls, given_token: object = None) -> Self: ...
    @property
    def latest(self) -> Acquired: ...
    @property
    def displaced(self) -> dict[object, int]: ...
    @property
    def given_token(self) -> Any: ...
    def of_caller(self, caller: Owner) -> Acquired | None: ...

no_acquisitions: Acquisitions

@final
class AwaitHold(Job[BaseHold]):
    def __new__(cls, acquired: Acquired) -> Self: ...

@final
class ChangeLease(Job[None]):
    def __new__(
        cls, acquired: Acquired, hold: BaseHold, left_ms: int, span_ms: int, replaces: bool
    ) -> Self: ...

class CompatibleCore:
    def _present_aim(self) -> Aim: ...
    def _is_theirs(self) -> bool: ...
    def _acquiring(
        self, blocking: bool | None, wait_s: float | None, sleep_s: float | None
    ) -> Job[bool] | None: ...
    def _releasing(self) -> Job[None] | None: ...

class BlockingCompatible(CompatibleCore):
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

class AwaitedCompatible(CompatibleCore):
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

def is_answered(attempt: Job[BaseHold | None]) -> bool: ...
def acquire_job(target: Target, options: AcquireOptions) -> Job[BaseHold | None]: ...
def traced(job: Job[_T], client: ClientCore, name: str, kind_name: str) -> Job[_T]: ...
def set_tracer(start_trace: Callable[[Any, str, str], object] | None) -> None: ...
def quiet_release(hold: BaseHold) -> Job[None]: ...
def run_blocking(job: Job[_T]) -> _T: ...

@disjoint_base
class Operation(Coroutine[Any, Any, _T_co]):
    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def __bool__(self) -> bool: ...
    def __del__(self) -> None: ...
    def __enter__(self) -> NoReturn: ...
    def __exit__(self, *_: object) -> NoReturn: ...
    def send(self, _: Any) -> Any: ...
    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> NoReturn: ...
    def close(self) -> None: ...
    def __class_getitem__(cls, item: Any) -> Any: ...

def run_awaited(job: Job[_T]) -> Operation[_T]: ...

@final
class Acquisition(Operation[_T_co]):
    async def __aenter__(self) -> AsyncHold: ...
    async def __aexit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

def await_acquisition(target: Target, options: AcquireOptions) -> Acquisition[AsyncHold | None]: ...

@disjoint_base
class BaseHold:
    def __init__(self, *args: object, **kwargs: object) -> None: ...
    def __del__(self) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def held(self) -> bool: ...
    @property
    def remaining(self) -> float: ...
    @property
    def token(self) -> int: ...
    @property
    def stripe(self) -> int | None: ...
    @property
    def members(self) -> tuple[Self, ...]: ...
    def check(self) -> None: ...

@final
class Hold(BaseHold):
    def unlock(self) -> None: ...
    def extend(self, *, lease: Duration) -> None: ...
    def execute(self, *command: _Argument) -> Any: ...
    def commit(self, *commands: _Command) -> list[Any]: ...
    def detach(self, *, lease: Duration) -> str: ...
    def wait_lost(self, timeout: Duration | None = None) -> bool: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

@final
class AsyncHold(BaseHold):
    def unlock(self) -> Operation[None]: ...
    def extend(self, *, lease: Duration) -> Operation[None]: ...
    def execute(self, *command: _Argument) -> Operation[Any]: ...
    def commit(self, *commands: _Command) -> Operation[list[Any]]: ...
    def detach(self, *, lease: Duration) -> Operation[str]: ...
    def wait_lost(self, timeout: Duration | None = None) -> Operation[bool]: ...
    async def __aenter__(self) -> Self: ...
    async def __aexit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

@disjoint_base
class BaseLock:
    def __init__(self, target: Target) -> None: ...
    @property
    def _target(self) -> Target: ...
    @property
    def name(self) -> str: ...

class BlockingLock(BaseLock):
    def lock(
        self,
        *,
        wait: Duration | None = None,
        lease: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[Hold], object] | None = None,
        interrupt: Interrupt | None = None,
        label: str | None = None,
        max_waiters: int | None = None,
    ) -> Hold: ...
    def try_lock(
        self,
        *,
        wait: Duration | None = 0,
        lease: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[Hold], object] | None = None,
        interrupt: Interrupt | None = None,
        label: str | None = None,
        max_waiters: int | None = None,
    ) -> Hold | None: ...
    def unlock(self) -> None: ...
    def __enter__(self) -> Hold: ...
    def __exit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

class AwaitedLock(BaseLock):
    def lock(
        self,
        *,
        wait: Duration | None = None,
        lease: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[AsyncHold], object] | None = None,
        interrupt: Interrupt | None = None,
        cancel_on_lost: bool = True,
        label: str | None = None,
        max_waiters: int | None = None,
    ) -> Acquisition[AsyncHold]: ...
    def try_lock(
        self,
        *,
        wait: Duration | None = 0,
        lease: Duration | None = None,
        max_hold: Duration | None = None,
        on_lost: Callable[[AsyncHold], object] | None = None,
        interrupt: Interrupt | None = None,
        cancel_on_lost: bool = True,
        label: str | None = None,
        max_waiters: int | None = None,
    ) -> Acquisition[AsyncHold | None]: ...
    def unlock(self) -> Operation[None]: ...
    async def __aenter__(self) -> AsyncHold: ...
    async def __aexit__(self, kind: _Type, error: _Error, traceback: _Trace) -> None: ...

def target_of(hold: BaseHold) -> NamedTarget | None: ...
