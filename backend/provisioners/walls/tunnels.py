"""Who may send into clusters' tunnels. VXLAN believes any packet that comes to its port."""

from collections.abc import Sequence

from backend.protocol.clusters import PORT, ClusterOrder

# In bits from the start of the UDP header: the network's number, and whom the frame is for.
_VNI, _INNER_MAC = "@th,96,24", "@th,128,48"


def table_of(machine_id: str) -> str:
    return f"inet labyard{machine_id[:8]}-clusters"


def script(clusters: Sequence[ClusterOrder], machine_id: str) -> str:
    """Replaces the table in one step. Without clusters there is none."""
    table = table_of(machine_id)
    removal = f"table {table}\ndelete table {table}\n"
    if not clusters:
        return removal
    entering = "\n".join(rule for one in clusters for rule in _entering(one, machine_id))
    numbers = ", ".join(str(one.vni) for one in clusters)
    # Other machines believe this one's address, so nothing but its kernel may use that.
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


def _entering(cluster: ClusterOrder, machine_id: str) -> list[str]:
    """From its other machines, and to a member here, whose MAC a forger would have to know."""
    ours = f"udp dport {PORT} {_VNI} {cluster.vni}"
    senders = {str(a) for one in cluster.sites if one.machine_id != machine_id for a in one.senders}
    macs = [f"0x{m.mac.replace(':', '')}" for m in cluster.members if m.machine_id == machine_id]
    passing = f"ip saddr {{ {', '.join(sorted(senders))} }} {_INNER_MAC} {{ {', '.join(macs)} }}"
    return [*([f"{ours} {passing} accept"] if senders else []), f"{ours} drop"]
