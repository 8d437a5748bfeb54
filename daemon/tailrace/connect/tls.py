"""An endpoint's SslMode as a TLS context."""

import ssl

from tailrace.config.endpoints import DatabaseEndpoint, SslMode
from tailrace.model.errors import ConfigError

UNTRUSTED_HINT = (
    "set SslCaFile to the certificate of the server's CA (for RDS, AWS's global-bundle.pem), and"
    " connect by a name that the server's certificate has"
)


def context(endpoint: DatabaseEndpoint) -> ssl.SSLContext | None:
    """None means plain text. Given a context, a caller must never fall back to plain text."""
    mode = endpoint.effective_ssl_mode
    if mode is SslMode.NONE:
        return None
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = mode is SslMode.VERIFY_FULL
    if mode is SslMode.REQUIRE:
        tls.verify_mode = ssl.CERT_NONE
    elif endpoint.ssl_ca_file is None:
        tls.load_default_certs()
    else:
        try:
            tls.load_verify_locations(endpoint.ssl_ca_file)
        except OSError as error:
            raise ConfigError(
                f"can't load SslCaFile {endpoint.ssl_ca_file}: {error.strerror}",
                hint="give the path of the CA's certificate, in PEM form",
            ) from None
    return tls
