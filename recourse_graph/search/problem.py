"""Everything that a search needs to know, apart from the people."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from recourse_graph.graph.cloud import Cloud
from recourse_graph.graph.density import density_at, embed, lowered
from recourse_graph.graph.network import Network
from recourse_graph.jit import run_split
from recourse_graph.model.margins import Sweep
from recourse_graph.model.scoring import Scorer
from recourse_graph.model.target import Goal
from recourse_graph.rules.space import Space
from recourse_graph.search.ordering import Guide, find_way
from recourse_graph.search.projection import project_rows
from recourse_graph.search.tasks import Tasks
from recourse_graph.table.schema import Schema

START_SLACK = 0.05  # someone who starts below the floor may go this much further out
BEAM = 8


class Oracle(Protocol):
    """Tells the search the model's margins: at least 0 where the goal is met."""

    exact: bool  # whether a sweep's margins are all real, none interpolated

    def margins(self, rows: np.ndarray) -> np.ndarray: ...

    def sweep(self, states: np.ndarray, starts: np.ndarray, spans: np.ndarray) -> Sweep: ...


class Proposal(NamedTuple):
    """What a method hands to the second pass."""

    end: np.ndarray  # already projected onto the person
    route: list[int]  # the nodes that lead there
    accepted: bool  # if not, it is only the best place to search on from


@dataclass(frozen=True)
class Problem:
    schema: Schema
    network: Network
    space: Space
    goal: Goal
    scorer: Scorer  # the user's own model, which has the last word
    oracle: Oracle
    max_steps: int
    seed: int
    with_flow: bool = False  # refuse a move where patients nearly always went the other way

    @property
    def cloud(self) -> Cloud:
        return self.network.density.cloud

    @cached_property
    def guide(self) -> Guide:
        return Guide(self.network.sample, self.network.sample_stays, self.network.history)

    @cached_property
    def promising(self) -> np.ndarray:
        """The nodes that meet the goal as they are; only the dense ones, if there are any."""
        met = self.goal.met(self.network.scores)
        return dense if (dense := met & self.network.dense).any() else met

    def tasks(self, starts: np.ndarray, stays: np.ndarray) -> Tasks:
        """One search for each person."""
        floor = self.network.density.floor
        points = embed(self.cloud, starts)
        own = density_at(self.cloud, points, stays, enough=floor + 1, skip_twin=True)
        return Tasks(
            starts=starts,
            boxes=self.space.boxes(starts, self.max_steps),
            tolls=np.tile(self.space.toll, (len(starts), 1)),
            barred=np.empty((len(starts), 0, starts.shape[1])),
            floors=np.where(own > floor + 1, floor, np.minimum(floor, lowered(own, START_SLACK))),
            stays=stays,
        )

    def project(self, tasks: Tasks, owners: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row as the nearest state that is legal for its owner, a position in `tasks`."""
        rows, space = np.array(rows, dtype=np.float64, order="C"), self.space
        arguments = space.rules, space.lattice, space.unit, tasks.starts, tasks.boxes
        run_split(project_rows, len(rows), *arguments, owners.astype(np.int64), rows, grain=1024)
        return rows

    def way(
        self, start: np.ndarray, end: np.ndarray, floor: float, stay: int, beam: int = BEAM
    ) -> np.ndarray:
        """Ordered states from `start` to `end`; empty if no order is legal and dense enough."""
        space, rest = self.space, (self.cloud, self.guide, floor, stay, self.with_flow)
        way = find_way(start, end, space.rules, space.lattice, *rest, self.max_steps, beam)
        if len(way) or not space.staged:
            return way
        # Columns that the data tie to a staged one must be staged beside it.
        lattice, sizes = space.lattice, np.fmax(np.abs(end - start), 0)
        if (stages := np.ceil(sizes / lattice.max_step).max()) < 2:
            return way
        even = np.maximum(np.ceil(sizes / stages * lattice.scale), 1) / lattice.scale
        paced = lattice._replace(
            max_step=np.minimum(np.where(lattice.listed, np.inf, even), lattice.max_step)
        )
        return find_way(start, end, space.rules, paced, *rest, self.max_steps, beam)

    def rng(self, start: np.ndarray) -> np.random.Generator:
        """Randomness that depends on the seed and the person's values alone."""
        canonical = np.nan_to_num(start, nan=np.inf) + 0.0
        return np.random.default_rng([self.seed, zlib.crc32(canonical.tobytes())])
