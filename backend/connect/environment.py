"""Opens an SSH connection to one environment as its owner."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

import asyncssh

from backend.connect import guests
from backend.protocol.messages import Endpoint

_SECONDS_TO_CONNECT = 15
_VARIABLES = "session_variables"
# A machine's clock may be off, and a certificate is only checked while signing in.
_SECONDS_OF_CLOCK_SKEW = 15 * 60


class Unreachable(Exception):
    """The environment cannot be reached. The message is for the person who tried."""


@dataclass(frozen=True)
class SshTarget:
    """Everything needed to connect to one environment. Only a permission check creates one."""

    environment_id: str
    start_id: str
    name: str
    account: str
    visitor: str
    endpoint: Endpoint
    host_key: str = field(repr=False)
    guest_id: str | None = None
    """The visitor's id, unless they are the owner."""
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """To send with each session. The environment's secrets are among them."""
    only_port: int | None = None
    """The visitor may connect to this port on the environment's loopback, and do nothing else."""


def session_variables(connection: asyncssh.SSHClientConnection) -> dict[str, str]:
    """Return the variables to set in each session on this connection."""
    return dict(connection.get_extra_info(_VARIABLES, ())) | guests.variables_for(connection)


async def connect(target: SshTarget, authority: asyncssh.SSHKey) -> asyncssh.SSHClientConnection:
    try:
        async with asyncio.timeout(_SECONDS_TO_CONNECT):
            for pause in (0.1, 0.4, 1.5):  # Some connections fail while Docker restarts.
                with suppress(OSError, asyncssh.ConnectionLost):
                    return await _connect(target, authority)
                await asyncio.sleep(pause)
            return await _connect(target, authority)
    except asyncssh.HostKeyNotVerifiable as error:
        raise Unreachable(
            f'The server at the address of "{target.name}" has the wrong host key. If the '
            "environment has just stopped, start it again."
        ) from error
    except (asyncssh.Error, OSError) as error:
        raise Unreachable(
            f'Cannot connect to "{target.name}": {str(error) or "it does not answer"}. Try again, '
            "or stop and start it."
        ) from error


async def _connect(target: SshTarget, authority: asyncssh.SSHKey) -> asyncssh.SSHClientConnection:
    key, now = asyncssh.generate_private_key("ssh-ed25519"), int(time.time())
    certificate = authority.generate_user_certificate(
        key,
        target.visitor,
        principals=[target.environment_id],
        valid_after=now - _SECONDS_OF_CLOCK_SKEW,
        valid_before=now + _SECONDS_OF_CLOCK_SKEW,
    )
    host_key = asyncssh.import_private_key(target.host_key).convert_to_public()
    connection = await asyncssh.connect(
        str(target.endpoint.address),
        target.endpoint.port,
        username=target.account,
        known_hosts=([host_key], [], []),
        client_keys=[(key, certificate)],
        preferred_auth="publickey",
        # The environment is not trusted, so use no SSH settings or agent of this process's account.
        config=None,
        agent_path=None,
        gss_host=None,
        x509_trusted_certs=None,
        kex_algs=["curve25519-sha256"],
        encryption_algs=["aes128-gcm@openssh.com"],
        compression_algs=["none"],
        keepalive_interval=30,
        keepalive_count_max=10,
    )
    connection.set_extra_info(**{_VARIABLES: target.variables})
    return connection
