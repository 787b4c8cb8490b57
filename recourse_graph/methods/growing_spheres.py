"""Growing Spheres: sample ever wider layers around the patient until one holds an *enemy*.

An enemy is a state that the model accepts.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from recourse_graph.methods.base import euclidean
from recourse_graph.methods.generator import Generator, Trace, legal_spans, room, units
from recourse_graph.model.scoring import BATCH_CELLS
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Searches, subset
from recourse_graph.search.projection import project
from recourse_graph.table.schema import differs

FIRST_RADIUS = 0.5
SMALLEST_RADIUS = 1e-3
GROWTH = 0.2  # a layer is at least this share of its inner radius wide
MOST_LAYERS = 80
ENEMIES = 8  # of a layer, this many of the closest and of the best-scoring are made sparse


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
        self._check_weight("gamma")
        self._check_count("n_samples", 100_000)

    def generate(self, context: Context, searches: Searches, n: int) -> list[list[Trace]]:
        owners = np.repeat(np.arange(len(searches.starts)), n)
        rngs = [rng for start in searches.starts for rng in context.rng(start).spawn(n)]
        size = max(1, BATCH_CELLS // (self.n_samples * searches.starts.shape[1]))
        traces: list[Trace] = []
        for begin in range(0, len(owners), size):
            part = subset(searches, owners[begin : begin + size])
            spheres = _grow(context, part, rngs[begin : begin + size], self.n_samples)
            traces += _select_features(context, part, spheres, self.gamma)
        return [traces[begin : begin + n] for begin in range(0, len(traces), n)]


@dataclass
class _Sphere:
    """The generation phase for one search."""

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
    context: Context, searches: Searches, rngs: list[np.random.Generator], n_samples: int
) -> list[_Sphere]:
    nominal, unit, spans = context.schema.is_nominal, units(context), legal_spans(searches)
    low, high = room(context, searches)
    widths = np.where(nominal, low < high, np.maximum(-low, high))
    # Twice the furthest corner: by then most samples are clamped to the ends of their ranges.
    reaches = 2 * np.linalg.norm(widths, axis=1)
    spheres = [_Sphere(*pair) for pair in zip(searches.starts, reaches, strict=True)]

    def sample(owner: int) -> np.ndarray:
        sphere, rng, free = spheres[owner], rngs[owner], np.flatnonzero(widths[owner])
        offsets = sample_layer(rng, n_samples, len(free), sphere.inner, sphere.outer)
        # Folding a one-way column onto its open side keeps the sample uniform.
        side = (high[owner, free] > 0).astype(int) - (low[owner, free] < 0)
        rows = np.tile(searches.starts[owner], (n_samples, 1))
        rows[:, free] += np.where(side == 0, offsets, side * np.abs(offsets)) * unit[free]
        for place in np.flatnonzero(nominal[free]):
            j = free[place]
            drawn = rng.choice(
                searches.rules.grid[searches.rule_sets[owner], slice(*spans[owner, j])], n_samples
            )
            rows[:, j] = np.where(np.abs(offsets[:, place]) > 0.5, drawn, searches.starts[owner, j])
        return rows

    active = np.flatnonzero(reaches > 0).tolist()
    for _ in range(MOST_LAYERS):
        if not active:
            break
        drawn = np.concatenate([sample(owner) for owner in active])
        owners = np.repeat(active, n_samples)
        states = project(searches, owners, drawn)
        layers = (
            np.split(states, len(active)),
            np.split(context.margins(searches, owners, states), len(active)),
        )
        going = []
        for owner, rows, margins in zip(active, *layers, strict=True):
            sphere, enemies = spheres[owner], rows[margins >= 0]
            if margins.max() > sphere.best_margin:
                sphere.best_margin, sphere.closest = margins.max(), rows[margins.argmax()].copy()
            if len(enemies):
                distances = euclidean(context.schema, searches.starts[owner], enemies)
                ranks = np.argsort([distances, -margins[margins >= 0]], kind="stable")
                sphere.enemies = list(enemies[np.unique(ranks[:, :ENEMIES])])
            if sphere.advance(len(enemies) > 0):
                going.append(owner)
        active = going
    return spheres


def sample_layer(
    rng: np.random.Generator, count: int, dimensions: int, inner: float, outer: float
) -> np.ndarray:
    """Points spread evenly through the volume between two spheres around the origin."""
    directions = rng.normal(size=(count, dimensions))
    radii = outer * rng.uniform((inner / outer) ** dimensions, 1, count) ** (1 / dimensions)
    return directions * (radii / np.linalg.norm(directions, axis=1))[:, None]


def _select_features(
    context: Context, searches: Searches, spheres: list[_Sphere], gamma: float
) -> list[Trace]:
    """Undo each enemy's changes, smallest first, while it stays one; keep the cheapest."""
    owners = np.repeat(np.arange(len(spheres)), [len(sphere.enemies) for sphere in spheres])
    starts = searches.starts[owners]
    enemies = np.reshape([enemy for sphere in spheres for enemy in sphere.enemies], starts.shape)
    ends, gaps = enemies.copy(), context.schema.gaps(starts, enemies)
    order = np.argsort(gaps, axis=1, kind="stable")
    for columns in order.T:
        if len(tried := np.flatnonzero(gaps[np.arange(len(ends)), columns])):
            undone = ends[tried]
            undone[np.arange(len(tried)), columns[tried]] = starts[tried, columns[tried]]
            mended = differs(project(searches, owners[tried], undone), undone)
            stands = (context.margins(searches, owners[tried], undone) >= 0) & ~mended.any(axis=1)
            ends[tried[stands]] = undone[stands]
    changed = differs(ends, starts)
    costs = euclidean(context.schema, starts, ends) + gamma * changed.sum(axis=1)
    traces = []
    for owner, sphere in enumerate(spheres):
        path, enemy = [searches.starts[owner], sphere.closest], None
        if len(own := np.flatnonzero(owners == owner)):
            i = own[costs[own].argmin()]
            path[1] = enemy = enemies[i]
            for j in order[i][((gaps[i] > 0) & ~changed[i])[order[i]]]:
                path.append(np.where(np.arange(len(enemy)) == j, starts[i], path[-1]))
        traces.append(Trace(np.array(path), tuple(sphere.radii), enemy))
    return traces
