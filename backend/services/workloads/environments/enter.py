"""Decides who may enter an environment and for how long, for the gateway and for browsers."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from sqlmodel import Session, col, select

from backend.connect.environment import SshTarget
from backend.protocol.messages import Wanted
from backend.services.accounts import audiences
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import secret_records
from backend.services.core import Actor, Conflict, Forbidden, Lab, NotFound, Problem, audit
from backend.services.core.health import OUTAGES
from backend.services.fleet import allocations
from backend.services.workloads.environments import records, view
from backend.services.workloads.environments.records import Record
from backend.store.changes import Watch
from backend.store.tables import Environment, PortShare, Share, Start

log = logging.getLogger(__name__)

ONLY_ITS_CLUSTER = "This key works only for the cluster that it was made for."

_IS_NOT_DELETED = col(Environment.delete_asked_at).is_(None)


# A change wakes the watch at once. This interval covers a clock that jumps, or a failed check.
_SECONDS_BETWEEN_CHECKS = 30
_SECONDS_IN_AN_OUTAGE = 2
_SECONDS_TO_EXPLAIN = 10

AccessCheck = Callable[[], datetime | None]
"""Returns when the access expires, if ever. Raises a Problem if it has ended."""


def enter(
    lab: Lab, actor: Actor, name: str | None, owner: str | None = None, port: int | None = None
) -> SshTarget:
    """Return where to connect. Without a name, use the person's only environment.

    Give `port` only for a connection to that port on the environment's loopback.
    """
    with lab.database.read() as session:
        if name and port:
            record = records.find_for_port(lab, session, actor, name, owner, port)
        elif name:
            record = records.find(lab, session, actor, name, owner)
        elif actor.only_cluster_id:
            raise Forbidden(ONLY_ITS_CLUSTER)
        else:
            record = _only_environment(lab, session, actor)
    environment, start = record.environment, record.running and record.running.start
    if actor.only_cluster_id and environment.cluster_id != actor.only_cluster_id:
        raise Forbidden(ONLY_ITS_CLUSTER)
    if (is_for_a_port := "enter" not in record.rights) and not port:
        raise Forbidden(
            f'Only "{record.owner.name}" may enter "{record.name}", unless they share it.'
        )
    # Try an offline machine too: its agent may be down while its environments run.
    if not (start and start.ran_at and start.endpoint):
        detail = (
            f'Environment "{record.name}" is not running. User "{record.owner.name}" can start it.'
        )
        detail = detail if is_for_a_port else _refusal_reason(lab, actor, record)
        raise Conflict(detail, "not_running")
    target = target_of(lab, actor, record)
    return replace(target, guest_id=None, variables=(), only_port=port) if is_for_a_port else target


def target_of(lab: Lab, actor: Actor, record: Record) -> SshTarget:
    """The caller has checked that the actor may enter, and that the environment runs."""
    environment, start = record.environment, record.running and record.running.start
    assert start
    assert start.endpoint
    return SshTarget(
        environment_id=environment.id,
        start_id=start.id,
        name=environment.name,
        account=start.owner.name,
        visitor=actor.name,
        endpoint=start.endpoint,
        host_key=environment.host_key,
        guest_id=None if environment.owner_id == actor.id else actor.id,
        variables=tuple(secret_records.unsealed_startup(lab, start).sent_with_sessions.items()),
    )


def choices(lab: Lab, actor: Actor) -> list[view.EnvironmentView]:
    """List the environments that the person may enter, their own first."""
    with lab.database.read() as session:
        return [
            view.view_of(lab, actor, record)
            for condition in (Environment.owner_id == actor.id, records.shared_with(lab, actor))
            for record in records.visible(lab, session, actor, condition, _IS_NOT_DELETED)
        ]


def record_entry(lab: Lab, actor: Actor, target: SshTarget) -> None:
    with write_transaction(lab, actor) as session:
        for allocation in allocations.present(session, Environment.id == target.environment_id):
            # This marks a reservation as used, but does not reset the idle time.
            allocation.start.active_at = lab.now()
        port = f"Only its port {target.only_port}." if target.only_port else ""
        subject = f"{target.account}/{target.name}"
        audit.record(lab, session, actor, "environment.enter", subject, port)


def access_expiry(lab: Lab, actor: Actor, target: SshTarget) -> datetime | None:
    """Return when a guest's share ends, or None for the owner. Raise Forbidden if it has ended."""
    with lab.database.read() as session:
        if session.get_one(Environment, target.environment_id).owner_id == actor.id:
            return None
        if target.only_port:
            share = session.get(PortShare, (target.environment_id, target.only_port))
            until = share.until if share and audiences.includes(share.audience, actor) else None
        else:
            shares = select(Share.until).where(Share.environment_id == target.environment_id)
            until = session.exec(shares.where(Share.person_id == actor.id)).first()
    if until is None or until <= lab.now():
        raise Forbidden(f'Environment "{target.name}" is no longer shared with you.')
    return until


