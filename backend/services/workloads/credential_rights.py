"""What an environment's credential may do. Whatever is not listed here is refused.

Anything that runs in the environment can read the credential: a downloaded package, or a guest. So
it must lead to no more than the environment has already.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sqlmodel import Session

from backend.protocol.names import folded
from backend.services.core import Actor, Forbidden, Lab
from backend.services.workloads.clusters import records as clusters
from backend.services.workloads.environments.records import is_oneself
from backend.services.workloads.runs import records as runs
from backend.store.tables import Start

Reach = Literal["anything", "itself", "its runs", "its clusters", "nothing"]


@dataclass(frozen=True)
class _Right:
    usually: Reach
    while_shared: Reach
    """A guest may neither see the owner's other work nor start any that would outlast the share."""


def _each(operations: str, usually: Reach, while_shared: Reach) -> dict[str, _Right]:
    return dict.fromkeys(operations.split(), _Right(usually, while_shared))


# By the name of the API's operation.
_RIGHTS = {
    **_each("show_me list_machines show_machine list_presets", "anything", "anything"),
    **_each(
        "list_environments list_runs list_clusters list_reservations show_reservation "
        "follow_events show_queue show_calendar ask list_maintenance show_my_quota list_datasets "
        "list_images create_run create_cluster show_upload_limits begin_upload send_upload_pieces",
        "anything",
        "nothing",
    ),
    **_each(
        "show_environment list_environment_events show_environment_usage", "anything", "itself"
    ),
    **_each("stop_environment extend_environment resize_environment", "itself", "nothing"),
    **_each("list_snapshots show_snapshot create_snapshot", "itself", "nothing"),
    **_each("show_setup", "itself", "itself"),
    **_each("report_setup repeat_setup", "itself", "nothing"),
    **_each("show_run list_tasks cancel_run", "anything", "its runs"),
    **_each("set_run_priority", "anything", "nothing"),
    **_each(
        "read_log read_output fetch_files download_run_files abandon_input", "its runs", "its runs"
    ),
    **_each("send_input forget_run requeue_run", "its runs", "nothing"),
    **_each("show_cluster", "anything", "its clusters"),
    **_each("keep_cluster_alive stop_cluster", "its clusters", "its clusters"),
    **_each("grow_cluster", "its clusters", "nothing"),
}
_REFUSALS: dict[Reach, str] = {
    "itself": "can do this only to its own environment",
    "its runs": "can do this only to the runs that were submitted with it",
    "its clusters": "can do this only to the clusters that were made with it",
    "nothing": "cannot do this",
}


def must_allow(lab: Lab, actor: Actor, operation: str, named: Mapping[str, str]) -> None:
    """`named` holds the parameters that say what the operation acts on."""
    if not (scope := actor.environment):
        return
    right = _RIGHTS.get(operation, _Right("nothing", "nothing"))
    reach = right.while_shared if scope.is_shared else right.usually
    if not is_oneself(lab, actor, named.get("owner")):
        raise scope.refusal("cannot reach other people's work")
    with lab.database.read() as session:
        if _reaches(lab, session, actor, reach, named):
            return
    if reach != right.usually:
        # Do not advise signing in here, because the guest could use that sign-in too.
        raise Forbidden(
            f'While "{scope.name}" is shared, its credential {_REFUSALS[reach]}, because the '
            "guest can use it too. End the share, or do this from your own computer.",
            "environment_credential",
        )
    raise scope.refusal(_REFUSALS[reach])


def _reaches(
    lab: Lab, session: Session, actor: Actor, reach: Reach, named: Mapping[str, str]
) -> bool:
    scope = actor.environment
    assert scope
    match reach:
        case "itself":
            return folded(named["name"]) == scope.name
        case "its runs":
            parent_id = runs.find(session, actor, named["run"]).run.parent_start_id
            # This includes the runs of its earlier starts, whose results it may still need.
            parent = session.get(Start, parent_id) if parent_id else None
            return bool(parent and parent.environment_id == scope.first_environment_id)
        case "its clusters":
            record = clusters.find(lab, session, actor, named["name"], None)
            return record.cluster.parent_start_id == scope.first_start_id
    return reach == "anything"
