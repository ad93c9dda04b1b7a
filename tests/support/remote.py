"""A client in a process of its own, on one host of a private network."""

import contextlib
import json
import logging
import sys

import fastlock
from fastlock._core import monotonic_ns
from tests.support.network import connect_from
from tests.support.programs import program


class RemoteClient:
    """Times are on the clock that all the processes of a machine share."""

    def __init__(self, process):
        self._process = process

    def try_lock(self, name):
        """Return "granted", "busy" or "unavailable". A granted lock is kept, and renewed."""
        return self._call("try_lock", name)

    def granted_ns(self, name):
        """When `try_lock` returned the hold."""
        return self._call("granted_ns", name)

    def valid_until_ns(self, name):
        """How long the hold is promised to last; None once it is lost."""
        return self._call("valid_until_ns", name)

    def told_ns(self, name):
        """When `on_lost` was called; None if it has not been."""
        return self._call("told_ns", name)

    def _call(self, *request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, self._process.stderr.read()
        return json.loads(reply)


@contextlib.contextmanager
def remote_client(host, url, **options):
    source = "from tests.support.remote import serve; serve()"
    with program(source, host, url, json.dumps(options)) as process:
        yield RemoteClient(process)


class _Service:
    def __init__(self, client):
        self._client = client
        self._holds, self._granted_ns, self._told_ns = {}, {}, {}
        self.granted_ns, self.told_ns = self._granted_ns.get, self._told_ns.get

    def try_lock(self, name):
        try:
            hold = self._client.get_lock(name, reentrant=False).try_lock(on_lost=self._note_loss)
        except fastlock.Unavailable:
            return "unavailable"
        if hold is None:
            return "busy"
        self._holds[name], self._granted_ns[name] = hold, monotonic_ns()
        return "granted"

    def valid_until_ns(self, name):
        now_ns, remaining_s = monotonic_ns(), self._holds[name].remaining
        return now_ns + int(remaining_s * 1e9) if remaining_s else None

    def _note_loss(self, hold):
        self._told_ns[hold.name] = monotonic_ns()


def serve():
    host, url, options = sys.argv[1:]
    logging.disable(logging.WARNING)  # Nobody drains stderr.
    connect_from(host)
    service = _Service(fastlock.Client(url, **json.loads(options)))
    for line in sys.stdin:
        method, name = json.loads(line)
        print(json.dumps(getattr(service, method)(name)))