def _only_environment(lab: Lab, session: Session, actor: Actor) -> Record:
    owned = records.visible(lab, session, actor, Environment.owner_id == actor.id, _IS_NOT_DELETED)
    if not owned:
        raise NotFound(
            "You have no environment yet. Sign in from a terminal, with no command, or ask for one "
            f"at {lab.settings.portal.url}."
        )
    if len(owned) > 1:
        names = ", ".join(f"{actor.name}+{record.environment.name}" for record in owned)
        raise Conflict(f"You have several environments. Sign in as one of: {names}.")
    return owned[0]


def _refusal_reason(lab: Lab, actor: Actor, record: Record) -> str:
    name = record.environment.name
    match view.state_of(lab, record):
        case "stopped" if "start" not in record.rights:
            return f'Environment "{name}" is stopped. User "{record.owner.name}" can start it.'
        case "stopped":
            return (
                f'Environment "{name}" is stopped. Start it in the portal, or with: labyard start '
                f"{name}"
            )
        case "failed":
            return f'Environment "{name}" failed to start. {view.detail_of(lab, actor, record)}'
        case "waiting":
            return (
                f'Environment "{name}" is waiting for resources. '
                f"{view.detail_of(lab, actor, record)}"
            )
        case "starting":
            return f'Environment "{name}" is still starting. Try again in a moment.'
        case "running":
            return (
                f'The machine of "{name}" has not reported its address yet. Try again in a moment.'
            )
        case "unknown":
            return f'The machine of "{name}" is not reporting. Try again later.'
        case "deleting":
            return f'Environment "{name}" is being deleted.'
        case _:
            return f'Environment "{name}" is stopping.'


async def watch_access(lab: Lab, watch: Watch, check: AccessCheck, delay: float = 0) -> None:
    """Raise the reason as soon as the access ends. Return if this process shuts down first."""
    while await watch.wait(delay):
        delay = _SECONDS_BETWEEN_CHECKS
        try:
            if until := await asyncio.to_thread(check):
                delay = min(delay, (until - lab.now()).total_seconds())
        except Problem:
            raise
        except OUTAGES:  # Shells stay open while the database is down.
            delay = _SECONDS_IN_AN_OUTAGE
        except Exception:
            log.exception("The access of an open session could not be checked")


async def explain_end(lab: Lab, target: SshTarget, check: AccessCheck) -> str:
    """Return why the environment was stopped, or "". Raise the reason if the access has ended.

    Call this before the person sees their session end, however it ended. An agent can end their
    programs before `watch_access` has woken, and a program may then exit with any status.
    """
    try:
        async with asyncio.timeout(_SECONDS_TO_EXPLAIN):
            return await asyncio.to_thread(_stop_reason, lab, target, check)
    except Problem:
        raise
    except (TimeoutError, *OUTAGES):
        log.warning("The database did not say why a session in %s has ended.", target.name)
    except Exception:
        log.exception("The reason for the end of a session could not be read")
    return ""


def _stop_reason(lab: Lab, target: SshTarget, check: AccessCheck) -> str:
    check()
    with lab.database.read() as session:
        if session.get_one(Environment, target.environment_id).delete_asked_at:
            return f'Environment "{target.name}" was deleted.'
        start = session.get_one(Start, target.start_id)
    if start.wanted is Wanted.STOPPED:
        return f'Environment "{target.name}" was stopped. {start.stopped_for}'.strip()
    return (
        f'Environment "{target.name}" has stopped. {start.detail}'.strip() if start.ended_at else ""
    )
