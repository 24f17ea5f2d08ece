"""The credential that programs inside an environment have. `credential_rights` says what it may do.

It is stored nowhere. It is a signature of the start and of the shares that hold now, so it ends
with the start, and it changes whenever a guest is let in or a share ends.
"""

import hashlib
import hmac
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Executable, bindparam, union_all
from sqlmodel import Session, col, or_, select

from backend.protocol.messages import Wanted
from backend.services.accounts import account_status
from backend.services.core import Actor, Lab, NotSignedIn, Origin, restore_hold, topics
from backend.services.core.actors import EnvironmentScope
from backend.store.tables import (
    NOBODY,
    Cluster,
    Environment,
    GuestLogin,
    Machine,
    Role,
    Run,
    Share,
    Start,
    Task,
)

PREFIX = "labyard_environment_"

_IS_REACHED = or_(
    col(Environment.id).in_(bindparam("ids")),
    col(Environment.cluster_id).in_(bindparam("clusters")),
)
_IS_CURRENT = col(Share.until) > bindparam("now")
_GUESTS_SHARE = select(Share.id).where(
    Share.environment_id == Start.environment_id,
    Share.person_id == GuestLogin.person_id,
    _IS_CURRENT,
)
_SHARES: Executable = union_all(
    select(Share.id, Environment.id, Environment.cluster_id)
    .join(Environment)
    .where(_IS_REACHED, _IS_CURRENT),
    # A share lasts until the machine is told to end its guest's programs.
    select(GuestLogin.id, Environment.id, Environment.cluster_id)
    .join(Start, col(Start.id) == GuestLogin.start_id)
    .join(Environment, col(Environment.id) == Start.environment_id)
    .where(_IS_REACHED, col(GuestLogin.ended_at).is_(None), ~_GUESTS_SHARE.exists()),
)


def for_starts(
    lab: Lab, session: Session, starts: Sequence[tuple[Start, Environment]]
) -> dict[str, str]:
    """Return the credentials by start id. Lent environments get none."""
    shares = _shares_of(lab, session, [environment for _, environment in starts])
    return {
        start.id: _signed(lab, start, shares[environment.id])
        for start, environment in starts
        if environment.owner_id != NOBODY
    }


def authenticate(lab: Lab, session: Session, token: str, origin: Origin) -> Actor:
    """Return the environment's owner, as a plain member and with the credential's scope."""
    start_id = token.removeprefix(PREFIX).partition("_")[0]
    if not (start := _running(session, start_id)):
        raise NotSignedIn("This credential belongs to an environment that has stopped.")
    environment = session.get_one(Environment, start.environment_id)
    shares = _shares_of(lab, session, [environment])[environment.id]
    expected, given = _signed(lab, start, shares).encode(), token.encode(errors="replace")
    if environment.owner_id == NOBODY or not hmac.compare_digest(expected, given):
        raise NotSignedIn(
            "This environment's credential has changed. Read it again from $LABYARD_TOKEN_FILE.",
            "credential_changed",
        )
    actor = account_status.actor_of(lab, session, environment.owner_id, origin)
    machine = session.get_one(Machine, start.machine_id)
    if machine.is_on_hold or restore_hold.is_access_unconfirmed(session):
        # The restored database may not know that this start has ended.
        raise NotSignedIn(
            "The lab was restored from a backup. This environment's credential works again once "
            "an admin has accepted the restore."
        )
    if not (first := _running(session, _parent_of(session, start, environment) or start.id)):
        raise NotSignedIn(
            f'Environment "{environment.name}" was started from inside an environment that has '
            "stopped since, so its credential has ended too."
        )
    # A guest in the environment that made a cluster may have taken the cluster's SSH key.
    guest_may_enter = bool(environment.cluster_id) and is_shared(lab, session, first)
    scope = EnvironmentScope(
        name=environment.name,
        spec=environment.spec,
        first_start_id=first.id,
        first_environment_id=first.environment_id,
        is_shared=bool(shares) or guest_may_enter,
    )
    return replace(actor, role=Role.MEMBER, manages=(), environment=scope)


def note_share(lab: Lab, session: Session, environment: Environment) -> None:
    """Record a share, so that the earlier credential does not become valid again after it."""
    reached = Environment.id == environment.id
    if environment.cluster_id:
        reached = Environment.cluster_id == environment.cluster_id
    present = select(Start).join(Environment, col(Environment.id) == Start.environment_id)
    for start in session.exec(present.where(reached, col(Start.ended_at).is_(None))):
        start.shared_at = lab.now()
        topics.announce(session, topics.machine(start.machine_id))


def is_shared(lab: Lab, session: Session, start: Start) -> bool:
    environment = session.get_one(Environment, start.environment_id)
    return bool(_shares_of(lab, session, [environment])[environment.id])


def why_cluster_must_stop(lab: Lab, session: Session, cluster: Cluster) -> str:
    """Return a reason if the credential that made the cluster has ended, or a guest has seen it."""
    if not cluster.parent_start_id:
        return ""
    if not (parent := _running(session, cluster.parent_start_id)):
        return "the environment that made it has stopped"
    was_shared = parent.shared_at and parent.shared_at > cluster.created_at
    if was_shared and not is_shared(lab, session, parent):
        return "a share of the environment that made it has ended, and the guest could reach it"
    return ""


def _running(session: Session, start_id: str) -> Start | None:
    start = session.get(Start, start_id) if start_id.isalnum() else None
    return start if start and not start.ended_at and start.wanted is Wanted.RUNNING else None


def _parent_of(session: Session, start: Start, environment: Environment) -> str | None:
    """Return the start whose credential requested this one. A later start is the owner's own."""
    cluster = session.get(Cluster, environment.cluster_id) if environment.cluster_id else None
    if cluster and cluster.kept_alive_at:
        return cluster.parent_start_id
    carried = select(Run.parent_start_id).join(Task)
    in_this_start = or_(col(Task.ended_at).is_(None), col(Task.ended_at) >= start.created_at)
    return session.exec(carried.where(Task.environment_id == environment.id, in_this_start)).first()


def _shares_of(
    lab: Lab, session: Session, environments: Sequence[Environment]
) -> dict[str, list[str]]:
    """Return the ids of the shares by environment. A guest in one cluster member can enter all."""
    given = {
        "ids": [environment.id for environment in environments],
        "clusters": [member.cluster_id for member in environments if member.cluster_id],
        "now": lab.now(),
    }
    shares = defaultdict(list)
    rows = session.execute(_SHARES, given) if environments else ()
    for share_id, environment_id, cluster_id in rows:
        shares[cluster_id or environment_id].append(share_id)
    return {member.id: shares[member.cluster_id or member.id] for member in environments}


def _signed(lab: Lab, start: Start, share_ids: Sequence[str]) -> str:
    shared_at = start.shared_at.timestamp() if start.shared_at else 0
    message = " ".join([start.id, str(shared_at), *sorted(share_ids)]).encode()
    signature = hmac.new(lab.keys.credentials, message, hashlib.sha256).hexdigest()
    return f"{PREFIX}{start.id}_{signature}"
