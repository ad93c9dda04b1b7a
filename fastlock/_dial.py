"""Connections made by redis-py: for questions, and for the engine to take over."""

import os
import socket
import ssl
from typing import Any, Self, cast

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fastlock._address import Endpoint

PASSING_ERRORS = ("BUSY", "MASTERDOWN", "CLUSTERDOWN")
TLS_FILE_SETTINGS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


class Unreachable(Exception):
    """Trying again may help. The text never has a password in it."""


class Rejected(Unreachable):
    """Trying again will not help."""


class Refused(Unreachable):
    """The server does not have this command, or does not let this user run it."""


class TlsSocket:
    """What the engine needs of a TLS socket, usable from any thread.

    gevent's wrapper is not: even closing it needs the hub of the thread that made it.
    """

    def __init__(self, connected: Any) -> None:
        self._sslobj = connected._sslobj
        self._socket = getattr(connected, "_sock", connected)

    def fileno(self) -> int:
        return int(self._socket.fileno())

    def close(self) -> None:
        self._socket.close()


class Dialled:
    """A connection that has logged in."""

    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        self.endpoint = endpoint
        for setting in TLS_FILE_SETTINGS:  # The ssl module's own error does not say which.
            if (path := endpoint.settings.get(setting)) and not os.access(path, os.R_OK):
                raise Rejected(f"cannot read the file of {setting}, {path}")
        place: dict[str, Any] = {"host": endpoint.host, "port": endpoint.port}
        connection_class: Any = redis.SSLConnection if endpoint.encrypted else redis.Connection
        if endpoint.path:
            place, connection_class = {"path": endpoint.path}, redis.UnixDomainSocketConnection
        try:
            self._connection = connection_class(
                **place,
                **endpoint.settings,
                protocol=2,
                socket_timeout=timeout_s,
                socket_connect_timeout=timeout_s,
                retry=Retry(NoBackoff(), 0),
            )
            self._connection.connect()
        except (redis.RedisError, OSError, TypeError) as error:
            raise self._explain(error, Rejected) from None

    def ask(self, *command: str | bytes | int) -> Any:
        """The raw reply."""
        try:
            self._connection.send_command(*command)
            return self._connection.read_response()
        except (redis.RedisError, OSError) as error:
            raise self._explain(error, Refused) from None

    def info(self) -> dict[str, str]:
        lines = self.ask("INFO").decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def take_socket(self) -> socket.socket:
        """The connected socket, which redis-py forgets. It has no public call for this."""
        connected: socket.socket = self._connection._sock
        self._connection._sock = None
        connected.setblocking(False)
        if self.endpoint.encrypted:
            return cast(socket.socket, TlsSocket(connected))
        return connected

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.disconnect()

    def _explain(self, error: Exception, for_error_reply: type[Unreachable]) -> Unreachable:
        text = str(error).partition(", with args")[0]  # A server can echo what AUTH was given.
        cause = error.__context__
        if isinstance(error, redis.AuthenticationError):
            return Rejected(f"{self.endpoint} refused the user name or password: {text}")
        if isinstance(error, redis.ResponseError) and not text.startswith(PASSING_ERRORS):
            return for_error_reply(f"{self.endpoint} said: {text}")
        if isinstance(error, TypeError) or isinstance(cause, ssl.SSLCertVerificationError):
            return Rejected(f"cannot connect to {self.endpoint}: {text}")
        return Unreachable(f"cannot reach {self.endpoint}: {text}")


def as_text(reply: Any) -> Any:
    """A raw reply with every string decoded."""
    if isinstance(reply, list):
        return [as_text(member) for member in reply]
    return reply.decode(errors="replace") if isinstance(reply, bytes) else reply


def as_record(reply: list[Any]) -> dict[str, Any]:
    """A raw reply of alternating names and values."""
    return dict(zip(as_text(reply[::2]), as_text(reply[1::2]), strict=True))
