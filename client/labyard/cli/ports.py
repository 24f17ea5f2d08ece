"""Commands that share one port of an environment."""

from typing import Annotated

import typer

from labyard.cli.base import App, connect, examples
from labyard.cli.options import EnvironmentName, Owner
from labyard.cli.output import exit_if_json, moment, say, show_list
from labyard.cli.snapshots import People, WholeLab, audience, describe_audience

app = App("Connecting")
ports = app.group(
    "ports", "Let others use a web app in your environment, without giving them a shell."
)

Port = Annotated[
    int, typer.Argument(min=1, max=65535, help="The port that the app listens on, such as 6006.")
]


@ports.command(epilog=examples("ports share train 6006 bob", "ports share demo 7860 --lab"))
def share(
    name: EnvironmentName,
    port: Port,
    people: People = None,
    lab: WholeLab = False,
    duration: Annotated[
        str | None,
        typer.Option(help="How long the port is shared, such as 2h or 30d. Default: 7d."),
    ] = None,
) -> None:
    """Let others use the app on one port. This prints the link to send them."""
    if not (people or lab):
        raise typer.BadParameter("Name people or @groups, or add --lab.")
    shared = connect().share_port(name, port, audience(people, lab), duration=duration)
    exit_if_json(shared)
    names = describe_audience(shared.shared_with)
    say(f"Port {port} is shared with {names}, until {moment(shared.until)}. Their link:")
    print(shared.url)


@ports.command("list")
def list_ports() -> None:
    """List the ports that you share, and those that others share with you."""
    show_list(
        connect().shared_ports(),
        "No port is shared. To share one: labyard ports share NAME PORT PERSON",
        "owner environment port people until url",
        people=lambda port: describe_audience(port.shared_with or ["you"]),
        until=lambda port: moment(port.until),
    )


@ports.command(shared=(), epilog=examples("ports unshare train 6006"))
def unshare(
    name: EnvironmentName,
    port: Port,
    people: People = None,
    lab: WholeLab = False,
    owner: Owner = None,
) -> None:
    """Stop sharing a port with these people, or with everyone."""
    connect().unshare_port(name, port, words := audience(people, lab), owner=owner)
    say(f"Port {port} is no longer shared{f' with {describe_audience(words)}' if words else ''}.")
