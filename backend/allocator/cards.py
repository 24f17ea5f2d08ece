"""Which of a machine's cards a spec can use, and gets."""

from collections import defaultdict
from collections.abc import Sequence

from backend.allocator.model import Card
from backend.protocol.spec import Spec

# A card that is sold as 24 GB reports as little as 22.5, and one of 11 GB must not pass for 12.
_SHARE_REPORTED = 0.93


def suitable(spec: Spec, cards: Sequence[Card]) -> list[Card]:
    """The smallest first."""
    least = (spec.gpu_memory_bytes or 0) * _SHARE_REPORTED
    # A program can use only one MIG instance.
    found = (c for c in cards if c.memory_bytes >= least and not (c.is_instance and spec.gpus > 1))
    return sorted(found, key=lambda card: (card.memory_bytes, card.uuid))


def pick(spec: Spec, cards: Sequence[Card]) -> tuple[str, ...]:
    """Cards of one model if there are enough, since the slowest sets the pace."""
    candidates, by_model = suitable(spec, cards), defaultdict(list)
    for card in candidates:
        by_model[card.model].append(card)
    alike = next((same for same in by_model.values() if len(same) >= spec.gpus), candidates)
    return tuple(card.uuid for card in alike[: spec.gpus])
