"""Lists, adds, changes and removes datasets. Running environments follow within seconds."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from sqlmodel import Session, col, or_, select

from backend.protocol import locations
from backend.protocol.hardware import listed
from backend.protocol.names import DatasetName, folded
from backend.protocol.quantities import quoted
from backend.services.accounts import group_records
from backend.services.accounts.directory import find
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import dataset_access
from backend.services.core import (
    Actor,
    Description,
    Lab,
    Request,
    access_revision,
    audit,
    paging,
    topics,
)
from backend.services.core.errors import Conflict, Forbidden, Invalid, NotFound
from backend.services.core.paging import WHOLE, Page, PageRequest
from backend.services.core.requests import GroupName
from backend.services.fleet import machine_cache
from backend.store.tables import AccessList, Dataset, Person

UNCHECKED = "not checked yet"


class DatasetView(BaseModel):
    name: str
    description: str
    path: str
    readable: bool
    writable: bool
    machines: dict[str, str]
    """For each online machine, "ok" or why it cannot mount the dataset."""
    source: str | None = None
    nfs_options: list[str] | None = None
    readers: list[str] | None = None
    writers: list[str] | None = None
    group: str | None = None


def manages(actor: Actor, dataset: Dataset) -> bool:
    return actor.is_admin or dataset.group in actor.manages


def listing(lab: Lab, actor: Actor, request: PageRequest = WHOLE) -> Page[DatasetView]:
    with lab.database.read() as session:
        return _visible(lab, session, actor, request)


def show(lab: Lab, actor: Actor, name: str) -> DatasetView:
    with lab.database.read() as session:
        return view_of(lab, session, actor, name)


def view_of(lab: Lab, session: Session, actor: Actor, name: str) -> DatasetView:
    for view in _visible(lab, session, actor, WHOLE, Dataset.name == folded(name)):
        return view
    raise NotFound(f"There is no dataset named {quoted(name)} that you can see.")


def _visible(
    lab: Lab, session: Session, actor: Actor, request: PageRequest, *conditions: Any
) -> Page[DatasetView]:
    all_datasets, me = machine_cache.all_datasets(session), session.get(Person, actor.id)
    rights = dataset_access.rights_of(lab, session, me, all_datasets) if me else {}
    query = select(Dataset).where(*conditions)
    if not actor.is_admin:
        query = query.where(
            or_(col(Dataset.name).in_(rights), col(Dataset.group).in_(actor.manages))
        )
    datasets = paging.fetch(session, query, request, [Dataset.name])
    found = {
        machine.name: {check.source_id: check.problem or "ok" for check in machine.checks}
        for machine in (machine_cache.summaries(lab, session) if datasets else ())
        if machine.state == "online"
    }
    is_manager = any(manages(actor, dataset) for dataset in datasets)
    names = dict(session.exec(select(Person.id, Person.name)).all()) if is_manager else {}

    def named(access: AccessList) -> list[str]:
        return [*(names[key] for key in access.people), *(f"@{name}" for name in access.groups)]

    views = []
    for dataset in datasets:
        machines = {name: checks.get(dataset.id, UNCHECKED) for name, checks in found.items()}
        view = DatasetView(
            name=dataset.name,
            description=dataset.description,
            path=f"/datasets/{dataset.name}",
            readable=dataset.name in rights,
            writable=rights.get(dataset.name, False),
            machines=machines,
        )
        if manages(actor, dataset):
            view.source, view.nfs_options = dataset.location, dataset.options
            view.group = dataset.group
            view.readers = None if dataset.readers is None else named(dataset.readers)
            view.writers = named(dataset.writers)
        views.append(view)
    return datasets.with_items(views)


# None of these can undo nosuid or nodev, or name another server.
_OPTION = re.compile(
    r"sec=(sys|krb5[ip]?)|proto=(tcp|rdma)6?|lookupcache=(all|none|pos|positive)"
    r"|(port|mountport)=([1-5]?\d{1,4}|6[0-4]\d{3}|65[0-4]\d\d)"
    r"|(rsize|wsize|nconnect|timeo|retrans|actimeo|ac(reg|dir)(min|max))=\d{1,8}"
    r"|(nfs)?vers=(3|4|4\.[012])|ro|rw|hard|soft|softerr|(no)?(ac|cto|fsc|lock|atime|resvport)"
    r"|nosuid|nodev|noexec"
)


def _options(typed: list[str]) -> list[str]:
    options = [folded(option) for text in typed for option in text.split(",") if option.strip()]
    for option in options:
        if not _OPTION.fullmatch(option):
            raise ValueError(f"cannot hold {quoted(option)}. It takes NFS options such as sec=krb5")
    return options


Names = Annotated[list[Annotated[str, Field(max_length=256)]], Field(max_length=200)]
"""Names of people, and names of groups with an @ before them."""
NfsVersion = Annotated[Literal["3", "4", "4.0", "4.1", "4.2"], BeforeValidator(str)]
NfsOptions = Annotated[Names, BeforeValidator(listed), AfterValidator(_options)]


class DatasetChange(Request):
    """A field that is left out does not change."""

    description: Description = ""
    readers: Names | None = None
    """Who can read the dataset. Null means every member of the lab."""
    writers: Names | None = None
    group: GroupName | None = None


class NewDataset(DatasetChange):
    name: DatasetName
    source: Annotated[str, AfterValidator(locations.location)]
    nfs_version: NfsVersion | None = None
    nfs_options: NfsOptions = Field(default_factory=list)


def add(lab: Lab, actor: Actor, request: NewDataset) -> DatasetView:
    # Root inside reads all that is mounted, so whoever picks a source can read all of the roots.
    actor.must_be_admin("add datasets")
    roots = lab.settings.datasets.roots
    if not locations.is_within(request.source, roots):
        raise Invalid(
            f"source must be in one of [datasets] roots: {', '.join(roots) or 'none is set'}.",
            field="source",
        )
    version = [f"vers={request.nfs_version}"] if request.nfs_version else []
    options = [*version, *request.nfs_options]
    if options and request.source.startswith("/"):
        field = "nfs_version" if request.nfs_version else "nfs_options"
        raise Invalid(f"{field} is for a source such as server:/export.", field=field)
    dataset = Dataset(
        **_changeable_columns(lab, actor, request),
        name=request.name,
        location=request.source,
        options=options,
        created_at=lab.now(),
    )
    with write_transaction(lab, actor) as session:
        if session.exec(select(Dataset).where(Dataset.name == dataset.name)).first():
            raise Conflict(f'The name "{dataset.name}" is taken.', "name_taken", field="name")
        session.add(dataset)
        return _changed(lab, session, actor, "dataset.add", dataset)


def amend(lab: Lab, actor: Actor, name: str, request: DatasetChange) -> DatasetView:
    with lab.database.read() as session:
        _managed(lab, session, actor, name)
    given = request.model_fields_set
    if "group" in given:
        actor.must_be_admin("give a dataset to a group")
    changes = _changeable_columns(lab, actor, request)
    with write_transaction(lab, actor) as session:
        dataset = _managed(lab, session, actor, name)
        dataset.sqlmodel_update({field: changes[field] for field in given})
        return _changed(lab, session, actor, "dataset.change", dataset)


def remove(lab: Lab, actor: Actor, name: str) -> None:
    """The dataset's files are not touched."""
    with write_transaction(lab, actor) as session:
        dataset = _managed(lab, session, actor, name)
        actor.must_be_admin("remove datasets")
        session.delete(dataset)
        topics.announce(session, *topics.OF_DATASETS)
        access_revision.note_change(session)
        audit.record(lab, session, actor, "dataset.remove", dataset.name, dataset.location)


