"""GPUs. A card is known by its UUID, and a MIG instance counts as a card."""

from backend.protocol.message import Count, Message, Text


class Outsider(Message):
    """A program that computes on a card and runs in no environment."""

    pid: Count
    account: Text
    program: Text
    memory_bytes: Count


class Card(Message):
    uuid: Text
    model: Text
    memory_bytes: Count
    capability: Text = ""
    parent: Text | None = None
    """Of a MIG instance."""
    is_split: bool = False
    """Into MIG instances, which are offered in its place."""
    minor: Count | None = None
    pci_address: Text | None = None
    for_vms: bool = False
    """It may be passed through to a VM."""
    problem: Text = ""
    use_percent: Count | None = None
    used_memory_bytes: Count | None = None
    outsiders: tuple[Outsider, ...] = ()


class Cards(Message):
    found: tuple[Card, ...] = ()
    problem: Text = ""
    """Why the driver did not say."""
