"""Which of a machine's cards a spec can use, and gets."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from backend.allocator.model import Card
from backend.protocol.spec import Spec

# A card that is sold as 24 GB reports as little as 22.5, and one of 11 GB must not pass for 12.
_SHARE_REPORTED = 0.93


def is_of_the_model(spec: Spec, card: Card) -> bool:
    models = spec.hardware.gpu_models
    return not models or any(_is_called(card.model, name) for name in models)


def is_capable(spec: Spec, card: Card) -> bool:
    return card.capability >= (spec.hardware.gpu_capability or ())


def is_large_enough(spec: Spec, card: Card) -> bool:
    return card.memory_bytes >= (spec.gpu_memory_bytes or 0) * _SHARE_REPORTED


def is_suitable(spec: Spec, card: Card) -> bool:
    if spec.kind == "vm" and not card.for_vms:
        return False
    if card.is_instance and spec.gpus > 1:
        return False  # A program can use only one MIG instance.
    return is_of_the_model(spec, card) and is_capable(spec, card) and is_large_enough(spec, card)


def pick(spec: Spec, cards: Sequence[Card]) -> tuple[str, ...]:
    """The smallest, and of one model if there are enough, since the slowest sets the pace."""
    candidates, by_model = sorted(cards, key=lambda card: card.memory_bytes), defaultdict(list)
    for card in candidates:
        by_model[card.model].append(card)
    alike = next((same for same in by_model.values() if len(same) >= spec.gpus), candidates)
    return tuple(card.uuid for card in alike[: spec.gpus])


@lru_cache(maxsize=4096)
def _is_called(model: str, name: str) -> bool:
    """By whole words: "a100" and "A100 80GB" name an A100-SXM4-80GB, and "A10" does not."""
    words, wanted = (re.findall(r"[a-z0-9]+", text.lower()) for text in (model, name))
    runs = {"".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)}
    return "".join(wanted) in runs or (bool(wanted) and runs.issuperset(wanted))
