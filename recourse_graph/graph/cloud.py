"""Kernels over the cloud of embedded training rows: distances, nearest rows, kernel density.

They compute in float32 with fast maths, so every input is finite.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.jit import finite_kernel

BLOCK = 128  # rows scanned at a time
TILE = 16  # queries that share a block while it is in cache
FAR = np.float32(1e30)
NO_STAY, PADDING = -1, -2
ONE = np.float32(1)
ABSENT = np.float32(1e6)  # a missing value that must be far from everything


class Cloud(NamedTuple):
    blocks: np.ndarray  # [blocks, columns, BLOCK], rows in random order
    stays: np.ndarray  # [blocks, BLOCK]
    cap: np.ndarray  # the most that a column adds to a squared distance: 1 for a category
    centre: np.ndarray
    spread: np.ndarray
    jumps: np.ndarray  # [column, low, high]: empty stretches that values leap, as from 0 to 1
    bandwidth: float


@finite_kernel
def bell(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0 to about five digits, in a form that vectorises."""
    t = min(x, np.float32(80)) * np.float32(-1 / 128)
    y = np.float32(1 / 120) + t * np.float32(1 / 720)
    y = np.float32(1 / 2) + t * (np.float32(1 / 6) + t * (np.float32(1 / 24) + t * y))
    y = ONE + t * (ONE + t * y)
    for _ in range(7):
        y *= y
    return y


@finite_kernel
def scan_block(cloud: Cloud, block: int, point: np.ndarray, stay: int, out: np.ndarray) -> float:
    """Write squared distances to a block's rows, other than the stay's own; return the least."""
    rows, stays, cap = cloud.blocks[block], cloud.stays[block], cloud.cap
    own = np.int32(stay if stay >= 0 else PADDING)
    for r in range(BLOCK):
        out[r] = FAR if (stays[r] == own) | (stays[r] == np.int32(PADDING)) else np.float32(0)
    for j in range(len(point)):
        value, most = point[j], cap[j]
        for r in range(BLOCK):
            gap = rows[j, r] - value
            out[r] += min(gap * gap, most)
    # Floats that are not negative sort as their bits do, and integer minima vectorise.
    bits = out.view(np.int32)
    least = bits[0]
    for r in range(BLOCK):
        least = min(least, bits[r])
    bits[BLOCK] = least
    return out[BLOCK]


@finite_kernel
def log_density(
    cloud: Cloud, point: np.ndarray, stay: int, enough: float, n_blocks: int, skip_twin: bool
) -> float:
    """The log of the sum of Gaussian kernels at a point, over the first `n_blocks` blocks.

    Stops once the sum reaches `enough`, which in dense data takes a block or two.
    """
    squares = np.empty(BLOCK + 1, np.float32)
    rate = np.float32(0.5 / cloud.bandwidth**2)
    nearest, total, result = np.float32(1e20), 0.0, -1e20
    for block in range(n_blocks):
        least = scan_block(cloud, block, point, stay, squares)
        if skip_twin and least == 0:
            least = FAR
            for r in range(BLOCK):
                squares[r] = squares[r] if squares[r] > 0 else FAR
                least = min(least, squares[r])
        if (least - nearest) * rate > 16:
            continue
        if least < nearest:
            total *= np.exp(max((least - nearest) * rate, -700.0))
            nearest = least
        part = np.float32(0)
        for r in range(BLOCK):
            part += bell((squares[r] - nearest) * rate)
        total += float(part)
        result = np.log(total) - nearest * rate
        if result >= enough:
            break
    return result


@finite_kernel
def log_densities(
    begin: int, end: int, cloud: Cloud, points: np.ndarray, stays: np.ndarray, enough: float,
    n_blocks: int, skip_twin: bool, out: np.ndarray,
) -> None:  # fmt: skip
    for i in range(begin, end):
        out[i] = log_density(cloud, points[i], stays[i], enough, n_blocks, skip_twin)


@finite_kernel
def nearest_rows(
    begin: int, end: int, cloud: Cloud, points: np.ndarray, stays: np.ndarray, found: np.ndarray,
    squares: np.ndarray,
) -> None:  # fmt: skip
    """Insert into `found` and `squares` (filled with FAR) each point's nearest rows, in order."""
    scanned = np.empty(BLOCK + 1, np.float32)
    last = found.shape[1] - 1
    for tile in range(begin, end, TILE):
        for block in range(len(cloud.blocks)):
            for i in range(tile, min(tile + TILE, end)):
                if scan_block(cloud, block, points[i], stays[i], scanned) >= squares[i, last]:
                    continue
                for r in range(BLOCK):
                    if scanned[r] < squares[i, last]:
                        place = last
                        while place > 0 and squares[i, place - 1] > scanned[r]:
                            squares[i, place] = squares[i, place - 1]
                            found[i, place] = found[i, place - 1]
                            place -= 1
                        squares[i, place], found[i, place] = scanned[r], block * BLOCK + r
