"""Decides who may use which dataset. No role gives access: an admin too must be a reader."""

from collections.abc import Sequence

from sqlmodel import Session, col, select

from backend.identity.directory.entries import Group
from backend.protocol import locations
from backend.protocol.messages import HostStatus, Owner
from backend.protocol.mounts import MountCheck
from backend.protocol.spec import Spec
from backend.services.accounts import person_records
from backend.services.core import Actor, Lab, audit, topics
from backend.services.fleet import machine_cache
from backend.store.tables import AccessList, Dataset, Environment, Machine, Person, Share

MOST_NFS_GROUPS = 16


def rights_of(
    lab: Lab, session: Session, person: Person, datasets: Sequence[Dataset]
) -> dict[str, bool]:
    """Map the name of each dataset that the person may read to whether they may write to it."""
    # A local account with a number from the directory would get that person's files.
    if not datasets or person.clash:
        return {}
    # With a directory, a local account must not get the rights of a group with its name.
    own_group = [Group(person.name, None)]
    groups = person_records.groups_of(session, person) if lab.settings.ldap else own_group

    def is_in(access: AccessList) -> bool:
        by_group = any(group.is_called(name) for name in access.groups for group in groups)
        return person.id in access.people or by_group

    return {
        dataset.name: is_in(dataset.writers)
        for dataset in datasets
        if dataset.readers is None or is_in(dataset.readers) or is_in(dataset.writers)
    }


def mounted_for(spec: Spec, rights: dict[str, bool]) -> dict[str, bool]:
    """Return those of the owner's rights that an environment with this spec gets."""
    wanted = rights if spec.datasets is None else spec.datasets
    return {name: right for name, right in rights.items() if name in wanted}


def missing_right(lab: Lab, session: Session, colleague: Person, environment: Environment) -> str:
    """Return a right that the environment has and the colleague lacks: "read the dataset x"."""
    datasets = machine_cache.all_datasets(session)
    owner = session.get_one(Person, environment.owner_id)
    mounted = mounted_for(environment.spec, rights_of(lab, session, owner, datasets))
    rights = rights_of(lab, session, colleague, datasets)
    for name, writable in mounted.items():
        if name not in rights or (writable and not rights[name]):
            return f'{"write" if name in rights else "read"} the dataset "{name}"'
    return ""


def end_unequal_shares(lab: Lab, session: Session, actor: Actor) -> None:
    """End each share that would give a colleague a dataset that they may not use.

    A colleague acts as the owner, so call this after every change of who may use a dataset.
    """
    rows = session.exec(
        select(Share, Environment, Person)
        .join(Environment, col(Environment.id) == Share.environment_id)
        .join(Person, col(Person.id) == Share.person_id)
        .where(Share.until > lab.now(), col(Environment.deleted_at).is_(None))
    ).all()
    for share, environment, colleague in rows:
        if lacked := missing_right(lab, session, colleague, environment):
            session.delete(share)
            name = f"{session.get_one(Person, environment.owner_id).name}/{environment.name}"
            detail = f'With "{colleague.name}", who may not {lacked}.'
            audit.record(lab, session, actor, "environment.unshare", name, detail)
            topics.announce(session, topics.CAPACITY, topics.access(colleague.id))


def owner_for(lab: Lab, session: Session, person: Person, spec: Spec, machine_id: str) -> Owner:
    """Return the person's account for one start, with the groups that its datasets need first.

    An NFS request with `sec=sys` names at most 16 groups. The kernel sorts a process's groups and
    sends the lowest, so their order cannot help: some lower ones must be left out of the account.
    """
    owner = person_records.as_owner(session, person)
    gids = {owner.gid, *(group.gid for group in owner.groups)}
    if len(gids) <= MOST_NFS_GROUPS:
        return owner
    needed, over_nfs = _needed(lab, session, person, spec, machine_id)
    highest = max(over_nfs & gids, default=0)
    sent_first = sorted(gid for gid in gids if gid <= highest)
    spare = [gid for gid in reversed(sent_first) if gid not in {*needed, owner.gid}]
    left_out = spare[: max(len(sent_first) - MOST_NFS_GROUPS, 0)]
    kept = [group for group in owner.groups if group.gid not in left_out]
    kept.sort(key=lambda group: group.gid not in needed)
    return owner.model_copy(update={"groups": tuple(kept)})


def _needed(
    lab: Lab, session: Session, person: Person, spec: Spec, machine_id: str
) -> tuple[set[int], set[int]]:
    """Return the GIDs that the start's datasets need, and those of datasets with the NFS limit."""
    datasets = machine_cache.all_datasets(session)
    groups = person_records.groups_of(session, person)
    mounted = mounted_for(spec, rights_of(lab, session, person, datasets))
    status = session.get_one(Machine, machine_id).surroundings or HostStatus()
    checks = {check.source_id: check for check in status.checks if check.gid is not None}
    needed: set[int] = set()
    over_nfs: set[int] = set()
    for dataset in (dataset for dataset in datasets if dataset.name in mounted):
        is_export = bool(locations.parts(dataset.location)[0])
        check = checks.get(dataset.id) or MountCheck(location="", limits_groups=is_export)
        names = [*dataset.writers.groups, *(dataset.readers.groups if dataset.readers else ())]
        named = [group.gid for group in groups if any(map(group.is_called, names))]
        gids = {gid for gid in (*named, check.gid) if gid}
        needed |= gids
        if check.limits_groups:
            over_nfs |= gids
    return needed, over_nfs