def _changeable_columns(lab: Lab, actor: Actor, request: DatasetChange) -> dict[str, Any]:
    readers = request.readers
    return {
        "description": request.description,
        "readers": None if readers is None else _access_list(lab, actor, readers, "readers"),
        "writers": _access_list(lab, actor, request.writers or [], "writers"),
        "group": request.group or None,
    }


def _managed(lab: Lab, session: Session, actor: Actor, name: str) -> Dataset:
    seen = view_of(lab, session, actor, name)
    dataset = session.exec(select(Dataset).where(Dataset.name == seen.name)).one()
    if not manages(actor, dataset):
        raise Forbidden(f'Only an admin, or a manager of its group, may change "{dataset.name}".')
    return dataset


def _changed(
    lab: Lab, session: Session, actor: Actor, action: str, dataset: Dataset
) -> DatasetView:
    topics.announce(session, *topics.OF_DATASETS)
    access_revision.note_change(session)
    view = view_of(lab, session, actor, dataset.name)
    readers = "all members" if view.readers is None else ", ".join(view.readers) or "none"
    writers = ", ".join(view.writers or ()) or "none"
    detail = f"From {view.source}. Readers: {readers}. Writers: {writers}."
    dataset_access.end_unequal_shares(lab, session, actor)
    audit.record(lab, session, actor, action, dataset.name, detail)
    return view


def _access_list(lab: Lab, actor: Actor, typed: list[str], field: str) -> AccessList:
    names = [name.strip() for name in typed if name.strip()]
    groups = [name[1:].strip() for name in names if name.startswith("@")]
    try:
        people = [find(lab, actor, name) for name in names if not name.startswith("@")]
    except NotFound as error:
        raise Invalid(f"{field}: {error.detail} A group begins with @.", field=field) from None
    if not all(group and group.isprintable() for group in groups):
        raise Invalid(f"{field} needs a group's name after each @.", field=field)
    with lab.database.read() as session:
        for local in group_records.local_among(session, list(map(folded, groups))):
            raise Invalid(
                f"@{local} is a local group, whose teachers could add anyone. A dataset can name "
                "only people, and groups of the directory.",
                field=field,
            )
    return AccessList(people=tuple(dict.fromkeys(people)), groups=tuple(dict.fromkeys(groups)))
