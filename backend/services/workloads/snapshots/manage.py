"""Takes, deletes and shares an environment's snapshots on request."""

from collections.abc import Sequence

from sqlmodel import Session

from backend.protocol.names import Label
from backend.services.accounts import audiences
from backend.services.accounts.audiences import NewAudience
from backend.services.accounts.notifications import notify
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import snapshot_records
from backend.services.core import Actor, Conflict, Forbidden, Lab, Request
from backend.services.core.idempotency import IdempotentRequest
from backend.services.fleet import restores
from backend.services.workloads.environments import records
from backend.services.workloads.environments.records import Record
from backend.services.workloads.snapshots import view
from backend.services.workloads.snapshots.view import SnapshotView
from backend.store.tables import Audience, SnapshotKind


class NewSnapshot(Request):
    name: Label


class _SnapshotOf(NewSnapshot):
    """An idempotency key must not give one environment's answer for another."""

    environment_id: str


def managed(
    lab: Lab, session: Session, actor: Actor, name: str, owner: str | None, doing: str
) -> Record:
    """Whoever may delete the environment may do this. None of it shows them its files."""
    record = records.find(lab, session, actor, name, owner)
    if "delete" not in record.rights:
        raise Forbidden(
            f'You may not {doing} of "{record.name}". Its owner, "{record.owner.name}", may.'
        )
    return record.must_allow("delete")


def create(
    lab: Lab,
    actor: Actor,
    name: str,
    request: NewSnapshot,
    owner: str | None = None,
    key: str | None = None,
) -> SnapshotView:
    """The environment keeps running."""
    with write_transaction(lab, actor) as session:
        record = managed(lab, session, actor, name, owner, "take snapshots")
        environment = record.environment
        asked = _SnapshotOf(name=request.name, environment_id=environment.id)
        attempt = IdempotentRequest(lab, actor, asked, key)
        if earlier := attempt.earlier(session, SnapshotView):
            return earlier
        others = snapshot_records.of_environment(session, environment.id)
        others = [other for other in others if not other.problem]
        if any(other.name == request.name for other in others):
            detail = f'Environment "{record.name}" has a snapshot named "{request.name}".'
            step = "Choose another name, or delete that one first."
            raise Conflict(f"{detail} {step}", "name_taken", field="name")
        most = lab.settings.snapshots.most_manual
        if sum(other.kind is SnapshotKind.MANUAL for other in others) >= most:
            raise Conflict(
                f"An environment can keep at most {most} snapshots, not counting the automatic "
                f"ones. Delete one first: labyard snapshots list {record.name}",
                "too_many_snapshots",
            )
        kind = SnapshotKind.MANUAL
        snapshot = snapshot_records.order(lab, session, environment, kind, request.name)
        record.log_change(lab, session, actor, "snapshot", snapshot.name)
        return attempt.answered(session, view.view_of(lab, session, actor, record, snapshot))


def delete(lab: Lab, actor: Actor, name: str, snapshot: str, owner: str | None = None) -> None:
    """Environments and runs that were asked for from it still get their copy."""
    with write_transaction(lab, actor) as session:
        record = managed(lab, session, actor, name, owner, "delete snapshots")
        found = view.find(session, record, snapshot)
        restore = restores.under_way(session, record.environment)
        if restore and found.id in (restore.snapshot_id, restore.backup_id):
            detail = f'Environment "{record.name}" is being restored, which needs "{found.name}".'
            raise Conflict(f"{detail} Delete it afterwards.", "restoring")
        if found.id == record.environment.snapshot_id:
            detail = (
                f'Environment "{record.name}" has no disk now, and "{found.name}" holds its files.'
            )
            raise Conflict(f"{detail} Start it first.", "in_use")
        snapshot_records.delete(session, found, lab.now())
        if actor.id != record.owner.id:
            subject = f'A snapshot of "{record.name}" was deleted'
            text = (
                f'User "{actor.name}" has deleted the snapshot "{found.name}" of "{record.name}".'
            )
            notify(lab, session, record.owner, "stepped-in", subject, text)
        record.log_change(lab, session, actor, "snapshot-delete", found.name)


def share(
    lab: Lab, actor: Actor, name: str, snapshot: str, request: NewAudience, owner: str | None = None
) -> SnapshotView:
    """Let others start from it, in addition to those who may already."""
    with lab.database.read() as session:
        view.find(session, _shareable(lab, session, actor, name, owner), snapshot)
    added = audiences.named(lab, actor, words := audiences.words_in(request.people))
    with write_transaction(lab, actor) as session:
        record = _shareable(lab, session, actor, name, owner)
        found = snapshot_records.must_be_ready(view.find(session, record, snapshot))
        if found.spec.kind == "vm":
            raise Conflict(
                "A VM's snapshot cannot be shared, because Labyard cannot take your keys and "
                "tokens out of a VM's disk.",
                "not_a_container",
            )
        before = found.shared_with or Audience()
        found.shared_with = audiences.joined(before, added)
        reference = f"{record.full_name}@{found.name}"
        for person in audiences.newcomers(lab, session, before, added):
            subject = f'User "{actor.name}" has shared a snapshot with you'
            text = f"{subject}. To start from it: labyard create NAME --from {reference}"
            notify(lab, session, person, "snapshot-shared", subject, text, once=found.id)
        detail = f"{found.name}, with {', '.join(words)}."
        record.log_change(lab, session, actor, "snapshot-share", detail)
        return view.view_of(lab, session, actor, record, found)


def unshare(
    lab: Lab,
    actor: Actor,
    name: str,
    snapshot: str,
    people: Sequence[str] = (),
    owner: str | None = None,
) -> SnapshotView:
    """End the share with these people, or with all. Copies that they have made stay theirs."""
    with write_transaction(lab, actor) as session:
        record = managed(lab, session, actor, name, owner, "end the sharing of snapshots")
        found = view.find(session, record, snapshot)
        words = audiences.words_in(people)
        found.shared_with = audiences.without(lab, session, found.shared_with, words, found.name)
        detail = f"{found.name}, with {', '.join(words) or 'anyone'}."
        record.log_change(lab, session, actor, "snapshot-unshare", detail)
        return view.view_of(lab, session, actor, record, found)


def _shareable(lab: Lab, session: Session, actor: Actor, name: str, owner: str | None) -> Record:
    record = records.find(lab, session, actor, name, owner)
    if "share" not in record.rights:
        raise Forbidden(f'Only "{record.owner.name}" may share snapshots of "{record.name}".')
    if record.environment.delete_asked_at:
        raise Conflict(f'Environment "{record.name}" is being deleted.', "being_deleted")
    return record
