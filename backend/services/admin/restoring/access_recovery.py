"""A restore reopens nothing that was revoked after its backup.

Whatever is easy to make again ends for everyone. The rest is closed until an access record says
how it stood when the lab was lost, or until an admin vouches for the backup.
"""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any

from cryptography.fernet import Fernet
from pydantic import BaseModel, Field
from sqlmodel import Session, col, delete, or_, select

from backend.protocol.quantities import quoted
from backend.services.accounts import account_status, browser_sessions, person_records
from backend.services.accounts.notifications import notify
from backend.services.accounts.transactions import write_transaction
from backend.services.admin import enrolment
from backend.services.admin.directory import departures
from backend.services.admin.restoring import access_record
from backend.services.admin.restoring.access_record import AccessRecord
from backend.services.catalog import snapshot_records
from backend.services.core import Actor, Lab, access_revision, audit, restore_hold, topics
from backend.services.fleet.machine_records import present
from backend.store.tables import (
    Credential,
    CredentialKind,
    Dataset,
    Enrolment,
    Environment,
    KeyValue,
    Machine,
    Membership,
    Person,
    PortShare,
    Share,
    Snapshot,
    Source,
    SshKey,
    Template,
)

_KEY = "restored_access"
_ENDED = {
    CredentialKind.TOKEN: "Your API tokens have ended. To get a new one: labyard login",
    CredentialKind.FEED: "Your calendar feed has ended. For a new one: labyard reservations feed",
}


class _Progress(BaseModel):
    merged: AccessRecord
    """What the rows were last made to say. Where they differ now, someone has changed them."""
    has_record: bool = False
    had_passwords: list[str]
    to_tell: dict[str, list[str]]
    """Sentences on what has ended, by the person's id."""


class AccessView(BaseModel):
    is_confirmed: bool
    """Until access is confirmed, people sign in only with a link or a token from an admin."""
    recorded_at: datetime | None
    """The last change in the newest access record that was found. None without one."""


class Confirmed(BaseModel):
    links: dict[str, str] = Field(default_factory=dict)
    """A sign-in link for each local account that has lost its password, by name."""


def close(session: Session) -> None:
    """End all credentials in the backup's database, before any portal uses it."""
    to_tell = _what_ends(session)
    for table in (Credential, SshKey, Share, PortShare, Enrolment):
        session.exec(delete(table))
    snapshot_records.end_shares(session)
    can_sign_in = or_(col(Person.password_hash).is_not(None), col(Person.campus_id).is_not(None))
    with_password = session.exec(select(Person).where(can_sign_in)).all()
    for person in with_password:
        person.password_hash = person.campus_id = None
    restore_hold.doubt_access(session)
    had_passwords = [person.id for person in with_password]
    merged = access_record.read(session)
    _save(session, _Progress(merged=merged, had_passwords=had_passwords, to_tell=to_tell))


def merge(session: Session, seal: Fernet, sealed: str) -> bool:
    """Make the rows agree with this record, if it is the newest so far. Return whether it was."""
    progress = _progress(session) if sealed else None
    if not progress or not (record := access_record.unsealed(seal, sealed)):
        return False
    before = progress.merged
    # The first may be as old as the backup, which says that nothing has changed since.
    is_old = record.revision < before.revision + progress.has_record
    if is_old or record.lab_id != before.lab_id:
        return False
    _merge_people(session, before, record)
    _merge_datasets(session, before, record)
    ended = set(before.local_memberships) - set(record.local_memberships)
    session.exec(delete(Membership).where(col(Membership.id).in_(ended)))
    for machine in session.exec(select(Machine)):
        if machine.credential_digest == before.machines.get(machine.id):
            machine.credential_digest = record.machines.get(machine.id, machine.credential_digest)
    for template in session.exec(select(Template)):
        if template.id in before.templates and template.most == before.templates[template.id]:
            template.most = record.templates.get(template.id, 0)
    _save(session, progress.model_copy(update={"merged": record, "has_record": True}))
    access_revision.note_change(session)
    topics.announce(session, *topics.OF_DATASETS)
    return True


def reopen(session: Session) -> None:
    restore_hold.confirm_access(session)
    access_revision.note_change(session)
    topics.announce(session, topics.CAPACITY)


def after_acceptance(lab: Lab, session: Session) -> None:
    """One machine's record may be old, so that of most machines must have been seen."""
    if not (progress := _progress(session)):
        return
    machines = [machine for machine in present(session) if not enrolment.is_revoked(machine)]
    unheard = sum(machine.is_on_hold for machine in machines)
    if progress.has_record and unheard < len(machines) - unheard:
        reopen(session)
    for person_id, sentences in progress.to_tell.items():
        person, subject = session.get_one(Person, person_id), "Set up your access again"
        why = (
            "The lab was restored from a backup. So that nothing which was revoked since then "
            "works again, some of your access has ended."
        )
        if account_status.is_active(lab, person):
            notify(lab, session, person, "access-restored", subject, " ".join([why, *sentences]))
    _save(session, progress.model_copy(update={"to_tell": {}}))
    if not unheard and not restore_hold.is_access_unconfirmed(session):
        session.exec(delete(KeyValue).where(col(KeyValue.name) == _KEY))


