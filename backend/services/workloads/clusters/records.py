"""Finds clusters with their members, for those who may stop them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlmodel import Session, col, select

from backend.protocol.names import folded
from backend.services.accounts import account_status
from backend.services.accounts.person_records import owned_by
from backend.services.core import Actor, Conflict, Forbidden, Lab, audit, paging, topics
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.fleet.cluster_members import number_of
from backend.services.workloads.environments import records as environments
from backend.services.workloads.environments.records import Record, Right, not_found
from backend.store.tables import Cluster, Environment, Person


@dataclass(frozen=True)
class ClusterRecord:
    cluster: Cluster
    members: list[Record]
    """Ordered by number. Includes the members that are being deleted."""

    @property
    def name(self) -> str:
        return self.cluster.name

    @property
    def owner(self) -> Person:
        return self.members[0].owner

    @property
    def full_name(self) -> str:
        return f"{self.owner.name}/{self.name}"

    @property
    def remaining(self) -> list[Record]:
        return [member for member in self.members if not member.environment.delete_asked_at]

    @property
    def rights(self) -> set[Right]:
        return set.intersection(*(member.rights for member in self.members))

    def must_allow(self, right: Right) -> "ClusterRecord":
        if right not in self.rights:
            raise Forbidden(
                f'You may not {right} "{self.name}". Its owner, "{self.owner.name}", may.'
            )
        return self

    def must_be_in_use(self, lab: Lab) -> "ClusterRecord":
        if not account_status.is_active(lab, self.owner):
            raise Conflict(f'User "{self.owner.name}" may not use this lab.', "owner_gone")
        if not self.remaining:
            raise Conflict(f'Cluster "{self.name}" is being deleted.', "being_deleted")
        return self

    def log_change(
        self, lab: Lab, session: Session, actor: Actor, action: str, detail: str = ""
    ) -> None:
        topics.announce(session, topics.CAPACITY, topics.environments(self.owner.id))
        audit.record(lab, session, actor, f"cluster.{action}", self.full_name, detail)


def find(lab: Lab, session: Session, actor: Actor, name: str, owner: str | None) -> ClusterRecord:
    """A cluster that the actor may not see gives the same error as a missing one."""
    is_owned = owned_by(lab, actor, owner)
    if page := visible(lab, session, actor, is_owned, Cluster.name == folded(name)):
        return page.items[0]
    raise not_found(lab, actor, "cluster", name, owner)


def visible(
    lab: Lab, session: Session, actor: Actor, *conditions: Any, request: PageRequest = WHOLE
) -> Page[ClusterRecord]:
    """A guest sees the members that are shared with them, but not the cluster."""
    stoppable: list[Any] = [*environments.PRESENT, *environments.stoppable_by(actor)]
    has_members = select(Environment.id).where(Environment.cluster_id == Cluster.id, *stoppable)
    query = select(Cluster).join(Person).where(col(Cluster.deleted_at).is_(None), *conditions)
    order: list[Any] = [Person.name, Cluster.name]
    page = paging.fetch(session, query.where(has_members.exists()), request, order)
    is_member = col(Environment.cluster_id).in_([cluster.id for cluster in page])
    members = defaultdict(list)
    records = environments.visible(lab, session, actor, is_member, *stoppable)
    for record in sorted(records, key=lambda record: number_of(record.environment)):
        members[record.environment.cluster_id].append(record)
    return page.with_items(ClusterRecord(cluster, members[cluster.id]) for cluster in page)
