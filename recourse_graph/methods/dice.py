"""DiCE: several counterfactuals that descend one loss together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recourse_graph.methods.generator import Generator, Trace
from recourse_graph.methods.relaxation import Relaxation
from recourse_graph.methods.settings import check_count, check_weight
from recourse_graph.search.diversity import dpp_diversity, stacked_gradient
from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks

SCATTER = 0.15  # of the starting points around the person
FIRST_RATE, COOLING = 1.0, 0.88
LONGEST_MOVE = 0.5
NUDGE = 0.005  # parts points that coincide, where det K has no gradient
CLEARANCE = 0.05  # the margin aimed for; it grows with each round that a point stays rejected
TOLERANCE = 0.02  # a person's points have converged once all are accepted and none moves further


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
        check_weight(self, "proximity")
        check_weight(self, "diversity")
        check_count(self, "max_rounds", 1000)

    def generate(self, problem: Problem, tasks: Tasks, n: int) -> list[list[Trace]]:
        space, count = Relaxation(problem, tasks), len(tasks.starts)
        low, high = space.low[:, None], space.high[:, None]
        noise = np.array([problem.rng(s).normal(size=(n, low.shape[-1])) for s in tasks.starts])
        headings = _unit_length(np.clip(noise, low, high))
        points = np.clip(SCATTER * headings, low, high)
        # With more columns rows lie further apart, so it takes a wider spread to reach other ones.
        breadths = np.maximum((tasks.boxes[:, 0] <= tasks.boxes[:, 1]).sum(axis=1) / 2, 1)
        paths = [[np.tile(start, (n, 1))] for start in tasks.starts]
        best, best_round = np.full((count, n), -np.inf), np.zeros((count, n), int)
        rejections, active = np.zeros((count, n)), np.arange(count)
        for round_ in range(1, self.max_rounds + 1):
            here, owners = points[active], np.repeat(active, n)
            states = space.states(owners, here.reshape(len(owners), -1))
            margins, slopes = space.slopes(owners, states)
            margins, slopes = margins.reshape(-1, n), slopes.reshape(here.shape)
            for task, own in zip(active, states.reshape(len(active), n, -1), strict=True):
                paths[task].append(own)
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
