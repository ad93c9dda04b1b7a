"""A private certificate authority, and a server that speaks only TLS."""

import itertools
import subprocess
from urllib.parse import urlencode

from fastlock.testing._server import RedisServer
from tests.support.tools import require

# Key identifiers and key usage satisfy the strict checks that Python makes from 3.13.
_OPENSSL_CONFIG = """
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
authorityKeyIdentifier = keyid
# A node presents it to its peers too.
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = {names}
[client]
authorityKeyIdentifier = keyid
extendedKeyUsage = clientAuth
"""
_REQUEST = "req -new -config openssl.cnf"


class Certificates:
    """Made in `directory`. The servers' certificate is valid for `names` only."""

    def __init__(self, directory, names="DNS:localhost"):
        require("openssl")
        self._directory = directory
        self.ssl_settings = {"ssl_ca_certs": str(directory / "ca.crt")}
        self.names = names
        self._serials = itertools.count(1)
        self._configure(names)
        for role in ("ca", "server", "client"):
            self._openssl(f"ecparam -name prime256v1 -genkey -noout -out {role}.key")
        self._openssl(
            f"{_REQUEST} -x509 -extensions ca -days 2 -key ca.key -subj /CN=test-ca -out ca.crt"
        )
        for role in ("server", "client"):
            self._issue(role, f"{role}.crt")

    def reissue(self, names):
        """Return the path of a second certificate for the servers' key, valid for `names`."""
        self._configure(names)
        self._issue("server", "reissued.crt")
        return str(self._directory / "reissued.crt")

    def server_options(self, port, client_certificates=False):
        return [
            *("--port", "0", "--tls-port", str(port)),
            *("--tls-cert-file", str(self._directory / "server.crt")),
            *("--tls-key-file", str(self._directory / "server.key")),
            *("--tls-ca-cert-file", str(self._directory / "ca.crt")),
            *("--tls-auth-clients", "yes" if client_certificates else "no"),
        ]

    def _configure(self, names):
        (self._directory / "openssl.cnf").write_text(_OPENSSL_CONFIG.format(names=names))

    def _issue(self, role, file_name):
        self._openssl(f"{_REQUEST} -key {role}.key -subj /CN=test-{role} -out {role}.csr")
        self._openssl(
            f"x509 -req -in {role}.csr -CA ca.crt -CAkey ca.key -set_serial {next(self._serials)} "
            f"-days 2 -extfile openssl.cnf -extensions {role} -out {file_name}"
        )

    def _openssl(self, arguments):
        command = ["openssl", *arguments.split()]
        done = subprocess.run(command, cwd=self._directory, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


class TlsServer(RedisServer):
    """Its certificate names `localhost` only, so 127.0.0.1 fails a hostname check."""

    def __init__(self, *options, client_certificates=False):
        super().__init__(*options)
        self._client_certificates = client_certificates

    @property
    def ca_cert(self):
        return str(self.directory / "ca.crt")

    @property
    def client_cert(self):
        return str(self.directory / "client.crt")

    @property
    def client_key(self):
        return str(self.directory / "client.key")

    @property
    def ssl_settings(self):
        """The files that a client needs, as redis-py's keyword arguments."""
        settings = {"ssl_ca_certs": self.ca_cert}
        if self._client_certificates:
            settings |= {"ssl_certfile": self.client_cert, "ssl_keyfile": self.client_key}
        return settings

    @property
    def url(self):
        return f"rediss://localhost:{self.port}?{urlencode(self.ssl_settings, safe='/')}"

    def redis(self, **settings):
        defaults = {"host": "localhost", "ssl": True, "ssl_check_hostname": True}
        return super().redis(**(defaults | self.ssl_settings | settings))

    def _arguments(self):
        if not (self.directory / "client.crt").exists():
            self._certificates = Certificates(self.directory)
        tls = self._certificates.server_options(self.port, self._client_certificates)
        return [*super()._arguments(), *tls]
