"""Stops a cluster that belongs to a program when the program stops sending keep-alives."""

from datetime import timedelta

from sqlmodel import Session, col, select

from backend.protocol.messages import Wanted
from backend.protocol.quantities import seconds_of, show_duration
from backend.services.accounts import environment_credential, ssh_keys
from backend.services.accounts.notifications import notify
from backend.services.accounts.transactions import write_transaction
from backend.services.core import THE_PORTAL, Actor, Conflict, Forbidden, Invalid, Lab, audit
from backend.services.fleet import attached_commands
from backend.services.scheduler import stops
from backend.services.workloads.clusters import records, view
from backend.services.workloads.clusters.request import NewCluster
from backend.services.workloads.clusters.view import ClusterView
from backend.services.workloads.runs import endings
from backend.store.tables import Cluster, Ending, Environment, Person, QueueEntry, SshKey, Start

_SHORTEST = timedelta(seconds=10)


def begin(
    lab: Lab, session: Session, actor: Actor, cluster: Cluster, request: NewCluster, is_booked: bool
) -> None:
    if not request.keep_alive:
        if request.ssh_key is not None:
            raise Invalid("ssh_key can be used only with keep_alive.", field="ssh_key")
        return
    if request.keep_alive < _SHORTEST:
        detail = f"keep_alive must be at least {show_duration(_SHORTEST)}."
        raise Invalid(detail, field="keep_alive")
    if is_booked:
        raise Invalid("keep_alive cannot be combined with a start or an end.", field="keep_alive")
    cluster.keep_alive_seconds, cluster.kept_alive_at = seconds_of(request.keep_alive), lab.now()
    if request.ssh_key is not None and actor.environment:
        cluster.ssh_fingerprint = ssh_keys.parsed(request.ssh_key, "ssh_key").fingerprint
    elif request.ssh_key is not None:
        key, is_new = ssh_keys.put(lab, session, actor, ssh_keys.parsed(request.ssh_key, "ssh_key"))
        if is_new:  # A key that the owner already had is not removed later.
            key.comment, cluster.ssh_key_id = f'while the cluster "{cluster.name}" runs', key.id


def renew(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> ClusterView:
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner)
        if record.owner.id != actor.id:
            raise Forbidden(f'Only "{record.owner.name}" may keep "{record.name}" alive.')
        if not record.cluster.kept_alive_at:
            why = "has stopped" if record.cluster.keep_alive_seconds else "was made without one"
            raise Conflict(
                f'Cluster "{record.name}" does not accept a keep-alive, since it {why}.',
                "no_keep_alive",
            )
        record.cluster.kept_alive_at = lab.now()
        return view.view_of(lab, session, actor, record)


def stop_abandoned(lab: Lab, session: Session) -> None:
    """Any stop ends the keep-alive, so a member that is started later keeps running."""
    watched = select(Cluster).where(col(Cluster.kept_alive_at).is_not(None))
    for cluster in session.exec(watched).all():
        assert cluster.kept_alive_at
        members = _active_members(session, cluster)
        allowed = timedelta(seconds=cluster.keep_alive_seconds or 0)
        # No keep-alive could arrive while the portal was down.
        if lab.now() < max(cluster.kept_alive_at, lab.uptime.since) + allowed:
            cause = environment_credential.why_cluster_must_stop(lab, session, cluster)
        else:
            cause = f"its client had sent no keep-alive for {show_duration(allowed)}"
        if members and not cause:
            continue
        if members:
            _stop(lab, session, cluster, members, f"It was stopped, since {cause}.")
        if cluster.ssh_key_id and (key := session.get(SshKey, cluster.ssh_key_id)):
            ssh_keys.delete_key(lab, session, THE_PORTAL, key)
        cluster.kept_alive_at = cluster.ssh_key_id = cluster.ssh_fingerprint = None


def _active_members(session: Session, cluster: Cluster) -> list[Environment]:
    wanted = select(Start.environment_id).filter_by(ended_at=None, wanted=Wanted.RUNNING)
    key = col(Environment.id)
    runs_or_waits = key.in_(wanted) | key.in_(select(QueueEntry.environment_id))
    members = select(Environment).where(Environment.cluster_id == cluster.id, runs_or_waits)
    return list(session.exec(members))


def _stop(
    lab: Lab, session: Session, cluster: Cluster, members: list[Environment], reason: str
) -> None:
    for member in members:
        if task := attached_commands.of(session, member.id):
            endings.stop(lab, session, task, Ending.CANCELLED, reason)
        else:
            stops.stop(lab, session, member, reason)
    owner = session.get_one(Person, cluster.owner_id)
    audit.record(lab, session, THE_PORTAL, "cluster.stop", f"{owner.name}/{cluster.name}", reason)
    subject = f'The cluster "{cluster.name}" is stopped'
    text = f"{subject}. {reason} Files that its members wrote outside /tmp are kept."
    notify(lab, session, owner, "stopped", subject, text)
