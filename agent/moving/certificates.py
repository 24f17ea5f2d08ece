"""A certificate for one run of an agent. The portal hands it to whoever must trust it."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path


def for_server(folder: Path) -> tuple[ssl.SSLContext, str]:
    # Most agents never send a disk, and spare its memory.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=Labyard agent")
    # It is trusted for being this very one, whatever a machine's clock says.
    times = now - timedelta(days=3650), now + timedelta(days=3650)
    draft = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), *times
    )
    pem = serialization.Encoding.PEM
    certificate = draft.sign(key, hashes.SHA256()).public_bytes(pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        file.write(certificate + key.private_bytes(pem, *plain))
        file.flush()
        context.load_cert_chain(file.name)
    return context, certificate.decode()


def for_client(certificate: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(cadata=certificate)
    return context
