"""Why a server could not be used. Callers see these as `Unavailable`, with the same text."""


class ServerError(Exception):
    """The base of the others. The text never has a password in it."""


class TransientError(ServerError):
    """Trying again may help."""


class PermanentError(ServerError):
    """Trying again will not help."""


class CommandDenied(ServerError):
    """The server does not have this command, or does not let this user run it."""


class HungUp(TransientError):
    """The other end closed the connection."""
