"""Diversity as the determinant of K, with K_ij = 1 / (1 + distance), and selection by it."""

import numpy as np
from numpy.typing import ArrayLike


def dpp_diversity(points: ArrayLike) -> float:
    """det K for points in rows, with K_ij = 1 / (1 + |x_i - x_j|) (Mothilal et al. 2020).

    It is 0 if two points coincide, and tends to 1 as all move apart.

    >>> round(dpp_diversity([[0, 0], [0, 1]]), 2)
    0.75
    """
    return kernel_determinant(np.linalg.norm(_offsets(_checked(points)), axis=-1))


def kernel_determinant(distances: np.ndarray) -> float:
    return float(np.linalg.det(1 / (1 + distances)))


def dpp_diversity_gradient(points: ArrayLike) -> np.ndarray:
    """The gradient of `dpp_diversity` with respect to each point.

    >>> dpp_diversity_gradient([[0, 0], [0, 1]]).round(2) + 0
    array([[ 0.  , -0.25],
           [ 0.  ,  0.25]])
    """
    return stacked_gradient(_checked(points))


def stacked_gradient(points: np.ndarray) -> np.ndarray:
    """The gradient for any stack of point sets, [..., points, columns]."""
    offsets = _offsets(points)
    distances = np.linalg.norm(offsets, axis=-1)
    kernel = 1 / (1 + distances)
    # The adjugate, by eigenvalues, so that it also exists where points coincide.
    values, vectors = np.linalg.eigh(kernel)
    others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(axis=-1)
    adjugate = (vectors * others[..., None, :]) @ vectors.swapaxes(-1, -2)
    pull = -2 * adjugate * kernel**2 / np.where(distances > 0, distances, np.inf)
    return (pull[..., None] * offsets).sum(axis=-2)


def _offsets(points: np.ndarray) -> np.ndarray:
    return points[..., :, None, :] - points[..., None, :, :]


def _checked(points: ArrayLike) -> np.ndarray:
    array = np.asarray(points, dtype=np.float64)
    if array.ndim != 2 or not np.isfinite(array).all():
        raise ValueError(f"points must be finite, one in each row; got the shape {array.shape}.")
    return array


def greedy_map(quality: np.ndarray, distances: np.ndarray, k: int) -> list[int]:
    """Up to k items, from item 0 on, that greedily maximise det(diag(q) K diag(q)).

    Uses the incremental Cholesky factor of Chen et al. (2018). Twins are never both chosen.
    """
    similarity = 1 / (1 + distances)
    novelty = np.ones(len(quality))
    factor = np.zeros((0, len(quality)))
    chosen = [0]
    while len(chosen) < k:
        last = chosen[-1]
        row = (similarity[last] - factor[:, last] @ factor) / np.sqrt(novelty[last])
        factor, novelty = np.vstack([factor, row]), novelty - row**2
        gains = np.where(novelty > 1e-9, novelty * quality**2, -1)
        if gains.max() < 0:
            break
        chosen.append(int(gains.argmax()))
    return chosen
