"""Writes each notice once on the terminals of its environment."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress

from backend.protocol.messages import StartOrder, Word
from backend.protocol.names import one_line
from backend.protocol.usage import Notice
from backend.provisioners.interface import Care, ProvisionError


class Terminals:
    def __init__(self, provisioner: Care) -> None:
        self._provisioner = provisioner
        self._told: set[Hashable] = set()

    def tell(
        self,
        running: Sequence[StartOrder],
        own: Mapping[str, Iterable[Notice]],
        words: Iterable[Word],
    ) -> None:
        """`own` are the machine's notices by start, and `words` the portal's."""
        orders = {order.id: order for order in running}
        standing: list[tuple[str, Notice | Word]] = [(word.start_id, word) for word in words]
        standing += [(key, notice) for key, notices in own.items() for notice in notices]
        standing = [pair for pair in standing if pair[0] in orders]
        for start_id, said in standing:
            if (start_id, said) not in self._told:
                with suppress(ProvisionError):  # It has just ended.
                    self._provisioner.tell(orders[start_id], one_line(said.text))
        self._told = set(standing)
