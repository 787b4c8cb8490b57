"""Putting a plan's changes in the order that real patients bear out.

A beam search over how far each change has got. A state costs minus the log of the kernel density
in the changed columns; with times, a move also costs by how seldom patients went its way there.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.graph.cloud import Cloud
from recourse_graph.graph.stays import History
from recourse_graph.graph.support import place, step_density
from recourse_graph.jit import kernel
from recourse_graph.rules.checks import FUZZ, RuleTable, first_broken
from recourse_graph.search.likelihood import closeness, flow_share, gather_moves, product_sum
from recourse_graph.table.lattice import Lattice

MERGE_COST = 50.0  # of changing two columns in one step
MOST_REFUSALS = 32  # steps found to leave the data before the search gives up; each is a full scan
FLOW_WEIGHT = 2.0
AGAINST_FLOW = 0.3  # a move is refused if a smaller share of patients went its way


class Guide(NamedTuple):
    """What the data say about order."""

    sample: np.ndarray  # [columns, rows] embedded; ABSENT where missing
    sample_stays: np.ndarray
    history: History


@kernel
def _stages(
    lattice: Lattice, start: np.ndarray, end: np.ndarray, max_steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The changed columns, and each one's values from first to last under `max_step`."""
    columns, offsets = np.empty(len(start), np.int64), np.zeros(len(start) + 1, np.int64)
    values = np.empty(max_steps + 2 * len(start) + 2)
    k = count = 0
    for j in range(len(start)):
        if not abs(end[j] - start[j]) > 0:
            continue
        value, scale, sign = start[j], lattice.scale[j], 1.0 if end[j] > start[j] else -1.0
        while True:
            if count - k > max_steps:
                return columns[:0], offsets[:1], values[:0]
            values[count] = value
            count += 1
            if value == end[j]:
                break
            if abs(end[j] - value) <= lattice.max_step[j] * (1 + FUZZ):
                value = end[j]
                continue
            # Even stages, in ticks of the column's precision, so that none is a sliver.
            here, longest = sign * value * scale, np.floor(lattice.max_step[j] * scale + 1e-7)
            ticks = sign * end[j] * scale - here
            even = np.ceil(here + ticks / np.ceil(ticks / longest - 1e-7) - 1e-7)
            reach = sign * min(even, np.floor(here + lattice.max_step[j] * scale + 1e-7)) / scale
            for slot in range(
                lattice.offsets[j], lattice.offsets[j + 1] if lattice.listed[j] else 0
            ):
                level = lattice.levels[slot]
                if 0 < sign * (level - values[count - 1]) <= lattice.max_step[j] * (1 + FUZZ):
                    value = sign * max(sign * value, sign * level)
            value = reach + 0.0 if value == values[count - 1] else value
        columns[k], k = j, k + 1
        offsets[k] = count
    return columns[:k], offsets[: k + 1], values[:count]


