"""A server that speaks only TLS, under a private certificate authority."""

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
extendedKeyUsage = serverAuth
subjectAltName = DNS:localhost
[client]
authorityKeyIdentifier = keyid
extendedKeyUsage = clientAuth
"""


def _make_certificates(directory):
    def openssl(arguments):
        command = ["openssl", *arguments.split()]
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    (directory / "openssl.cnf").write_text(_OPENSSL_CONFIG)
    for role in ("ca", "server", "client"):
        openssl(f"ecparam -name prime256v1 -genkey -noout -out {role}.key")
    request = "req -new -config openssl.cnf"
    openssl(f"{request} -x509 -extensions ca -days 2 -key ca.key -subj /CN=test-ca -out ca.crt")
    for serial, role in enumerate(("server", "client"), 1):
        openssl(f"{request} -key {role}.key -subj /CN=test-{role} -out {role}.csr")
        openssl(
            f"x509 -req -in {role}.csr -CA ca.crt -CAkey ca.key -set_serial {serial} -days 2 "
            f"-extfile openssl.cnf -extensions {role} -out {role}.crt"
        )


class TlsServer(RedisServer):
    """Its certificate names `localhost` only, so 127.0.0.1 fails a hostname check."""

    def __init__(self, *options, client_certificates=False):
        require("openssl")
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
            _make_certificates(self.directory)
        return [
            *super()._arguments(),
            *("--port", "0", "--tls-port", str(self.port)),
            *("--tls-cert-file", "server.crt", "--tls-key-file", "server.key"),
            *("--tls-ca-cert-file", "ca.crt"),
            *("--tls-auth-clients", "yes" if self._client_certificates else "no"),
        ]
