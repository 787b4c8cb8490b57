"""Growing Spheres: sample ever wider layers around the person until one holds an *enemy*.

An enemy is a state that the model accepts.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from recourse_graph.methods.generator import Generator, Trace
from recourse_graph.methods.geometry import euclidean, legal_spans, room, units
from recourse_graph.methods.settings import check_count, check_weight
from recourse_graph.search.problem import Problem
from recourse_graph.search.tasks import Tasks, subset

FIRST_RADIUS = 0.5
SMALLEST_RADIUS = 1e-3
GROWTH = 0.2  # a layer is at least this share of its inner radius wide
MOST_LAYERS = 80
ENEMIES = 8  # of a layer, this many of the closest and of the best-scoring are made sparse
MOST_CELLS = 4_000_000  # in one call of the model


@dataclass(frozen=True)
class GrowingSpheres(Generator):
    """The closest enemy (Laugel et al. 2017), snapped onto the graph.

    Parameters
    ----------
    gamma : the cost of an endpoint is its L2 distance + `gamma` * the number of changed columns.
    n_samples : states drawn in each layer.

    >>> GrowingSpheres(gamma=2).gamma
    2.0
    """

    name: ClassVar[str] = "growing_spheres"
    gamma: float = 1.0
    n_samples: int = 300

    def __post_init__(self) -> None:
        check_weight(self, "gamma")
        check_count(self, "n_samples", 100_000)

    def generate(self, problem: Problem, tasks: Tasks, n: int) -> list[list[Trace]]:
        owners = np.repeat(np.arange(len(tasks.starts)), n)
        rngs = [rng for start in tasks.starts for rng in problem.rng(start).spawn(n)]
        size = max(1, MOST_CELLS // (self.n_samples * tasks.starts.shape[1]))
        traces: list[Trace] = []
        for begin in range(0, len(owners), size):
            part = subset(tasks, owners[begin : begin + size])
            searches = _grow(problem, part, rngs[begin : begin + size], self.n_samples)
            traces += _select_features(problem, part, searches, self.gamma)
        return [traces[begin : begin + n] for begin in range(0, len(traces), n)]


@dataclass
class _Search:
    """The generation phase for one task."""

    closest: np.ndarray  # the best-scoring state so far
    reach: float  # no legal state lies further away
    best_margin: float = -np.inf
    inner: float = 0.0
    outer: float = FIRST_RADIUS
    radii: list[float] = field(default_factory=list)
    enemies: list[np.ndarray] = field(default_factory=list)

    def advance(self, hit: bool) -> bool:
        """Halve a ball that holds an enemy, else move outwards; False when the search is over."""
        if hit and self.inner == 0 and self.outer > SMALLEST_RADIUS:
            self.outer /= 2
            return True
        self.radii.append(self.outer)
        width = max(self.radii[0], GROWTH * self.outer)
        self.inner, self.outer = self.outer, self.outer + width
        return not hit and self.inner < self.reach


def _grow(
    problem: Problem, tasks: Tasks, rngs: list[np.random.Generator], n_samples: int
) -> list[_Search]:
    lattice, unit, spans = problem.space.lattice, units(problem), legal_spans(problem, tasks)
    low, high = room(problem, tasks)
    widths = np.where(lattice.nominal, low < high, np.maximum(-low, high))
    # Twice the furthest corner: by then most samples are clamped to the ends of their ranges.
    reaches = 2 * np.linalg.norm(widths, axis=1)
    searches = [_Search(*pair) for pair in zip(tasks.starts, reaches, strict=True)]

    def sample(task: int) -> np.ndarray:
        search, rng, free = searches[task], rngs[task], np.flatnonzero(widths[task])
        offsets = sample_layer(rng, n_samples, len(free), search.inner, search.outer)
        # Folding a one-way column onto its open side keeps the sample uniform.
        side = (high[task, free] > 0).astype(int) - (low[task, free] < 0)
        rows = np.tile(tasks.starts[task], (n_samples, 1))
        rows[:, free] += np.where(side == 0, offsets, side * np.abs(offsets)) * unit[free]
        for place in np.flatnonzero(lattice.nominal[free]):
            j = free[place]
            drawn = rng.choice(lattice.levels[slice(*spans[task, j])], n_samples)
            rows[:, j] = np.where(np.abs(offsets[:, place]) > 0.5, drawn, tasks.starts[task, j])
        return rows

    active = np.flatnonzero(reaches > 0).tolist()
    for _ in range(MOST_LAYERS):
        if not active:
            break
        drawn = np.concatenate([sample(task) for task in active])
        states = problem.project(tasks, np.repeat(active, n_samples), drawn)
        layers = (
            np.split(states, len(active)),
            np.split(problem.oracle.margins(states), len(active)),
        )
        going = []
        for task, rows, margins in zip(active, *layers, strict=True):
            search, enemies = searches[task], rows[margins >= 0]
            if margins.max() > search.best_margin:
                search.best_margin, search.closest = margins.max(), rows[margins.argmax()].copy()
            if len(enemies):
                distances = euclidean(problem.schema, tasks.starts[task], enemies)
                ranks = np.argsort([distances, -margins[margins >= 0]], kind="stable")
                search.enemies = list(enemies[np.unique(ranks[:, :ENEMIES])])
            if search.advance(len(enemies) > 0):
                going.append(task)
        active = going
    return searches


def sample_layer(
    rng: np.random.Generator, count: int, dimensions: int, inner: float, outer: float
) -> np.ndarray:
    """Points spread evenly through the volume between two spheres around the origin."""
    directions = rng.normal(size=(count, dimensions))
    radii = outer * rng.uniform((inner / outer) ** dimensions, 1, count) ** (1 / dimensions)
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def _select_features(
    problem: Problem, tasks: Tasks, searches: list[_Search], gamma: float
) -> list[Trace]:
    """Undo each enemy's changes, smallest first, while it stays one; keep each task's cheapest."""
    owners = np.repeat(np.arange(len(searches)), [len(search.enemies) for search in searches])
    starts = tasks.starts[owners]
    enemies = np.reshape([enemy for search in searches for enemy in search.enemies], starts.shape)
    ends, gaps = enemies.copy(), problem.schema.gaps(starts, enemies)
    order = np.argsort(gaps, axis=1, kind="stable")
    for columns in order.T:
        if len(tried := np.flatnonzero(gaps[np.arange(len(ends)), columns])):
            undone = ends[tried]
            undone[np.arange(len(tried)), columns[tried]] = starts[tried, columns[tried]]
            mended = np.abs(problem.project(tasks, owners[tried], undone) - undone) > 0
            stands = (problem.oracle.margins(undone) >= 0) & ~mended.any(axis=1)
            ends[tried[stands]] = undone[stands]
    changed = np.abs(ends - starts) > 0
    costs = euclidean(problem.schema, starts, ends) + gamma * changed.sum(axis=1)
    traces = []
    for task, search in enumerate(searches):
        path, enemy = [tasks.starts[task], search.closest], None
        if len(own := np.flatnonzero(owners == task)):
            i = own[costs[own].argmin()]
            path[1] = enemy = enemies[i]
            for j in order[i][((gaps[i] > 0) & ~changed[i])[order[i]]]:
                path.append(np.where(np.arange(len(enemy)) == j, starts[i], path[-1]))
        traces.append(Trace(np.array(path), tuple(search.radii), enemy))
    return traces
