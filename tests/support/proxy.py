"""A relay that understands RESP, and so can aim a fault at one request and count round trips."""

import itertools
import threading
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from redis.crc import key_slot

from tests.support.relay import Link, Relay
from tests.support.resp import Framer, encode

_PUSHES = (b"message", b"pmessage", b"smessage")


class Command(NamedTuple):
    args: list[bytes]
    connection: int
    read: int  # Commands that came in one read share this number, unique across connections.

    @property
    def name(self):
        return self.args[0].decode().upper()


class Fault:
    """Strikes the next request that contains `match`, once."""

    def __init__(self, match):
        self.match = match.encode() if isinstance(match, str) else match
        self.seen = threading.Event()
        self.answered = threading.Event()

    def wait(self, timeout=10):
        """Return once the server has answered the request."""
        assert self.answered.wait(timeout), f"no request with {self.match!r} was answered"

    def on_request(self, link):
        """Act just before the request is passed on."""

    def on_reply(self, link, reply):
        link.reply(reply)


class Swallow(Fault):
    def __init__(self, match, cut):
        super().__init__(match)
        self._cut = cut

    def on_reply(self, link, reply):
        link.flush_replies()
        link.mute = True
        if self._cut:
            link.to_client.then(link.cut)


class Replace(Fault):
    def __init__(self, match, replacement):
        super().__init__(match)
        self._replacement = replacement

    def on_reply(self, link, reply):
        link.reply(self._replacement)


class HoldBack(Fault):
    def __init__(self, match):
        super().__init__(match)
        self._released = threading.Event()

    def wait(self, timeout=10):
        """Return once the request is being held."""
        assert self.seen.wait(timeout), f"no request with {self.match!r} came"

    def deliver(self, timeout=10):
        """Pass the request on, and return once the server has answered it."""
        self._released.set()
        super().wait(timeout)

    def on_request(self, link):
        link.flush_requests()
        link.to_server.pause_until(self._released)


@dataclass
class _Unanswered:
    replies_left: int
    fault: Fault | None


def _refusal(wording):
    """The server itself gives the refusal, which keeps it in order among the other replies."""
    text = b"CROSSSLOT" if wording is True else wording
    return encode(b"EVAL", b'return {err="%s Keys do not hash to the same slot"}' % text, b"0")


def _spans_slots(command):
    if command.name not in ("EVAL", "EVALSHA"):
        return False
    keys = command.args[3 : 3 + int(command.args[2])]
    return len({key_slot(key) for key in keys}) > 1


class _RespLink(Link):
    """What arrived in one read leaves in one write, so the server sees the client's batching."""

    def __init__(self, proxy, client, server):
        super().__init__(proxy, client, server)
        self.mute = False
        self._number = proxy.accepted
        self._request_framer, self._reply_framer = Framer(), Framer()
        self._requests, self._replies = [], []
        self._unanswered = deque()
        self._subscriber = False
        self._hung_up = threading.Event()

    def from_client(self, data):
        read = next(self.relay.read_numbers)
        for request, args in self._request_framer.feed(data):
            command = Command(args, self._number, read)
            self.relay.commands.append(command)
            fault = self.relay.take_fault(request)
            # A (un)subscription is confirmed once per channel.
            per_channel = command.name.endswith("SUBSCRIBE")
            self._subscriber |= per_channel
            self._unanswered.append(_Unanswered(len(args) - 1 if per_channel else 1, fault))
            if fault:
                fault.on_request(self)
                fault.seen.set()
            refused = self.relay.crossslot and _spans_slots(command)
            self._requests.append(_refusal(self.relay.crossslot) if refused else request)
        self.flush_requests()
        if not data:
            self._hung_up.set()
            self.to_server.end()

    def from_server(self, data):
        for reply, value in self._reply_framer.feed(data):
            if fault := self._fault_for(reply, value):
                fault.on_reply(self, reply)
                fault.answered.set()
            else:
                self.reply(reply)
        self.flush_replies()
        if not data:
            if self.mute:
                self.to_client.pause_until(self._hung_up)
            self.to_client.end()

    def reply(self, data):
        if not self.mute:
            self._replies.append(data)

    def flush_requests(self):
        self.to_server.send(b"".join(self._requests))
        self._requests.clear()

    def flush_replies(self):
        self.to_client.send(b"".join(self._replies))
        self._replies.clear()

    def _fault_for(self, reply, value):
        is_push = self._subscriber and isinstance(value, list) and value and value[0] in _PUSHES
        if is_push or not self._unanswered:
            return None
        request = self._unanswered[0]
        fault, request.fault = request.fault, None
        request.replies_left -= 1
        if request.replies_left <= 0 or reply.startswith(b"-"):
            self._unanswered.popleft()
        return fault


class Proxy(Relay):
    """With `crossslot`, True or the error's first words, refuses scripts whose keys span slots."""

    link_class = _RespLink

    def __init__(self, target_port, *, crossslot=False):
        self.crossslot = crossslot
        self.commands = []
        self.read_numbers = itertools.count()
        self._faults = []
        self._faults_mutex = threading.Lock()
        super().__init__(target_port)

    def swallow_reply(self, match=b"", *, cut=True):
        """Let the request run, but lose its reply and all later ones on that connection.

        The connection is then cut or, without `cut`, stays open and silent for good.
        """
        return self._arm(Swallow(match, cut))

    def hold_request(self, match=b""):
        """Keep the request, and all behind it on its connection, back until `deliver()`."""
        return self._arm(HoldBack(match))

    def replace_reply(self, replacement, match=b""):
        """Let the request run, but answer it with `replacement`."""
        return self._arm(Replace(match, replacement))

    def pass_reply(self, match=b""):
        """Leave one request alone, so that a fault armed after this strikes the one after."""
        return self._arm(Fault(match))

    def disarm(self):
        """Forget the faults that have not struck."""
        with self._faults_mutex:
            self._faults.clear()

    def round_trips(self, match=b""):
        """Count the reads that brought a command with `match` in one of its arguments."""
        match = match.encode() if isinstance(match, str) else match
        return len({c.read for c in self.commands if any(match in arg for arg in c.args)})

    def take_fault(self, request):
        with self._faults_mutex:
            fault = next((fault for fault in self._faults if fault.match in request), None)
            if fault:
                self._faults.remove(fault)
            return fault

    def _arm(self, fault):
        with self._faults_mutex:
            self._faults.append(fault)
        return fault
