"""Scans of the embedded training rows: a point's nearest rows, and its kernel density.

The kernels compute in float32 with fast maths, so every input is finite.
"""

from typing import NamedTuple

import numpy as np

from recourse_graph.graph.embedding import ABSENT, Embedding, embed
from recourse_graph.jit import finite_kernel, run_split

BLOCK = 128  # rows scanned at a time
TILE = 16  # points that share a block while it is in cache
FAR = np.float32(1e30)
ENDLESS = 1e20
NO_STAY, PADDING = -1, -2
ONE = np.float32(1)
DONORS = 1024  # rows from which missing numbers are filled
ROWS_IN_KERNEL = 10  # of other stays, which carry the density at a typical row


class Points(NamedTuple):
    """Embedded rows in random order, laid out for scanning."""

    blocks: np.ndarray  # [blocks, columns, BLOCK]
    stays: np.ndarray  # [blocks, BLOCK]
    most: np.ndarray  # that a column adds to a squared distance: 1 for a category
    bandwidth: float


def lay_out(
    embedding: Embedding, points: np.ndarray, stays: np.ndarray, bandwidth: float = 1.0
) -> Points:
    """A number that is still missing sits at the median."""
    points, spare = np.where(points == ABSENT, 0, points), -len(points) % BLOCK
    blocks = np.pad(points, ((0, spare), (0, 0))).reshape(-1, BLOCK, points.shape[1])
    padded = np.pad(stays.astype(np.int32), (0, spare), constant_values=PADDING)
    most = np.where(embedding.is_category[embedding.columns], ONE, FAR)
    return Points(blocks.transpose(0, 2, 1).copy(), padded.reshape(-1, BLOCK), most, bandwidth)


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
def _scan_block(points: Points, block: int, point: np.ndarray, stay: int, out: np.ndarray) -> float:
    """Write squared distances to a block's rows, other than the stay's own; return the least.

    Numbers that the point lacks are left out.
    """
    rows, stays = points.blocks[block], points.stays[block]
    own = np.int32(stay if stay >= 0 else PADDING)
    for r in range(BLOCK):
        out[r] = FAR if (stays[r] == own) | (stays[r] == np.int32(PADDING)) else np.float32(0)
    for j in range(len(point)):
        value, most = point[j], points.most[j] if point[j] < ABSENT else np.float32(0)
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
    points: Points, point: np.ndarray, stay: int, enough: float, twin_square: float
) -> float:
    """The log of the sum of Gaussian kernels at a point, without the stay's own rows.

    A row at a squared distance below `twin_square` is the point itself, and is left out too. The
    scan stops once the result reaches `enough`, which in dense data takes a block or two.
    """
    squares = np.empty(BLOCK + 1, np.float32)
    rate = np.float32(0.5 / points.bandwidth**2)
    closest, total, wanted = np.float32(1e20), 0.0, ENDLESS  # kernels are relative to the closest
    for block in range(len(points.blocks)):
        least = _scan_block(points, block, point, stay, squares)
        if least < twin_square:
            least = FAR
            for r in range(BLOCK):
                squares[r] = FAR if squares[r] < twin_square else squares[r]
                least = min(least, squares[r])
        if (least - closest) * rate > 16:
            continue
        if least < closest:
            total *= np.exp(max((least - closest) * rate, -700.0))
            closest, wanted = least, np.exp(max(min(enough + least * rate, 50.0), -50.0))
        part = np.float32(0)
        for r in range(BLOCK):
            part += bell((squares[r] - closest) * rate)
        total += float(part)
        if total > wanted * (1 + 1e-5):
            break
    return np.log(total) - closest * rate if total else -ENDLESS


@finite_kernel
def _log_densities(
    begin: int, end: int, points: Points, rows: np.ndarray, stays: np.ndarray, enough: float,
    out: np.ndarray,
) -> None:  # fmt: skip
    for i in range(begin, end):
        out[i] = log_density(points, rows[i], stays[i], enough, 1e-30)


def density_at_rows(
    points: Points, rows: np.ndarray, stays: np.ndarray, enough: float = ENDLESS
) -> np.ndarray:
    """The log density at embedded rows as a new patient would see it: each row itself left out."""
    out = np.empty(len(rows))
    run_split(_log_densities, len(rows), points, rows, stays, enough, out)
    return out


@finite_kernel
def _nearest(
    begin: int, end: int, points: Points, rows: np.ndarray, stays: np.ndarray, found: np.ndarray,
    squares: np.ndarray,
) -> None:  # fmt: skip
    scanned = np.empty(BLOCK + 1, np.float32)
    last = found.shape[1] - 1
    for tile in range(begin, end, TILE):
        for block in range(len(points.blocks)):
            for i in range(tile, min(tile + TILE, end)):
                if _scan_block(points, block, rows[i], stays[i], scanned) >= squares[i, last]:
                    continue
                for r in range(BLOCK):
                    if scanned[r] < squares[i, last]:
                        place = last
                        while place > 0 and squares[i, place - 1] > scanned[r]:
                            squares[i, place] = squares[i, place - 1]
                            found[i, place] = found[i, place - 1]
                            place -= 1
                        squares[i, place], found[i, place] = scanned[r], block * BLOCK + r


def nearest(
    points: Points, rows: np.ndarray, k: int, stays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's k nearest points outside its stay, and their distances; -1 where they run out."""
    found = np.full((len(rows), k), -1, np.int32)
    squares = np.full((len(rows), k), FAR, np.float32)
    run_split(_nearest, len(rows), points, rows, stays.astype(np.int64), found, squares)
    return found, np.sqrt(squares, dtype=np.float64)


def embed_filled(embedding: Embedding, rows: np.ndarray) -> np.ndarray:
    """Shuffled rows as points, each missing number taken from the nearest rows that have it.

    The median would put a row of curved data in empty space, and lend that space its density.
    """
    points = embed(embedding, rows)
    donors, gappy = points[:DONORS].copy(), np.flatnonzero((points == ABSENT).any(axis=1))
    among = lay_out(embedding, donors, np.full(len(donors), NO_STAY))
    for donor in nearest(among, points[gappy], ROWS_IN_KERNEL, np.full(len(gappy), NO_STAY))[0].T:
        points[gappy] = np.where(points[gappy] == ABSENT, donors[donor], points[gappy])
    return np.where(points == ABSENT, 0, points)


def choose_bandwidth(points: Points, sample: np.ndarray, stays: np.ndarray) -> float:
    found, distances = nearest(points, sample, ROWS_IN_KERNEL + 1, stays)
    distances = np.where(found >= 0, distances, 0)
    meets_itself = distances[:, 0] == 0
    reach = np.where(meets_itself, distances.max(axis=1), distances[:, :-1].max(axis=1))
    varying = int((np.ptp(sample, axis=0) > 0).sum())
    return float(max(np.median(reach) / np.sqrt(np.clip(varying, 1, 12)), 1e-3))
