"""Two servers behind a proxy that sends each script to the shard of its first key."""

from tests.chaos.stages.base import Stage
from tests.support.sharding import ShardingProxy, Twemproxy


class ProxyStage(Stage):
    lease_s = 3
    guards_commands = False

    def __init__(self, stack, *arguments):
        super().__init__(stack, *arguments)
        self.topology = stack.enter_context(self.make_topology())
        self.url = self.topology.url

    def masters(self):
        return self.topology.shards

    def master_of(self, key):
        return self.topology.shard_of(key)


class ShardingProxyStage(ProxyStage):
    def make_topology(self):
        """It answers INFO as one of its shards would, and so looks like a single server."""
        return ShardingProxy(passes_info=True)


class TwemproxyStage(ProxyStage):
    def make_topology(self):
        return Twemproxy()
