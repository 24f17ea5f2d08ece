"""Puts an agent together from its parts."""

import os
from functools import partial
from pathlib import Path

from agent import inventory
from agent.by_kind import ByKind
from agent.courier import Courier
from agent.loops import Agent, patiently
from agent.membership import Membership
from agent.moving.sending import Sender
from agent.papers import Register
from agent.portal import Portal
from agent.rounds.all import Rounds
from agent.rounds.cards import CardWatch
from agent.rounds.pins import Pins
from agent.rounds.tickets import Tickets
from backend.protocol.messages import Hello
from backend.provisioners.alarms import Alarms
from backend.provisioners.clusters import underlay
from backend.provisioners.docker.provisioner import DockerProvisioner
from backend.provisioners.drive import Drive
from backend.provisioners.host import Host
from backend.provisioners.interface import Provisioner
from backend.provisioners.libvirt.provisioner import LibvirtProvisioner
from backend.provisioners.walls.keeper import Walls
from backend.settings import MachineSettings


def assemble(
    folder: Path,
    machine: MachineSettings,
    member: Membership,
    portal: Portal,
    walls: Walls,
    may_emulate: bool,
) -> Agent:
    minors: dict[str, int] = {}
    address, drive = (
        machine.address or patiently(portal.own_address),
        Drive(folder, machine.least_free_disk),
    )
    host = Host(member.machine_id, address, machine, minors, drive, Alarms())
    vms = LibvirtProvisioner(folder, host, walls, may_emulate)
    containers = DockerProvisioner(folder, host, walls)
    provisioners: list[Provisioner] = [containers, vms]
    both, found = ByKind(provisioners), inventory.take(machine, folder)
    tickets = Tickets(member.machine_id, folder, machine.tickets_folder)
    depots = {one.kind: one.depot for one in provisioners}
    sender = Sender(depots, host, folder, inventory.own_addresses)
    pins = Pins(containers.pins, containers.depot)
    return Agent(
        portal,
        provisioners,
        Hello(lab_id=member.lab_id, inventory=found),
        inventory.offered_cores(found, os.sched_getaffinity(0)),
        machine,
        partial(inventory.free_disk_bytes, machine, folder),
        Rounds(
            *(both, walls, tickets, CardWatch(both, minors), vms, sender, pins, host, found),
            underlay=lambda: underlay.find(host.address, inventory.own_addresses()),
        ),
        Courier(containers.commands, portal),
        Register(folder / "papers"),
    )
