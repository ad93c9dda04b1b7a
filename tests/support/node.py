"""One server of a topology."""

import functools
import re
import subprocess

from fastlock.testing._server import RedisServer, _find_executable


@functools.cache
def _major_version():
    banner = subprocess.check_output([_find_executable(), "--version"], text=True)
    return int(re.search(r"v=(\d+)", banner)[1])


class Node(RedisServer):
    """It has a host of its own in a `network`, and speaks only TLS with `certificates`."""

    def __init__(self, *options, network=None, certificates=None):
        super().__init__(*options)
        self._network = network
        self._certificates = certificates
        if network:
            self.host = network.new_host()

    def redis(self, **settings):
        if self._certificates:
            tls = {"ssl": True, "ssl_check_hostname": False, **self._certificates.ssl_settings}
            settings = tls | settings
        return super().redis(**settings)

    def _arguments(self):
        return [*super()._arguments(), *self._transport_options()]

    def _transport_options(self):
        options = []
        if self._network:
            # Protected mode admits only 127.0.0.1.
            options += ["--protected-mode", "no"]
            if _major_version() >= 7:  # Redis 6.2 connects from the address that it listens on.
                options += ["--bind-source-addr", self.host]
        if self._certificates:
            options += self._certificates.server_options(self.port)
            options += ["--tls-replication", "yes", "--tls-cluster", "yes"]
        return options
