"""Listens, and finds out who is there."""

import asyncio
import logging

import asyncssh

from backend.gateway.address import Address
from backend.gateway.relay import SessionRelay
from backend.gateway.visit import Visit
from backend.services import ssh_keys
from backend.services.lab import Lab

log = logging.getLogger(__name__)


async def listen(lab: Lab) -> asyncssh.SSHAcceptor:
    return await asyncssh.listen(
        lab.settings.gateway.listen,
        lab.settings.gateway.port,
        server_factory=lambda: _Connection(lab),
        server_host_keys=[lab.keys.gateway],
        server_version="Labyard",
        config=None,
        gss_host=None,
        x509_trusted_certs=None,
        # Bytes pass as they are, and the terminal is the environment's.
        encoding=None,
        line_editor=False,
        # These would open sockets on the gateway's own host.
        agent_forwarding=False,
        x11_forwarding=False,
        login_timeout=60,
        keepalive_interval=60,
        keepalive_count_max=10,
        reuse_address=True,
    )


class _Connection(asyncssh.SSHServer):
    """One person's connection. Port forwards are refused, which is the library's default."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._accepted: tuple[str, str] | None = None
        self._visit: Visit | None = None

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        if self._visit:
            self._visit.end()

    def begin_auth(self, username: str) -> bool:
        return True  # False would let everyone in.

    def public_key_auth_supported(self) -> bool:
        return True

    async def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        """The library checks the signature after this, so nobody is signed in yet."""
        person, fingerprint = Address.parse(username).person, key.get_fingerprint("sha256")
        known = await asyncio.to_thread(ssh_keys.holder, self._lab, person, fingerprint)
        self._accepted = (username, fingerprint) if known else None
        return known is not None

    def auth_completed(self) -> None:
        # A client may change its user name between tries. Only the pair that was proved counts.
        if self._accepted and self._accepted[0] == self._connection.get_extra_info("username"):
            username, fingerprint = self._accepted
            self._visit = Visit(self._lab, Address.parse(username), fingerprint)
            peer = self._connection.get_extra_info("peername")[0]
            log.info("%r signed in from %s with %s", username, peer, fingerprint)

    def session_requested(self) -> SessionRelay | bool:
        return SessionRelay(self._visit) if self._visit else False