def confirm(lab: Lab, actor: Actor) -> Confirmed:
    """An admin vouches for the blocks, dataset rights and lending templates as they are now."""
    actor.must_be_admin("confirm access after a restore")
    with write_transaction(lab, actor) as session:
        audit.record(lab, session, actor, "restore.confirm-access")
        if not restore_hold.is_access_unconfirmed(session) or not (progress := _progress(session)):
            return Confirmed()
        reopen(session)
        links = {
            person.name: browser_sessions.new_link(lab, session, actor, person)
            for person in (session.get_one(Person, key) for key in progress.had_passwords)
            if not (person.password_hash or person.campus_id)
            and account_status.is_active(lab, person)
        }
        return Confirmed(links=dict(sorted(links.items())))


def view_of(session: Session) -> AccessView:
    progress = _progress(session)
    seconds = progress.merged.revision / 1e6 if progress and progress.has_record else None
    return AccessView(
        is_confirmed=not restore_hold.is_access_unconfirmed(session),
        recorded_at=None if seconds is None else datetime.fromtimestamp(seconds, UTC),
    )


def _merge_people(session: Session, before: AccessRecord, record: AccessRecord) -> None:
    for key in sorted(before.people.keys() | record.people.keys()):
        old, new = before.people.get(key), record.people.get(key)
        if not (person := session.get(Person, key)):
            if new:
                _add_person(session, key, new)
            continue
        was_blocked, old_hash = person.blocked is not None, person.password_hash
        old_campus_id = person.campus_id
        for name in ("blocked", "password_hash", "campus_id"):
            if getattr(person, name) == getattr(old, name, None):
                setattr(person, name, getattr(new, name, None))
        is_blocked = person.blocked is not None
        # They may have got in on the word of an older record.
        if (
            (is_blocked and not was_blocked)
            or old_hash not in (None, person.password_hash)
            or old_campus_id not in (None, person.campus_id)
        ):
            departures.end_access(session, person)


def _add_person(session: Session, key: str, account: access_record.Account) -> None:
    """Add someone who joined after the backup, so that a block still holds when they return."""
    same = (Person.source == account.source, Person.name == account.name, Person.uid == account.uid)
    if person := session.exec(select(Person).where(*same)).first():  # They came back first.
        if account.blocked is not None:
            person.blocked = account.blocked
            departures.end_access(session, person)
        return
    person = Person(id=key, **dict(account))
    if person_records.named(session, person.name):
        person.name = f"{person.name}~{key[:8]}"
    session.add(person)


def _merge_datasets(session: Session, before: AccessRecord, record: AccessRecord) -> None:
    known = set(session.exec(select(Person.id)))
    datasets = {dataset.id: dataset for dataset in session.exec(select(Dataset))}
    for key, old in before.datasets.items():
        dataset = datasets.get(key)
        if dataset and key not in record.datasets:
            session.delete(datasets.pop(key))
        elif dataset:
            old_values, new_values = _values(old, known), _values(record.datasets[key], known)
            for name in ("readers", "writers", "group"):
                if getattr(dataset, name) == old_values[name]:
                    setattr(dataset, name, new_values[name])
    session.flush()
    names = {dataset.name for dataset in datasets.values()}
    for key, new in record.datasets.items():
        if key not in before.datasets and new.name not in names:
            session.add(Dataset(id=key, **_values(new, known)))


def _values(dataset: access_record.DatasetRights, known: set[str]) -> dict[str, Any]:
    values = dict(dataset)
    for name in ("readers", "writers"):
        if access := values[name]:
            people = tuple(key for key in access.people if key in known)
            values[name] = access.model_copy(update={"people": people})
    return values


def _what_ends(session: Session) -> dict[str, list[str]]:
    ended, keys, shared = defaultdict(list), defaultdict(list), defaultdict(set)
    for person_id, kind in session.exec(select(Credential.person_id, Credential.kind).distinct()):
        if kind in _ENDED:
            ended[person_id].append(f"{_ENDED[CredentialKind(kind)]}.")
    for key in session.exec(select(SshKey).where(SshKey.source == Source.LOCAL)):
        keys[key.person_id].append(key.comment or key.fingerprint)
    for person_id, names in keys.items():
        ended[person_id].append(
            f"Your SSH keys were removed: {', '.join(names)}. Add those that you still use, on the "
            "Keys page or with: labyard keys add."
        )
    for environment in session.exec(select(Environment).join(Share)):
        shared[environment.owner_id].add(environment.name)
    snapshots = select(Snapshot, Environment.name).join(Environment)
    for snapshot, name in session.exec(snapshots.where(col(Snapshot.shared_with).is_not(None))):
        shared[snapshot.owner_id].add(f"{name}@{snapshot.name}")
    for person_id, shared_names in shared.items():
        listed = ", ".join(map(quoted, sorted(shared_names)))
        ended[person_id].append(f"The shares of {listed} have ended.")
    return ended


def _progress(session: Session) -> _Progress | None:
    row = session.get(KeyValue, _KEY)
    return _Progress.model_validate_json(row.value) if row else None


def _save(session: Session, progress: _Progress) -> None:
    session.merge(KeyValue(name=_KEY, value=progress.model_dump_json()))