@kernel
def find_way(
    start: np.ndarray, end: np.ndarray, rules: RuleTable, lattice: Lattice, cloud: Cloud,
    guide: Guide, floor: float, stay: int, with_flow: bool, max_steps: int, width: int,
) -> np.ndarray:  # fmt: skip
    """The states from `start` to `end`, or none if no order keeps to the rules and the floor.

    A change that cannot stand as a step of its own is merged with the next.
    """
    columns, offsets, values = _stages(lattice, start, end, max_steps)
    k, n_moves = len(columns), len(values) - len(columns)
    way = np.empty((n_moves + 1, len(start)))
    factors = np.ones((len(values), guide.sample.shape[1]), np.float32)
    others, scratch = np.empty(factors.shape[1], np.float32), np.empty(factors.shape[1], np.float32)
    category, scaled = np.empty(k, np.bool_), np.empty(k, np.float32)
    for r in range(len(others)):
        others[r] = stay < 0 or guide.sample_stays[r] != stay
    for a in range(k):
        j = columns[a]
        category[a] = cloud.cap[j] == 1
        for stage in range(offsets[a], offsets[a + 1] if k > 1 else 0):
            closeness(guide.sample[j], place(cloud, j, values[stage]), category[a], factors[stage])
    moves = gather_moves(guide.history, cloud, columns, start, end, stay)
    weights = np.empty(moves.shape[2], np.float32)
    # For each kept state: its stages, and the stages at which its step began.
    at, anchor = (
        np.empty((n_moves + 1, width, k), np.int64),
        np.empty((n_moves + 1, width, k), np.int64),
    )
    parent, costs = np.empty((n_moves + 1, width), np.int64), np.zeros((n_moves + 1, width))
    offers, merged = np.empty(width * k), np.empty(width * k, np.bool_)
    before, after, stages = start.copy(), start.copy(), np.empty(k, np.int64)
    for a in range(k):
        at[0, 0, a] = anchor[0, 0, a] = offsets[a]
    # Density is costly, so it is first checked only along the order that wins without it.
    for careful in range(2 if k else 0):
        kept, refusals = 1, 0
        for layer in range(n_moves):
            for offer in range(kept * k):
                held, mover = at[layer, offer // k], offer % k
                offers[offer], merged[offer] = np.inf, False
                if held[mover] + 1 == offsets[mover + 1]:
                    continue
                for a in range(k):
                    stages[a] = held[a] + (a == mover)
                    scaled[a] = values[held[a]] / cloud.spread[columns[a]]
                cost = costs[layer, offer // k] - np.log(
                    product_sum(factors, stages, others, scratch)
                )
                if len(weights):
                    to = values[stages[mover]] / cloud.spread[columns[mover]]
                    share = flow_share(moves[mover], mover, scaled, to, category, weights)
                    cost -= FLOW_WEIGHT * np.log(share)
                    cost = np.inf if with_flow and share < AGAINST_FLOW else cost
                offers[offer] = cost
            n_offers, kept = kept * k, 0
            while kept < (width if layer + 1 < n_moves else 1):
                offer = 0
                for other in range(n_offers):
                    offer = other if offers[other] < offers[offer] - 1e-9 else offer
                if n_offers == 0 or offers[offer] == np.inf:
                    break
                source, cost = offer // k, offers[offer]
                offers[offer] = np.inf
                for a in range(k):
                    stage = at[layer + 1, kept, a] = at[layer, source, a] + (a == offer % k)
                    anchor[layer + 1, kept, a] = (
                        anchor[layer, source, a] if merged[offer] else stage
                    )
                    before[columns[a]] = values[anchor[layer, source, a]]
                    after[columns[a]] = values[stage]
                known = False
                for other in range(kept):
                    same = True
                    for a in range(k):
                        same &= at[layer + 1, other, a] == at[layer + 1, kept, a]
                        same &= anchor[layer + 1, other, a] == anchor[layer + 1, kept, a]
                    known |= same
                if known:
                    continue
                if not merged[offer]:
                    stands = first_broken(rules, lattice, before, after, np.int64(0)) < 0
                    if stands and careful:
                        stands = step_density(cloud, before, after, stay, floor, floor) >= floor
                        refusals += not stands
                        if refusals > MOST_REFUSALS:
                            return way[:0]
                    if not stands:
                        merged[offer] = True
                        offers[offer] = cost + MERGE_COST if layer + 1 < n_moves else np.inf
                        continue
                parent[layer + 1, kept], costs[layer + 1, kept] = source, cost
                kept += 1
        if kept == 0:
            break
        first, entry, dense = n_moves + 1, 0, True
        for layer in range(n_moves, -1, -1):
            stands = True
            for a in range(k):
                stands &= at[layer, entry, a] == anchor[layer, entry, a]
                after[columns[a]] = values[at[layer, entry, a]]
            if stands:
                first -= 1
                for j in range(len(start)):
                    way[first, j] = after[j]
                if first < n_moves and dense and not careful:
                    dense = (
                        step_density(cloud, way[first], way[first + 1], stay, floor, floor) >= floor
                    )
            entry = parent[layer, entry]
        if dense:
            return way[first:]
    return way[:0]
