"""DiCE: several counterfactuals that descend one loss together."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.methods.generator import Generator, Trace, legal_spans, room, units
from recourse_graph.model.sweep import Sweep
from recourse_graph.search.context import Context
from recourse_graph.search.diversity import dpp_diversity, stacked_gradient
from recourse_graph.search.limits import Searches, can_change
from recourse_graph.search.projection import project

SCATTER = 0.15  # of the starting points around the patient
FIRST_RATE, COOLING = 1.0, 0.88
LONGEST_MOVE = 0.5
NUDGE = 0.005  # parts points that coincide, where det K has no gradient
CLEARANCE = 0.05  # the margin aimed for; it grows with each round that a point stays rejected
TOLERANCE = 0.02  # a patient's points have converged once all are accepted and none moves further
SMOOTHING = 0.25  # added to the run of every slope, so that a tree's jump is not infinitely steep
AMPLE_GAIN = 1.0  # margin beyond this draws no harder, so the nearest accepted region wins


@dataclass(frozen=True)
class Dice(Generator):
    """Diverse counterfactuals (Mothilal et al. 2020), snapped onto the graph.

    Several points descend hinge loss + `proximity` * mean L1 distance - `diversity` * det(K)^(1/n)
    together, with K_ij = 1 / (1 + |x_i - x_j|). The model need not be differentiable.

    Parameters
    ----------
    proximity : lambda 1, the pull back towards the patient.
    diversity : lambda 2, the push between the points.
    max_rounds : the descent stops here if it has not converged.

    >>> Dice(proximity=0, diversity=5).diversity
    5.0
    """

    name: ClassVar[str] = "dice"
    fewest_endpoints: ClassVar[int] = 3
    proximity: float = 0.5
    diversity: float = 1.0
    max_rounds: int = 60

    def __post_init__(self) -> None:
        self._check_weight("proximity")
        self._check_weight("diversity")
        self._check_count("max_rounds", 1000)

    def generate(self, context: Context, searches: Searches, n: int) -> list[list[Trace]]:
        space, count = _Coordinates(context, searches), len(searches.starts)
        low, high = space.low[:, None], space.high[:, None]
        noise = np.array([context.rng(s).normal(size=(n, low.shape[-1])) for s in searches.starts])
        headings = _unit_length(np.clip(noise, low, high))
        points = np.clip(SCATTER * headings, low, high)
        # With more columns rows lie further apart, so it takes a wider spread to reach other ones.
        breadths = np.maximum(can_change(searches).sum(axis=1) / 2, 1)
        paths = [[np.tile(start, (n, 1))] for start in searches.starts]
        best, best_round = np.full((count, n), -np.inf), np.zeros((count, n), int)
        rejections, active = np.zeros((count, n)), np.arange(count)
        for round_ in range(1, self.max_rounds + 1):
            here, owners = points[active], np.repeat(active, n)
            states = space.states(owners, here.reshape(len(owners), -1))
            margins, slopes = space.slopes(owners, states)
            margins, slopes = margins.reshape(-1, n), slopes.reshape(here.shape)
            for owner, own in zip(active, states.reshape(len(active), n, -1), strict=True):
                paths[owner].append(own)
            # A point ends at its last accepted state or, if it has none, at its best.
            standing = np.minimum(margins, 0)
            best_round[active] = np.where(standing >= best[active], round_, best_round[active])
            best[active] = np.maximum(best[active], standing)
            rejections[active] = np.where(margins < 0, rejections[active] + 1, 0)

            box, rate = (low[active], high[active]), FIRST_RATE * COOLING**round_
            nudges = NUDGE * rate * headings[active]
            moved = self._spread_and_shrink(here, margins >= 0, rate, breadths[active])
            moved = np.clip(moved + nudges, *box)
            deficits = CLEARANCE * (1 + rejections[active]) - margins
            lost = (margins < 0) & ~slopes.any(axis=-1)  # on a plateau, keep going the same way
            moved += _hinge_move(moved - here, slopes, deficits)
            moved += LONGEST_MOVE * headings[active] * lost[..., None]
            points[active] = np.clip(moved, *box)
            lengths = np.linalg.norm(points[active] - here, axis=-1)
            active = active[((lengths > TOLERANCE) | ((margins < 0) & (lengths > 0))).any(axis=1)]
            if not len(active):
                break
        return [
            [Trace(path[: last + 1, i]) for i, last in enumerate(lasts)]
            for path, lasts in zip(map(np.array, paths), best_round, strict=True)
        ]

    def _spread_and_shrink(
        self, points: np.ndarray, met: np.ndarray, rate: float, breadths: np.ndarray
    ) -> np.ndarray:
        """A gradient step on the diversity term, then a proximal one on the L1 term.

        Rejected points are not pulled back: for them the hinge loss outweighs the distance.
        """
        n = points.shape[1]
        # Of det K, the nth root: det K itself is too flat to part points that start close.
        volumes = np.array([dpp_diversity(own) for own in points])
        chain = breadths * np.where(volumes > 1e-100, volumes, np.inf) ** (1 / n - 1) / n
        push = rate * self.diversity * chain[:, None, None] * stacked_gradient(points)
        lengths = np.linalg.norm(push, axis=-1, keepdims=True)
        spread = points + push * LONGEST_MOVE / np.maximum(lengths, LONGEST_MOVE)
        pull = rate * self.proximity / n * met[..., None]
        return np.sign(spread) * np.maximum(np.abs(spread) - pull, 0)


def _hinge_move(drift: np.ndarray, slopes: np.ndarray, deficits: np.ndarray) -> np.ndarray:
    """The move uphill that would bring the hinge loss back to 0 after `drift`, within a limit."""
    uphill = _unit_length(slopes)
    steepness = np.maximum(np.linalg.norm(slopes, axis=-1), 1e-12)
    climb = np.minimum(deficits / steepness, LONGEST_MOVE) - (drift * uphill).sum(axis=-1)
    return uphill * np.maximum(climb, 0)[..., None]


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class _Coordinates:
    """A continuous space with the patient at the origin, in which any model has slopes.

    There is a coordinate for each column, in standard deviations or ordered levels. That of an
    unordered category stays 0: it has one more for each level, from 0 to 1, and takes the level
    with the highest if that is above a half.
    """

    def __init__(self, context: Context, searches: Searches) -> None:
        self.context, self.searches, schema = context, searches, context.schema
        self.unit, self.spans = units(context), legal_spans(searches)
        counts = [len(column.levels or ()) * (not column.ordered) for column in schema.columns]
        self.firsts = np.cumsum([len(counts), *counts])  # of each column's levels
        self.low, self.high = np.zeros((2, len(searches.starts), self.firsts[-1]))
        for side, bound in zip((self.low, self.high), room(context, searches), strict=True):
            side[:, : len(counts)] = np.where(schema.is_nominal, 0, bound)
        for i, j in np.argwhere(can_change(searches) & schema.is_nominal).tolist():
            levels = searches.rules.grid[searches.rule_sets[i], slice(*self.spans[i, j])]
            self.high[i, self.firsts[j] + levels.astype(int)] = levels != searches.starts[i, j]

    def states(self, owners: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The legal state that each point stands for."""
        rows = self.searches.starts[owners] + points[:, : len(self.unit)] * self.unit
        for j in np.flatnonzero(np.diff(self.firsts)):
            weights = points[:, self.firsts[j] : self.firsts[j + 1]]
            rows[:, j] = np.where(weights.max(axis=1) > 0.5, weights.argmax(axis=1), rows[:, j])
        return project(self.searches, owners, rows)

    def slopes(self, owners: np.ndarray, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states' margins, and for each coordinate its steepest legal secant uphill.

        That is near the gradient of a smooth model, and it also sees across a tree's flat parts.
        """
        spans = self.spans[owners]
        grids = (self.searches.rules.grid, self.searches.rule_sets[owners])
        sweep = self.context.sweep(self.searches, owners, states, spans)
        return sweep.own, _secants(sweep, states, spans, *grids, self.unit, self.firsts)


@kernel
def _secants(
    sweep: Sweep, states: np.ndarray, spans: np.ndarray, grids: np.ndarray, grid_of: np.ndarray,
    unit: np.ndarray, firsts: np.ndarray,
) -> np.ndarray:  # fmt: skip
    slopes = np.zeros((len(states), firsts[-1]))
    for i, state in enumerate(states):
        for j in range(len(state)):
            nominal, best = firsts[j + 1] > firsts[j], 0.0
            for position in range(spans[i, j, 0], spans[i, j, 1]):
                value, own = grids[grid_of[i], position], sweep.own[i]
                gain = min(sweep.changed[i, position], max(own, 0) + AMPLE_GAIN) - own
                run = (value - state[j]) / unit[j]
                if nominal:
                    slopes[i, firsts[j] + int(value)], best = gain, max(best, gain)
                elif run and gain / (abs(run) + SMOOTHING) > best:
                    best = gain / (abs(run) + SMOOTHING)
                    slopes[i, j] = best * np.sign(run)
            if nominal and best:  # the level in use gives way as fast as the best one gains
                slopes[i, firsts[j] + int(state[j])] -= best
    return slopes
