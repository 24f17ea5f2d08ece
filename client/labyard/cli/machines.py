import typer

from labyard.cli.output import Json, say, show_json, show_table, size
from labyard.client import Client

app = typer.Typer()


@app.command()
def machines(as_json: Json = False) -> None:
    """List the lab's machines, and what is free on them."""
    with Client() as client:
        found = client.machines()
    if as_json:
        show_json(found)
    elif not found:
        say("The lab has no machines yet. An admin adds one: labyard admin add-machine NAME")
    else:
        rows = [
            (
                m.name,
                m.state if m.drained is None else f"{m.state}, drained",
                f"{m.free_cpus:g} of {m.cpus:g}",
                f"{size(m.free_memory_bytes)} of {size(m.memory_bytes)}",
                size(m.free_disk_bytes),
                f"{m.free_gpus} of {m.gpus}" if m.gpus else "",
                f"{m.outside_cpus:.1f} CPUs, {size(m.outside_memory_bytes)}",
                {"kvm": "KVM", "tcg": "emulated"}.get(m.vms or "", "no"),
                ",".join(m.labels),
                m.detail or m.drained or "",
            )
            for m in found
        ]
        free = ("FREE CPUS", "FREE MEMORY", "FREE DISK", "FREE GPUS")
        show_table([("NAME", "STATE", *free, "USED OUTSIDE", "VMS", "LABELS", ""), *rows])
        for machine in found:
            for warning in machine.warnings:
                say(f"{machine.name}: {warning}")
