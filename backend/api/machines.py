"""Routes for machines, their maintenance, and restores."""

from fastapi import APIRouter

from backend.api.callers import Caller
from backend.api.parameters import Items, ThePage, items
from backend.services.admin import enrolment, overview
from backend.services.admin.machines import (
    impact,
    maintenance,
    manage,
    recovery,
    retirement,
    self_test,
    view,
)
from backend.services.admin.restoring import access_recovery, orphans, review
from backend.services.workloads.environments import disks
from backend.services.workloads.environments.view import EnvironmentView

router = APIRouter(tags=["machines"])
restore_router = APIRouter(tags=["restoring"])


@router.get("/machines")
def list_machines(caller: Caller, page: ThePage) -> Items[view.MachineView]:
    """Lists the lab's machines, with their free resources."""
    return items(caller.call(view.listing, page))


@router.get("/machines/{machine}")
def show_machine(machine: str, caller: Caller) -> view.MachineView:
    """Returns a machine."""
    return caller.call(view.show, machine)


@router.get("/overview")
def show_overview(caller: Caller) -> overview.Overview:
    """Returns the usage of each machine and person, idle environments, and current problems."""
    return caller.call(overview.overview)


@router.get("/disks")
def list_disks(caller: Caller, page: ThePage) -> Items[disks.DiskView]:
    """Lists everyone's disks, fullest first."""
    return items(caller.call(disks.listing, page))


@router.post("/enrolments", status_code=201, summary="Create Enrolment Token")
def invite_machine(body: enrolment.NewEnrolment, caller: Caller) -> enrolment.EnrolmentView:
    """Creates a one-time token that lets a machine join the lab."""
    return caller.call(enrolment.invite, body)


@router.patch("/machines/{machine}")
def change_machine(machine: str, body: manage.MachineChange, caller: Caller) -> view.MachineView:
    """Changes a machine's labels, drains it, or sets resources aside for use outside Labyard."""
    return caller.call(manage.change, machine, body)


@router.post("/machines/{machine}/self-test", status_code=202)
def test_machine(machine: str, caller: Caller) -> self_test.SelfTestView:
    """Starts test containers on a machine, and checks each free GPU.

    The result appears later in `GET /machines/{machine}`.
    """
    return caller.call(self_test.request, machine)


@router.post("/machines/{machine}/retire", status_code=202)
def retire_machine(
    machine: str, caller: Caller, body: retirement.Retirement | None = None
) -> retirement.RetirementView:
    """Removes a machine from the lab.

    The machine is drained, and each disk moves to another machine when its environment stops. The
    machine is removed when it is empty.
    """
    return caller.call(retirement.retire, machine, body or retirement.Retirement())


@router.post("/machines/{machine}/retire/preview")
def preview_retirement(
    machine: str, caller: Caller, body: retirement.Retirement | None = None
) -> impact.Impact:
    """Lists who would be affected if the machine were retired. Nothing changes.

    With `give_up_disks`, this also lists the disks that would be deleted.
    """
    return caller.call(retirement.preview, machine, body or retirement.Retirement())


@router.post("/machines/{machine}/recover", status_code=202)
def recover_machine(machine: str, caller: Caller) -> impact.Impact:
    """Restores a failed machine's environments on other machines, from their latest snapshots."""
    return caller.call(recovery.recover, machine)


@router.post("/machines/{machine}/recover/preview")
def preview_recovery(machine: str, caller: Caller) -> impact.Impact:
    """Lists a machine's environments, each with the age of its latest snapshot. Nothing changes."""
    return caller.call(recovery.preview, machine)


@router.post("/machines/{machine}/drain/preview")
def preview_drain(machine: str, caller: Caller) -> impact.Impact:
    """Lists who would be affected if the machine were drained. Nothing changes."""
    return caller.call(impact.preview_drain, machine)


@router.delete("/machines/{machine}/credential", status_code=204)
def revoke_machine(machine: str, caller: Caller) -> None:
    """Blocks a machine's agent until it is enrolled again. Its environments keep running."""
    caller.call(enrolment.revoke, machine)


@router.get("/maintenance")
def list_maintenance(caller: Caller, page: ThePage) -> Items[maintenance.MaintenanceView]:
    """Lists planned maintenance."""
    return items(caller.call(maintenance.listing, page))


@router.post("/maintenance", status_code=201)
def plan_maintenance(
    body: maintenance.NewMaintenance, caller: Caller
) -> maintenance.MaintenanceView:
    """Closes a machine for maintenance during a given period."""
    return caller.call(maintenance.plan, body)


@router.post("/maintenance/preview")
def preview_maintenance(body: maintenance.NewMaintenance, caller: Caller) -> maintenance.Preview:
    """Lists who would be affected by this maintenance. Nothing changes."""
    return caller.call(maintenance.preview, body)


@router.delete("/maintenance/{maintenance_id}", status_code=204)
def cancel_maintenance(maintenance_id: str, caller: Caller) -> None:
    """Cancels maintenance, or ends it early.

    Reservations and guarantees that it shortened get their time back, if that time is still free.
    """
    caller.call(maintenance.cancel, maintenance_id)


@router.post("/maintenance/{maintenance_id}/cancel", summary="Cancel Maintenance With a Report")
def undo_maintenance(maintenance_id: str, caller: Caller) -> maintenance.Cancellation:
    """Cancels maintenance as `DELETE` does, and reports who got their time back and who did not."""
    return caller.call(maintenance.cancel, maintenance_id)


@restore_router.get("/restore")
def review_restore(caller: Caller) -> review.Review:
    """After the lab was restored from a backup, shows how the machines differ from that backup."""
    return caller.call(review.show)


@restore_router.post("/restore/accept")
def accept_restore(caller: Caller) -> review.Review:
    """Accepts the restore, so that environments can start and stop again.

    This applies to the machines that have reported to the portal since the restore.
    """
    return caller.call(review.accept)


@restore_router.post("/restore/confirm-access")
def confirm_access(caller: Caller) -> access_recovery.Confirmed:
    """Allows people to sign in again after a restore, with the rights that the lab has now.

    This is needed only if no machine had a record of the changes to access since the backup.
    """
    return caller.call(access_recovery.confirm)


@restore_router.get("/strays", summary="List Stray Disks")
def list_strays(caller: Caller, page: ThePage) -> Items[orphans.StrayView]:
    """Lists stray disks, which are on a machine but not in the portal's database."""
    return items(caller.call(orphans.listing, page))


@restore_router.post("/strays/{disk}/adopt")
async def adopt_stray(
    disk: str, caller: Caller, body: orphans.Adoption | None = None
) -> EnvironmentView:
    """Turns a stray disk into an environment again."""
    return await caller.lab.in_auth_pool(
        caller.call, orphans.adopt, disk, body or orphans.Adoption()
    )


@restore_router.delete("/strays/{disk}", status_code=204)
def discard_stray(disk: str, caller: Caller, purge: bool = False) -> None:
    """Moves a stray disk to its owner's trash. With `purge`, it is deleted permanently."""
    caller.call(orphans.discard, disk, purge)
