"""Connections made by redis-py: for questions, and for the engine to take over."""

import os
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, cast

import redis
from redis.backoff import NoBackoff
from redis.exceptions import ClusterDownError, TryAgainError
from redis.retry import Retry

from fastlock._base.types import Command
from fastlock._topology.address import Endpoint
from fastlock._topology.errors import (
    CommandDenied,
    HungUp,
    PermanentError,
    ServerError,
    TransientError,
)
from fastlock._topology.private_api import (
    NO_GREETING,
    TlsConnection,
    TlsSocket,
    forget_socket,
    socket_of,
)

TIMEOUT_S = 5  # For what is not locking, such as the command line's questions.
TRANSIENT_REPLIES = ("BUSY", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "MISCONF")
NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and for an IP address.
TLS_FILE_SETTINGS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class _WrongName(PermanentError):
    """The certificate is good, but for another name."""


class _SharedRetry(Retry):
    """redis-py copies it deeply for each connection, which is slow in a newly forked child."""

    def __deepcopy__(self, _: object) -> Self:
        return self


_NO_RETRY = _SharedRetry(NoBackoff(), 0)


def _with_keepalive(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Load balancers drop a connection that has been idle for four minutes, and the system's own
    first probe comes after two hours. The user's settings win, and so do empty options."""
    idle = "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE"  # On macOS.
    ours = {getattr(socket, idle): 30, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}
    given = settings.get("socket_keepalive_options", ours)
    options = {**ours, **given} if given else {}
    return {"socket_keepalive": True, **settings, "socket_keepalive_options": options}


def _connection_setup(
    endpoint: Endpoint, tls_name: str, timeout_s: float
) -> tuple[Any, dict[str, Any]]:
    place: dict[str, Any] = {"host": tls_name, "port": endpoint.port}
    connection_class: Any = redis.Connection
    if endpoint.path:
        place, connection_class = {"path": endpoint.path}, redis.UnixDomainSocketConnection
    elif endpoint.encrypted:
        place["address"], connection_class = endpoint.host, TlsConnection
    return connection_class, dict(
        **place,
        **(endpoint.settings if endpoint.path else _with_keepalive(endpoint.settings)),
        **NO_GREETING,
        protocol=2,
        socket_timeout=timeout_s,
        socket_connect_timeout=timeout_s,
        retry=_NO_RETRY,
    )


def redis_client(endpoint: Endpoint) -> redis.Redis:
    """An ordinary redis-py client of that one server."""
    connection_class, settings = _connection_setup(endpoint, endpoint.host, TIMEOUT_S)
    return redis.Redis.from_pool(redis.ConnectionPool(connection_class, **settings))


class DirectConnection:
    """A connection that has logged in, on which Python asks the server directly."""

    def __init__(self, endpoint: Endpoint, timeout_s: float = TIMEOUT_S) -> None:
        self.endpoint = endpoint
        for setting in TLS_FILE_SETTINGS:  # The ssl module's own error does not say which.
            if (path := endpoint.settings.get(setting)) and not os.access(path, os.R_OK):
                raise PermanentError(f"cannot read the file of {setting}, {path}")
        # A node that was announced by its address may have a certificate for the seed's name only.
        *names, last = dict.fromkeys([endpoint.host, *endpoint.seed_names])
        for name in names:
            with suppress(_WrongName):
                self._log_in(name, timeout_s)
                return
        self._log_in(last, timeout_s)

    def _log_in(self, tls_name: str, timeout_s: float) -> None:
        endpoint = self.endpoint
        try:
            connection_class, settings = _connection_setup(endpoint, tls_name, timeout_s)
            self._connection = connection_class(**settings)
            self._connection.connect()
            self.peer: str = "" if endpoint.path else socket_of(self._connection).getpeername()[0]
        except (redis.RedisError, OSError, TypeError) as error:
            raise self._explain(error, PermanentError) from None

    def ask(self, *command: str | bytes | int) -> Any:
        """The raw reply."""
        return self.checked(*self.pipeline([command]))

    def checked(self, reply: Any) -> Any:
        """Raises if it is an error."""
        if isinstance(reply, redis.ResponseError):
            raise self._explain(reply, CommandDenied)
        return reply

    def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """The replies, in one round trip. An error reply is returned as a ResponseError."""
        try:
            if commands:
                self._connection.send_packed_command(self._connection.pack_commands(commands))
            return [self._read_reply() for _ in commands]
        except (redis.RedisError, OSError) as error:
            raise self._explain(error, CommandDenied) from None

    def _read_reply(self) -> Any:
        try:
            return self._connection.read_response()
        except redis.ResponseError as error:
            return error.with_traceback(None)

    def take_socket(self) -> socket.socket:
        """The connected socket, non-blocking, which the caller must close."""
        connected = socket_of(self._connection)
        connected.setblocking(False)
        if self.endpoint.encrypted:
            connected = cast(socket.socket, TlsSocket(connected))
        forget_socket(self._connection)
        return connected

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.disconnect()

    def _explain(self, error: Exception, for_error_reply: type[ServerError]) -> ServerError:
        text = str(error).partition(", with args")[0]  # A server can echo what AUTH was given.
        cause = error.__context__
        if isinstance(error, redis.AuthenticationError):
            return PermanentError(f"{self.endpoint} refused the user name or password: {text}")
        if isinstance(error, redis.ResponseError) and not is_transient(error):
            return for_error_reply(f"{self.endpoint} said: {text}")
        if isinstance(error, TypeError) or isinstance(cause, ssl.SSLCertVerificationError):
            has_wrong_name = getattr(cause, "verify_code", 0) in NAME_MISMATCHES
            kind = _WrongName if has_wrong_name else PermanentError
            return kind(f"cannot connect to {self.endpoint}: {text}")
        hung_up = type(error) is redis.ConnectionError
        return (HungUp if hung_up else TransientError)(f"cannot reach {self.endpoint}: {text}")


def is_transient(reply: object) -> bool:
    """Later versions of redis-py give some errors a class, and take the code off their text."""
    return isinstance(reply, ClusterDownError | TryAgainError) or (
        isinstance(reply, redis.ResponseError) and str(reply).startswith(TRANSIENT_REPLIES)
    )


def as_text(reply: Any) -> Any:
    """A raw reply with every string decoded."""
    if isinstance(reply, list):
        return [as_text(member) for member in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


def as_record(reply: list[Any]) -> dict[str, Any]:
    """A raw reply of alternating names and values."""
    return dict(zip(as_text(reply[::2]), as_text(reply[1::2]), strict=True))


# Whatever a first connection imports is imported now. A child that was forked while a connecting
# thread held a module's import lock could never connect. With a greeting, redis-py would also read
# its own package metadata, which is slow and which our connections never need.
redis.Connection(**NO_GREETING, protocol=2)  # type: ignore[no-untyped-call]
"".encode("idna")
