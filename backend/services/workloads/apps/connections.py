"""A browser's SSH connection to an environment, for its terminal, its apps and JupyterLab."""

import asyncio
from collections.abc import Coroutine
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import asyncssh
from pydantic import BaseModel

from backend.connect import jupyter
from backend.connect.environment import SshTarget, Unreachable
from backend.connect.race import first_of
from backend.services.accounts import authentication, credentials
from backend.services.core import Actor, Conflict, Lab, NotSignedIn, Origin, topics
from backend.services.core.errors import Unavailable
from backend.services.workloads.environments import enter
from backend.services.workloads.environments.share import connect_through
from backend.store.tables import CredentialKind

# The first check catches a change made just before the watch began. Most requests end sooner.
_SECONDS_TO_FIRST_CHECK = 1


class PortalEnds(Unavailable):
    code = "portal_ends"


@dataclass(frozen=True)
class BrowserSession:
    actor: Actor
    target: SshTarget
    sign_in_id: str


def begin(
    lab: Lab, cookie: str, origin: Origin, name: str, owner: str | None = None
) -> BrowserSession:
    with lab.database.read() as session:
        sign_in = credentials.valid(lab, session, CredentialKind.COOKIE, cookie)
        if sign_in is None:
            raise NotSignedIn("You are signed out. Sign in again.")
        actor = credentials.actor_of(lab, session, sign_in, origin)
    return BrowserSession(actor, enter.enter(lab, actor, name, owner), sign_in.id)


async def connect(lab: Lab, actor: Actor, target: SshTarget) -> asyncssh.SSHClientConnection:
    await asyncio.to_thread(enter.record_entry, lab, actor, target)
    try:
        return await connect_through(lab, target)
    except Unreachable as error:
        raise Unavailable(str(error), "unreachable") from None


async def run_while_allowed(
    lab: Lab, browser: BrowserSession, work: Coroutine[Any, Any, None]
) -> None:
    """Run `work`, but cancel it and raise the reason if the person's access ends."""
    with closing(work), lab.allowances.connections.one_for(browser.actor.id):
        await first_of(work, _watch(lab, browser))


async def raise_if_ended(lab: Lab, browser: BrowserSession) -> None:
    """Raise the reason if the person's access has ended, or the environment was stopped."""
    check = partial(check_access, lab, browser)
    if reason := await enter.explain_end(lab, browser.target, check):
        raise Unavailable(reason, "lost")


async def _watch(lab: Lab, browser: BrowserSession) -> None:
    with lab.changes.watch(topics.access(browser.actor.id)) as watch:
        check = partial(check_access, lab, browser)
        await enter.watch_access(lab, watch, check, _SECONDS_TO_FIRST_CHECK)
    raise PortalEnds("The portal is restarting.")


def check_access(lab: Lab, browser: BrowserSession) -> datetime:
    """Return when the access expires. Raise the reason if it has ended."""
    actor = authentication.current_actor(lab, browser.actor)
    with lab.database.read() as session:
        sign_in = credentials.sign_in(lab, session, browser.sign_in_id)
        if sign_in is None:
            raise NotSignedIn("You are signed out. Sign in again.")
        until = sign_in.expires_at
    return min(until, enter.access_expiry(lab, actor, browser.target) or until)


class JupyterView(BaseModel):
    port: int
    """The port on the environment's loopback address."""
    path: str
    """The path of its first page, with its token."""


async def start_jupyter(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> JupyterView:
    """A server that Labyard started earlier is reused if it is still running."""
    target = await asyncio.to_thread(enter.enter, lab, actor, name, owner)
    connection = await connect(lab, actor, target)
    try:
        server = await jupyter.ensure(connection, target.name)
    except jupyter.NoJupyter:
        raise Conflict(
            f'Environment "{target.name}" has no JupyterLab. Choose an image that has it, or '
            "install it in a terminal there, so that jupyter-lab is on the PATH or in "
            "~/.local/bin.",
            "no_jupyter",
        ) from None
    except jupyter.JupyterFailed as error:
        detail = f'JupyterLab did not start in "{target.name}": {error}'
        raise Conflict(detail, "jupyter_failed") from None
    except Unreachable as error:
        raise Unavailable(str(error), "unreachable") from None
    finally:
        connection.close()
    return JupyterView(port=server.port, path=server.path)
