"""What a machine's free room is worth to the requests that are likely to come."""

import numpy as np
from numpy.typing import NDArray

from backend.allocator.calendar import CARDS, CPU, MEMORY, Amounts, Mask
from backend.allocator.demand import (
    CARD_MILLIS,
    COUNT,
    CPU_MILLIS,
    GPUS,
    MEMORY_BYTES,
    NEED,
    Classes,
)
from backend.protocol.spec import WHOLE_CARD

Worth = NDArray[np.float32]
"""By room and class, in cards. Single precision halves the time of a decision."""

# Lighter requests will share the machine, so CPUs and memory go further than one class would say.
_STRETCH = 1.5
# So that rounding never turns an exact fit into a misfit.
_ONE = 1 - 1e-6


def of_rooms(rooms: Amounts, kinds: NDArray[np.intp], suits: Mask, classes: Classes) -> Worth:
    """The cards that each class could use, and once more those that it could also feed.

    Nothing where not even one of the class would fit. No amount in `rooms` may be negative.
    """
    size = (classes[:, GPUS] * classes[:, CARD_MILLIS] / WHOLE_CARD).astype(np.float32)
    usable = _usable(rooms[:, CARDS], kinds, suits, classes)
    copies = _copies(rooms[:, CPU], classes[:, CPU_MILLIS])
    np.minimum(copies, _copies(rooms[:, MEMORY], classes[:, MEMORY_BYTES]), out=copies)
    usable *= (copies >= _ONE) & (usable >= size)
    copies *= size * _STRETCH
    usable += np.minimum(usable, copies, out=copies)
    return usable


def prices(supply: Worth, classes: Classes) -> NDArray[np.float64]:
    """Demand over supply, by class, adding up to one if anything is left for any."""
    # A share counts as often as it goes into a card: only small requests can fill small gaps.
    demand = classes[:, COUNT] * WHOLE_CARD / classes[:, CARD_MILLIS]
    found = np.divide(demand, supply, out=np.zeros(len(classes)), where=supply > 0)
    return found / (found.sum() or 1)


def _copies(free: Amounts, asked: NDArray[np.float64]) -> Worth:
    # Raising both by one lets a class that asks for none fit where there is none.
    per_unit = np.where(asked > 0, 1 / (asked + 1), 1e6).astype(np.float32)
    return (free + 1).astype(np.float32)[:, None] * per_unit


def _usable(free: Amounts, kinds: NDArray[np.intp], suits: Mask, classes: Classes) -> Worth:
    """Cards are in few different states, so each state is valued once and then looked up."""
    codes = kinds * (WHOLE_CARD + 1) + free
    is_seen = np.bincount(codes.ravel()) > 0
    kind, left = np.divmod(np.flatnonzero(is_seen), WHOLE_CARD + 1)
    serves = suits[:, classes[:, NEED].astype(np.intp)][kind]
    serves &= left[:, None] >= classes[:, CARD_MILLIS]
    # By the square root, a gap that still takes a request is worth more than its size.
    table = serves * np.sqrt(left / WHOLE_CARD, dtype=np.float32)[:, None]
    total = np.zeros((len(free), len(classes)), np.float32)
    for states in (is_seen.cumsum() - 1)[codes.T]:
        total += table.take(states, axis=0)
    return total
