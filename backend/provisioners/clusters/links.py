"""One VXLAN device for each cluster on a machine, and on it a macvlan link in each member.

Docker manages neither, and the machine has no address on them. Nothing is learnt or flooded: every
frame goes where the desired state says. Root inside can change none of it.
"""

import json
import socket
from collections.abc import Sequence

from backend.protocol.clusters import PORT, SUBNET, DesiredCluster, Member
from backend.provisioners.programs import run, run_batch

INSIDE = "cluster0"

# Ethernet inside VXLAN, UDP and IPv4.
_OVERHEAD = 50
_USUAL_MTU = 1500
# Offsets in bits from the start of the UDP header: the network's number, and the target MAC.
_VNI, _INNER_MAC = "@th,96,24", "@th,128,48"


def name_of(cluster: DesiredCluster, machine_id: str) -> str:
    return f"{_prefix(machine_id)}{cluster.vni:06x}"


def present(machine_id: str) -> set[str]:
    return {name for _, name in socket.if_nameindex() if name.startswith(_prefix(machine_id))}


def remove(name: str) -> None:
    run("ip", "link", "delete", name)


def mtu_of(cluster: DesiredCluster) -> int:
    """Return the largest MTU that works between all of the cluster's machines."""
    known = [site.underlay.mtu for site in cluster.sites if site.underlay]
    return min(known, default=_USUAL_MTU) - _OVERHEAD


def make_tunnel(cluster: DesiredCluster, machine_id: str) -> None:
    # With checksums, network cards can merge the packets that they receive.
    kind = f"type vxlan id {cluster.vni} dstport {PORT} nolearning udpcsum ttl 64"
    run("ip", "link", "add", name_of(cluster, machine_id), *kind.split())


def configure_tunnel(cluster: DesiredCluster, machine_id: str) -> None:
    name = name_of(cluster, machine_id)
    # Status 2 comes from a kernel without IPv6, which has no such setting.
    run("ip", "link", "set", name, "addrgenmode", "none", accept=(0, 2))
    run("ip", "link", "set", name, "arp", "off", "mtu", str(mtu_of(cluster)), "up")
    places = {site.machine_id: site.underlay for site in cluster.sites}
    wanted = {
        member.mac: str(underlay.address)
        for member in cluster.members
        if member.machine_id != machine_id and (underlay := places[member.machine_id])
    }
    listed = json.loads(run("bridge", "-json", "fdb", "show", "dev", name) or "[]")
    found = {row["mac"]: row["dst"] for row in listed if "dst" in row}
    run_batch(
        ["bridge"],
        *(f"fdb delete {mac} dev {name} self" for mac in found.keys() - wanted.keys()),
        *(
            f"fdb replace {mac} dev {name} dst {address} self permanent"
            for mac, address in wanted.items() - found.items()
        ),
    )


def connect_member(cluster: DesiredCluster, own: Member, pid: int) -> None:
    """Give a member its link, which is removed together with the container."""
    inside = ["nsenter", f"--net=/proc/{pid}/ns/net", "ip"]
    if INSIDE not in {link["ifname"] for link in json.loads(run(*inside, "-json", "link", "show"))}:
        tunnel = name_of(cluster, own.machine_id)
        link = f"link {tunnel} name {INSIDE} address {own.mac} netns {pid}"
        run("ip", "link", "add", *link.split(), "type", "macvlan", "mode", "bridge")
    run_batch(
        inside,
        f"link set {INSIDE} mtu {mtu_of(cluster)} up",
        f"address replace {own.address}/{SUBNET.prefixlen} dev {INSIDE}",
        *(
            f"neighbour replace {member.address} lladdr {member.mac} dev {INSIDE} nud permanent"
            for member in cluster.members
            if member != own
        ),
    )


def _prefix(machine_id: str) -> str:
    """Two labs' agents may share a host. A link's name has at most 15 characters."""
    return f"lyc{machine_id[:6]}"


def table_of(machine_id: str) -> str:
    return f"inet labyard{machine_id[:8]}-clusters"


def firewall_script(clusters: Sequence[DesiredCluster], machine_id: str) -> str:
    """Return a script that replaces the table in one step, or removes it without clusters.

    It limits who may send into the tunnels, since VXLAN accepts any packet that reaches its port.
    """
    table = table_of(machine_id)
    removal = f"table {table}\ndelete table {table}\n"
    if not clusters:
        return removal
    entering = "\n".join(rule for cluster in clusters for rule in _entering(cluster, machine_id))
    numbers = ", ".join(str(cluster.vni) for cluster in clusters)
    # Other machines trust this one's address, so only its kernel may send tunnel packets.
    forged = f"udp dport {PORT} {_VNI} {{ {numbers} }}"
    return f"""{removal}
        table {table} {{
            chain input {{
                type filter hook input priority -10
                {entering}
            }}
            chain forward {{ type filter hook forward priority -10; {forged} drop; }}
            chain output {{ type filter hook output priority -10; {forged} meta skuid != 0 drop; }}
        }}
    """


def _entering(cluster: DesiredCluster, machine_id: str) -> list[str]:
    """Accept only the cluster's other machines, and only the MACs of members on this machine."""
    own = f"udp dport {PORT} {_VNI} {cluster.vni}"
    senders = {
        str(ip) for site in cluster.sites if site.machine_id != machine_id for ip in site.senders
    }
    macs = [
        f"0x{member.mac.replace(':', '')}"
        for member in cluster.members
        if member.machine_id == machine_id
    ]
    passing = f"ip saddr {{ {', '.join(sorted(senders))} }} {_INNER_MAC} {{ {', '.join(macs)} }}"
    return [*([f"{own} {passing} accept"] if senders else []), f"{own} drop"]
