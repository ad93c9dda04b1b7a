"""A master and a replica watched by three sentinels."""

import contextlib

from redis import RedisError, ResponseError, Sentinel

from fastlock.testing._server import HOST, RedisServer
from tests.support.replication import REPLICATION_OPTIONS, Topology, ask, replica_acknowledges
from tests.support.waiting import wait_until


class _SentinelServer(RedisServer):
    _READY = "sentinel id is"

    def __init__(self, settings, password):
        super().__init__()
        self._password = password
        self._settings = settings

    def _arguments(self):
        # A sentinel keeps its state in this file, so a restart must find it as it was left.
        config = self.directory / "sentinel.conf"
        if not config.exists():
            config.write_text("".join(f"sentinel {line}\n" for line in self._settings))
            if self._password:
                config.write_text(f"requirepass {self._password}\n{config.read_text()}")
        return [str(config), "--sentinel", "--bind", HOST, "--port", str(self.port)]

    def redis(self, **settings):
        return super().redis(**({"password": self._password} | settings))


def _fields(flat):
    return dict(zip(flat[::2], flat[1::2], strict=True))


class SentinelSet(Topology):
    """`servers` are the two data servers, given `options`; `sentinels` watch them."""

    service = "locks"

    def __init__(self, *options, down_after_ms=1000, sentinel_password=None):
        self._sentinel_password = sentinel_password
        self._options = (*REPLICATION_OPTIONS, *options)
        self._down_after_ms = down_after_ms

    @property
    def addresses(self):
        return [(HOST, sentinel.port) for sentinel in self.sentinels]

    @property
    def url(self):
        hosts = ",".join(f"{host}:{port}" for host, port in self.addresses)
        return f"redis+sentinel://{hosts}/{self.service}"

    def redis(self, **settings):
        """Return redis-py's `master_for` client."""
        return Sentinel(self.addresses).master_for(self.service, **settings)

    def master(self):
        """Return the master, once the running sentinels agree on it."""
        return wait_until(self._agreed_master, 30, what="the sentinels to agree")

    def replica(self):
        return self._other_than(self.master())

    def failover(self):
        """Promote the replica and return it.

        The old master goes on taking writes until the sentinels demote it, some ten seconds later.
        `wait_healthy` waits for that.
        """
        self.wait_healthy()
        successor = self.replica()
        wait_until(
            lambda: ask(self._running_sentinels()[0], "SENTINEL", "FAILOVER", self.service),
            30,
            what="a sentinel to begin the failover",
            ignore=RedisError,
        )
        return self.wait_for_master(successor)

    def kill_master(self):
        """Kill the master and return it; its `start()` brings it back empty."""
        master = self.master()
        master.stop()
        return master

    def wait_for_master(self, server, timeout=60):
        wait_until(lambda: self._agreed_master() is server, timeout, what="the promotion")
        return server

    def _build(self):
        self.servers = master, replica = [self._own(RedisServer(*self._options)) for _ in range(2)]
        ask(replica, "REPLICAOF", HOST, master.port)
        # A sentinel that misses the replica at its first look takes ten seconds to look again.
        wait_until(lambda: replica_acknowledges(master))
        settings = [
            f"monitor {self.service} {HOST} {master.port} 2",
            f"down-after-milliseconds {self.service} {self._down_after_ms}",
            f"failover-timeout {self.service} 3000",
        ]
        self.sentinels = [
            self._own(_SentinelServer(settings, self._sentinel_password)) for _ in range(3)
        ]
        for sentinel in self.sentinels:
            # Redis 6.2 lacks this setting, and so takes twice as long to demote an old master.
            with contextlib.suppress(ResponseError):
                ask(sentinel, "SENTINEL", "DEBUG", "INFO-PERIOD", 500)

    def _other_than(self, server):
        return next(other for other in self.servers if other is not server)

    def _running_sentinels(self):
        return [sentinel for sentinel in self.sentinels if sentinel.running]

    def _agreed_master(self):
        ports = {
            int(ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service)[1])
            for sentinel in self._running_sentinels()
        }
        return next((server for server in self.servers if ports == {server.port}), None)

    def _healthy(self):
        master = self._agreed_master()
        return (
            master is not None
            and all(map(self._ready_to_fail_over, self._running_sentinels()))
            and replica_acknowledges(master)
        )

    def _ready_to_fail_over(self, sentinel):
        master = _fields(ask(sentinel, "SENTINEL", "MASTER", self.service))
        replicas = map(_fields, ask(sentinel, "SENTINEL", "REPLICAS", self.service))
        return (
            master["flags"] == "master"
            and master["num-other-sentinels"] == "2"
            and any(r["flags"] == "slave" and r["master-link-status"] == "ok" for r in replicas)
        )
