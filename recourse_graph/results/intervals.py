"""95% confidence intervals that treat patients as independent."""

from __future__ import annotations

from statistics import NormalDist
from typing import Any

import numpy as np

QUANTILE = 0.975
Z = NormalDist().inv_cdf(QUANTILE)


def shares(hits: Any, totals: Any) -> dict[str, np.ndarray]:
    """Each `share` with the `low` and `high` ends of Wilson's interval; NaN for a total of 0."""
    hits, totals = np.asarray(hits, dtype=float), np.where(np.equal(totals, 0), np.nan, totals)
    share = hits / totals
    centre = (hits + Z**2 / 2) / (totals + Z**2)
    half = Z * np.sqrt(hits * (1 - share) + Z**2 / 4) / (totals + Z**2)
    return {
        "share": share,
        "low": np.where(share == 0, 0.0, centre - half),
        "high": np.where(share == 1, 1.0, centre + half),
    }


def means(values: np.ndarray, members: np.ndarray, n_groups: int) -> tuple[np.ndarray, ...]:
    """Each group's mean of values that are never negative, and the ends of Student's interval."""
    from scipy.special import stdtrit

    sizes = np.bincount(members, minlength=n_groups)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.bincount(members, values, n_groups) / sizes
        variance = np.bincount(members, (values - mean[members]) ** 2, n_groups) / (sizes - 1)
        half = stdtrit(sizes - 1, QUANTILE) * np.sqrt(variance / sizes)
    return mean, np.maximum(mean - half, 0), mean + half
