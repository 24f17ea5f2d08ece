"""Of the machines that can take a spec, the one where it spoils least for the requests to come.

docs/packing.md explains the scoring.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from backend.allocator import cards, stock, worth
from backend.allocator.calendar import CARDS, CPU, MEMORY, Amounts, Mask
from backend.allocator.fleet import Fleet
from backend.protocol.spec import WHOLE_CARD, Spec

Rows = NDArray[np.intp]

# Losses closer than this differ by rounding alone.
_SAME_LOSS = 1e-6


def choose(
    fleet: Fleet, spec: Spec, free: Amounts, fitting: Mask, open_cards: Mask
) -> tuple[int, tuple[str, ...]]:
    """Return the row of one of the fitting machines, and some of its open cards."""
    without_cards = fitting & ~fleet.offered[:, CARDS].any(axis=1)
    rows = np.flatnonzero(without_cards if without_cards.any() else fitting)
    largest = fleet.offered[rows][:, [CPU, MEMORY]].max(axis=0, initial=1)
    if len(rows) > 1 and not without_cards.any():
        rows = _least_harmful(fleet, spec, np.maximum(free, 0), fitting, open_cards)
    left = (free[rows][:, [CPU, MEMORY]] / largest).sum(axis=1)
    row = int(rows[np.lexsort((rows, left, free[rows, CARDS].sum(axis=1)))[0]])
    return row, _cards_on(fleet, spec, row, free[row, CARDS], open_cards[row])


def _least_harmful(fleet: Fleet, spec: Spec, free: Amounts, fitting: Mask, is_open: Mask) -> Rows:
    """The fitting machines that would lose the least worth; of like ones, only the first."""
    held = stock.of(fleet)
    classes = np.concatenate([fleet.demand.classes(), held.imagined])
    facts = np.column_stack([free, held.kinds, is_open])
    firsts, repeats = _distinct(facts, fitting, fitting | free[:, CARDS].any(axis=1))
    rows = firsts[fitting[firsts]]
    after = _after(spec, free[rows], is_open[rows], held.card_memory[rows])

    rooms, kinds = np.concatenate([free[firsts], after]), held.kinds[np.append(firsts, rows)]
    now, then = np.split(worth.of_rooms(rooms, kinds, held.suits, classes), [len(firsts)])
    # Unlike `@`, einsum starts no threads, which on a busy host take longer than the sums.
    prices = worth.prices(np.einsum("r,rc->c", repeats.astype(np.float32), now), classes)
    loss = np.einsum("rc,c->r", now[fitting[firsts]] - then, prices)
    return rows[np.flatnonzero(loss <= loss.min() + _SAME_LOSS)]


def _distinct(facts: Amounts, fitting: Mask, matters: Mask) -> tuple[Rows, Rows]:
    """The first of each set of equal rows, and how many the set has.

    A hash is much faster than comparing rows. Its last bit is `fitting`, so that a collision could
    at worst cost a better choice.
    """
    rows = np.flatnonzero(matters)
    hashes = (facts @ _multipliers(facts.shape[1])) << 1 | fitting
    _, firsts, repeats = np.unique(hashes[rows], return_index=True, return_counts=True)
    return rows[firsts], repeats


@cache
def _multipliers(count: int) -> Amounts:
    return np.random.default_rng(0).integers(2**62, size=count) | 1


def _after(spec: Spec, free: Amounts, is_open: Mask, card_memory: Amounts) -> Amounts:
    """What each machine would have left, if it gave its cards in the order of `_cards_on`."""
    left = free.copy()
    left[:, [CPU, MEMORY]] -= spec.cpu_millis, spec.memory_bytes
    if spec.gpus:
        shares = left[:, CARDS]
        order = np.lexsort((shares, card_memory, shares == WHOLE_CARD, ~is_open))
        shares[np.arange(len(left))[:, None], order[:, : spec.gpus]] -= spec.card_millis
    return left


def _cards_on(fleet: Fleet, spec: Spec, row: int, free: Amounts, is_open: Mask) -> tuple[str, ...]:
    """A card that is shared already before a whole one, then the smallest, then the fullest."""
    shared = is_open & (free < WHOLE_CARD)
    columns = np.flatnonzero(shared if shared.sum() >= spec.gpus else is_open)
    its_cards = fleet.machines[row].offered.cards
    return cards.pick(spec, [its_cards[n] for n in sorted(columns, key=lambda n: free[n])])
