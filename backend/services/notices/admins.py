"""Notices for all of the lab's admins."""

from sqlmodel import Session, select

from backend.services.lab import Lab
from backend.services.notices.post import post
from backend.services.people import records, standing
from backend.store.tables import Person, Role


def post_to_admins(
    lab: Lab, session: Session, topic: str, subject: str, text: str, *, once: object = None
) -> None:
    people = session.exec(select(Person)).all()
    groups = records.groups_of_each(session, people)
    for person in people:
        role, _ = standing.role_of(lab, person, groups[person.id])
        if role is Role.ADMIN and standing.is_welcome(lab, person):
            post(lab, session, person, topic, subject, text, once=once)
