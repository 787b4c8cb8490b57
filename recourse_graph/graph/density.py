"""Building the cloud, and calibrating what counts as dense."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recourse_graph.graph.cloud import (
    BLOCK,
    FAR,
    NO_STAY,
    PADDING,
    Cloud,
    log_densities,
    nearest_rows,
)
from recourse_graph.graph.support import embed_rows
from recourse_graph.jit import run_split
from recourse_graph.table.schema import Schema

FLOOR_SHARE = 0.02  # of real rows lie below the density floor
NOISE = 0.3  # of a log density that about ten rows carry; the floor allows for it
ATOM_SHARE = 0.02  # a value this common is a setting, and the gap beside it is leapt, not crossed
WIDE_GAP = 0.2  # standard deviations
NEAR_ENOUGH = 0.4  # standard deviations from a row; such a place is sparse at worst, never a void
ENDLESS = 1e20


@dataclass(frozen=True)
class Density:
    cloud: Cloud
    quantiles: np.ndarray  # of real rows' log density, each row's own stay left out

    @cached_property
    def floor(self) -> float:
        return float(np.quantile(self.quantiles, FLOOR_SHARE)) - NOISE

    @property
    def last_floor(self) -> float:
        """The floor for people who have no way above the usual one; a real void lies below it."""
        rare = float(lowered(np.quantile(self.quantiles, FLOOR_SHARE / 2), 1.0))
        return min(rare, -0.5 * (NEAR_ENOUGH / self.cloud.bandwidth) ** 2)

    def rank(self, log_density: np.ndarray) -> np.ndarray:
        """The share of real rows that lie in emptier places."""
        return np.interp(log_density, self.quantiles, np.linspace(0, 1, len(self.quantiles)))


def lowered(log_density: np.ndarray, share: float) -> np.ndarray:
    """Far from data, log density is minus a squared distance; this stretches that by `share`."""
    return log_density - share * (4 + np.maximum(-log_density, 0))


def empty_cloud(schema: Schema, values: np.ndarray) -> Cloud:
    """The embedding alone: standard deviations from the median, and 1 between two levels."""
    cloud = Cloud(
        blocks=np.empty((0, len(schema.columns), BLOCK), np.float32),
        stays=np.empty((0, BLOCK), np.int32),
        cap=np.where(schema.is_category, 1, FAR).astype(np.float32),
        centre=np.array([column.centre for column in schema.columns]),
        spread=schema.spread,
        jumps=np.empty((0, 3)),
        bandwidth=1.0,
    )
    jumps = []
    for j in np.flatnonzero(~schema.is_category):
        distinct, counts = np.unique(values[~np.isnan(values[:, j]), j], return_counts=True)
        spots = (distinct - cloud.centre[j]) / cloud.spread[j]
        atom = (counts >= max(ATOM_SHARE * counts.sum(), 3)) | (len(distinct) == 2)
        leapt = np.flatnonzero((atom[:-1] | atom[1:]) & (np.diff(spots) > WIDE_GAP))
        jumps += [(j, spots[i], spots[i + 1]) for i in leapt]
    return cloud._replace(jumps=np.array(jumps, dtype=np.float64).reshape(-1, 3))


def embed(cloud: Cloud, values: np.ndarray) -> np.ndarray:
    points = np.empty(values.shape, np.float32)
    embed_rows(cloud, np.require(values, np.float64, ["C", "W"]), points)
    return points


def filled(cloud: Cloud, points: np.ndarray, stays: np.ndarray) -> Cloud:
    """The cloud holding these points."""
    spare = -len(points) % BLOCK
    blocks = np.pad(points, ((0, spare), (0, 0))).reshape(-1, BLOCK, points.shape[1])
    padded = np.pad(stays.astype(np.int32), (0, spare), constant_values=PADDING)
    return cloud._replace(blocks=blocks.transpose(0, 2, 1).copy(), stays=padded.reshape(-1, BLOCK))


def _per_point(stays: np.ndarray | None, count: int) -> np.ndarray:
    return np.full(count, NO_STAY) if stays is None else stays.astype(np.int64)


def nearest(
    cloud: Cloud, points: np.ndarray, k: int, stays: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's k nearest rows outside its stay, and their distances; -1 where rows run out."""
    found = np.full((len(points), k), -1, np.int32)
    squares = np.full((len(points), k), FAR, np.float32)
    arguments = cloud, points, _per_point(stays, len(points)), found, squares
    run_split(nearest_rows, len(points), *arguments)
    return found, np.sqrt(squares, dtype=np.float64)


def density_at(
    cloud: Cloud,
    points: np.ndarray,
    stays: np.ndarray | None = None,
    *,
    enough: float = ENDLESS,
    n_blocks: int | None = None,
    skip_twin: bool = False,
) -> np.ndarray:
    """Log density at each point, without its stay's rows or, with `skip_twin`, its own row."""
    out = np.empty(len(points))
    limits = enough, len(cloud.blocks) if n_blocks is None else n_blocks, skip_twin
    run_split(
        log_densities, len(points), cloud, points, _per_point(stays, len(points)), *limits, out
    )
    return out


def calibrate(cloud: Cloud, points: np.ndarray, stays: np.ndarray | None) -> Density:
    """Set the bandwidth and the scale of density from sample rows, as a new patient would see them.

    The bandwidth is such that about ten rows of other stays carry the sum at a typical row.
    """
    found, distances = nearest(cloud, points, 11, stays)
    distances = np.where(found >= 0, distances, 0)
    tenth = np.where(distances[:, 0] == 0, distances.max(axis=1), distances[:, :-1].max(axis=1))
    varying = int((np.ptp(points, axis=0) > 0).sum())
    bandwidth = float(np.median(tenth)) / np.sqrt(np.clip(varying, 1, 12))
    cloud = cloud._replace(bandwidth=float(max(bandwidth, 1e-3)))
    typical = density_at(cloud, points, stays, skip_twin=True)
    return Density(cloud, np.quantile(typical, np.linspace(0, 1, 1001)))
