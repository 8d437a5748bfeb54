import asyncio
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tailrace.config.endpoints import MySqlEndpoint
from tailrace.connect import tls
from tailrace.model.errors import ConfigError


def write_certificate(path, host):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem = serialization.Encoding.PEM
    path.write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


async def handshake(certificate, endpoint):
    served = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    served.load_cert_chain(certificate)
    async with await asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0, ssl=served) as s:
        try:
            _, writer = await asyncio.open_connection(
                *s.sockets[0].getsockname(),
                ssl=tls.context(endpoint),
                server_hostname=endpoint.host,
            )
        except ssl.SSLCertVerificationError:
            return False
        writer.close()
        return True


@pytest.mark.parametrize(
    ("mode", "ca", "host", "connects"),
    [
        (None, None, "other", True),
        ("verify-ca", "db", "other", True),
        ("verify-ca", "stranger", "db", False),
        ("verify-full", "db", "db", True),
        ("verify-full", "db", "other", False),
        ("verify-full", None, "db", False),
    ],
)
def test_each_mode_checks_what_it_promises(tmp_path, mode, ca, host, connects):
    for name in ("db", "stranger"):
        write_certificate(tmp_path / name, name)
    endpoint = MySqlEndpoint(
        host=host, username="u", ssl_mode=mode, ssl_ca_file=ca and tmp_path / ca
    )
    assert asyncio.run(handshake(tmp_path / "db", endpoint)) is connects


def test_plain_text_and_a_missing_ca(tmp_path):
    assert tls.context(MySqlEndpoint(host="localhost", username="u")) is None
    endpoint = MySqlEndpoint(
        host="h", username="u", ssl_mode="verify-ca", ssl_ca_file=tmp_path / "x"
    )
    with pytest.raises(ConfigError, match="SslCaFile"):
        tls.context(endpoint)
