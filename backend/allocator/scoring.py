"""Best fit: of the machines that can take a spec, the one with the least left over."""

import numpy as np

from backend.allocator import cards
from backend.allocator.calendar import CARDS, CPU, MEMORY, Amounts, Mask
from backend.allocator.fleet import Fleet
from backend.protocol.spec import Spec


def choose(
    fleet: Fleet, spec: Spec, free: Amounts, fitting: Mask, open_cards: Mask
) -> tuple[int, tuple[str, ...]]:
    """Return the row of one of the fitting machines, and some of its open cards."""
    [rows] = np.nonzero(fitting)
    left = (free[rows][:, [CPU, MEMORY]] / fleet.offered[rows][:, [CPU, MEMORY]].max(0)).sum(1)
    row = int(rows[np.lexsort((left, free[rows, CARDS].sum(axis=1)))[0]])
    its_cards = fleet.machines[row].offered.cards
    fullest_first = sorted(np.flatnonzero(open_cards[row]), key=lambda n: free[row, CARDS][n])
    return row, cards.pick(spec, [its_cards[n] for n in fullest_first])
