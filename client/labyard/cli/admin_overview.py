"""Admin commands for the state of the lab, its records, quotas and presets."""

from datetime import timedelta
from typing import Annotated

import typer

from labyard.cli import statuses
from labyard.cli.base import App, connect, examples
from labyard.cli.options import (
    SPEC,
    STARTUP,
    ZONE,
    EnvironmentName,
    Fields,
    PresetName,
    with_fields,
)
from labyard.cli.output import (
    counted,
    exit_if_json,
    moment,
    report,
    say,
    show_facts,
    show_if_json,
    show_list,
    show_table,
)
from labyard.models import Amounts
from labyard.sizes import size

app = App("Overview and records")
rules = App("Quotas and presets")


@app.command()
def overview() -> None:
    """Show the usage of each machine and person, idle environments, and current problems."""
    lab = connect().overview()
    exit_if_json(lab)
    columns = ("CPUS", "MEMORY", "GPUS")
    say("Each figure is used / leased. For a machine, it is used / leased / offered.")
    rows = [
        (machine.name, *_side_by_side(machine.used, machine.leased, machine.offered), machine.state)
        for machine in lab.machines
    ]
    show_table([("MACHINE", *columns, "STATE"), *rows])
    people = [(row.name, *_side_by_side(row.used, row.leased)) for row in lab.people]
    idle = [
        (f"{row.owner}/{row.name}", row.machine, row.size, timedelta(minutes=row.seconds // 60))
        for row in lab.idle
    ]
    lent = [(row.name, *_side_by_side(row.lent)) for row in lab.machines if row.lent.cpus]
    troubles = [(row.machine, row.text) for row in lab.troubles]
    for heading, lines in (
        (("PERSON", *columns), people),
        (("LENT ON", *columns), lent),
        (("IDLE", "MACHINE", "SIZE", "FOR"), idle),
        (("LOOK AT", "WHY"), troubles),
    ):
        if lines:
            print()
            show_table([heading, *lines])


@app.command()
def disks() -> None:
    """List everyone's disks, the fullest first."""
    all_disks = sorted(connect().disks(), key=lambda disk: -(disk.used_bytes or 0))
    show_list(
        all_disks,
        "There are no disks.",
        "owner name machine used size made stopped",
        owner=lambda disk: f"{disk.owner} (gone)" if disk.owner_is_gone else disk.owner,
        used=lambda disk: "" if disk.used_bytes is None else size(disk.used_bytes),
        size=lambda disk: size(disk.size_bytes),
        made=lambda disk: disk.created_at,
        stopped=lambda disk: disk.stopped_at,
    )


@app.command()
def snapshot_store() -> None:
    """Test the storage for snapshots, and show its location, size and last error."""
    store = connect().snapshot_store()
    if not show_if_json(store):
        free, error = store.free_bytes, store.last_error
        show_facts(
            {
                "location": store.location,
                "state": store.state,
                "size": f"{size(store.size_bytes)} in {counted(store.snapshots, 'snapshot')}",
                "free": free is not None and f"{size(free)} of {size(store.total_bytes or 0)}",
                "last error": error and f"{moment(error.at)}: {error.text}",
            }
        )
        for text in filter(None, (store.problem, store.warning)):
            say(text)
    if store.problem:
        raise typer.Exit(statuses.FAILED)


@app.command(epilog=examples("admin override train --owner ada --until now --reason 'For a class'"))
@with_fields(**ZONE)
def override(
    name: EnvironmentName,
    owner: Annotated[str, typer.Option(help="The environment's owner.")],
    until: Annotated[
        str,
        typer.Option(
            help="The new end of the guarantee, such as 'fri 18:00'. With now, the environment "
            "becomes borrowed at once, so it can be stopped for someone else."
        ),
    ],
    reason: Annotated[str, typer.Option(help="The reason, which is sent to the owner.")],
    fields: Fields,
) -> None:
    """Shorten an environment's guarantee, or extend it beyond its owner's quota."""
    changed = connect().override(name, owner=owner, until=until, reason=reason, **fields)
    report(changed, f"{changed.name}: {changed.guarantee}")


@app.command(epilog=examples("admin audit environment.delete --actor ada"))
def audit(
    text: Annotated[
        str | None, typer.Argument(help="Show only the entries that contain this text.")
    ] = None,
    actor: Annotated[str | None, typer.Option(help="Show only what this person did.")] = None,
    before: Annotated[
        int | None,
        typer.Option(help="Show only the entries that are older than the one with this ID."),
    ] = None,
    limit: Annotated[
        int | None, typer.Option(help="The maximum number of entries to show. Default: 100.")
    ] = None,
) -> None:
    """Show the audit log, newest first."""
    show_list(
        connect().audit(text, actor=actor, before=before, limit=limit),
        "No entry matches.",
        "id at actor origin action subject detail",
        origin=lambda entry: f"{entry.way} {entry.address}",
    )


@app.command()
def outbox() -> None:
    """List the mail and webhook notifications that have not been sent, and why."""
    show_list(
        connect().outbox(),
        "All notifications have been sent.",
        "person way subject next problem",
        next=lambda message: moment(message.due_at) if message.due_at else "given up",
    )


def _side_by_side(*amounts: Amounts) -> tuple[str, str, str]:
    return (
        " / ".join(f"{round(amount.cpus, 1):g}" for amount in amounts),
        " / ".join(size(amount.memory_bytes) for amount in amounts),
        " / ".join(f"{round(amount.gpus, 1):g}" for amount in amounts) if amounts[-1].gpus else "",
    )


@rules.command(
    epilog=examples(
        "admin set-quota --gpus 2 --longest 7d",
        "admin set-quota --person ada --gpus 8 --until '15 May'",
        "admin set-quota --person ada --lab-percent 100",
    )
)
@with_fields(
    person="The person that the quota applies to. Without --person or --group, you set the "
    "default quota of each person.",
    group="The group that the quota applies to. It limits the total of all its members.",
    until="Make this a temporary exception, which ends at the given time.",
    cpus="The maximum number of CPUs that are guaranteed at the same time.",
    memory="The maximum amount of memory that is guaranteed at the same time.",
    gpus="The maximum number of GPUs that are guaranteed at the same time.",
    gpu_hours="The maximum number of GPU-hours (GPUs times hours) that can be booked ahead.",
    longest="The maximum length of one guarantee or reservation, such as 7d.",
    disks="The maximum number of environments, including stopped ones.",
    disk="The maximum total size of the environments' disks.",
    priority="The highest queue priority that can be requested.",
    lab_percent="The percentage of the lab that can be guaranteed with no time limit. More is "
    "guaranteed only for the time in --lab-percent-for. Default: 50. Use 100 to turn "
    "this limit off.",
    lab_percent_for="How long more than --lab-percent can be guaranteed, within any period that "
    "is twice as long. Default: 7d, which means 7 days in any 14.",
    **ZONE,
)
def set_quota(fields: Fields) -> None:
    """Set or replace a quota, or a temporary exception to a quota."""
    quota = connect().set_quota(**fields)
    until = f", until {moment(quota.until)}" if quota.until else ""
    report(quota, f"For {quota.whose}{until}: {quota.in_words}.")


@rules.command()
def quotas() -> None:
    """List the quotas and exceptions."""
    show_list(
        connect().quotas(),
        "No quota is set, so only the default applies: above half of the lab, members are "
        "guaranteed 7 days in any 14. Set one: labyard admin set-quota --gpus 2",
        "id whose limits until",
        limits=lambda quota: quota.in_words,
    )


@rules.command(shared=())
def remove_quota(
    quota_id: Annotated[str, typer.Argument(help="The ID, as labyard admin quotas lists it.")],
) -> None:
    """Remove a quota or an exception."""
    connect().remove_quota(quota_id)
    say("The quota is removed.")


@rules.command(epilog=examples("admin set-preset large --cpus 16 --memory 64G"))
@with_fields(
    description="What the preset is for.",
    duration="How long an environment with this preset is guaranteed, such as 8h.",
    env="Set an environment variable. Every member of the lab can read its value. You can repeat "
    "this flag.",
    on_start=STARTUP["on_start"],
    **SPEC,
)
def set_preset(
    name: Annotated[str, typer.Argument(help="The preset's name.")], fields: Fields
) -> None:
    """Create or replace a preset, which is a named size that people can choose with --preset."""
    preset = connect().set_preset(name, **fields)
    report(preset, f'Preset "{preset.name}" is {", ".join([preset.size, *preset.needs])}.')


@rules.command(shared=())
def remove_preset(name: PresetName) -> None:
    """Remove a preset. Environments that were created from it do not change."""
    connect().remove_preset(name)
    say("The preset is removed.")
