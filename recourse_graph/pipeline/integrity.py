"""Checking that loaded arrays fit together, since the kernels check no bounds."""

from __future__ import annotations

from operator import attrgetter

import numpy as np

from recourse_graph.graph.cloud import BLOCK
from recourse_graph.pipeline.fitting import Fitted


def check_arrays(fitted: Fitted) -> None:
    """Raise ValueError, naming the array, for a wrong type or shape or an index out of range."""
    _check_shapes(fitted)
    _check_indices(fitted)
    _check_values(fitted)


def _require(holds: object, name: str, fault: str) -> None:
    if not holds:
        raise ValueError(f"{name} {fault}")


def _check_shapes(fitted: Fitted) -> None:
    network, columns = fitted.network, len(fitted.schema.columns)
    edges, history, cloud = network.edges, network.history, network.density.cloud
    nodes, links, rows = len(network.rows), len(edges.heads), len(history.stays)
    blocks, sampled = -(-nodes // BLOCK), len(network.sample_stays)
    _require(nodes and columns, "the table", "is empty")
    _require(len(fitted.knots) == columns, "knots", "has the wrong length")
    layout = {
        "rows": ("i", nodes),
        "values": ("f", nodes, columns),
        "scores": ("f", nodes),
        "dense": ("b", nodes),
        "sample": ("f", columns, sampled),
        "sample_stays": ("i", sampled),
        "density.quantiles": ("f", max(len(network.density.quantiles), 1)),
        "density.cloud.blocks": ("f", blocks, columns, BLOCK),
        "density.cloud.stays": ("i", blocks, BLOCK),
        "density.cloud.cap": ("f", columns),
        "density.cloud.centre": ("f", columns),
        "density.cloud.spread": ("f", columns),
        "density.cloud.jumps": ("f", len(cloud.jumps), 3),
        "edges.indptr": ("i", nodes + 1),
        "edges.heads": ("i", links),
        "edges.lengths": ("f", links),
        "edges.log_density": ("f", links),
        "edges.alignment": ("f", links if len(edges.alignment) else 0),
        "history.values": ("f", columns, rows),
        "history.stays": ("i", rows),
        "history.times": ("f", rows if len(history.times) else 0),
        "history.runs": ("i", max(len(history.runs), 1)),
        "history.moves": ("i", len(history.moves)),
        "history.move_offsets": ("i", columns + 1),
    }
    for name, expected in layout.items():
        array = attrgetter(name)(network)
        _require((array.dtype.kind, *array.shape) == expected, name, "has the wrong type or shape")


def _check_indices(fitted: Fitted) -> None:
    edges, history = fitted.network.edges, fitted.network.history
    jumps = fitted.network.density.cloud.jumps
    for name, indices, count in (
        ("edges.heads", edges.heads, len(fitted.network.rows)),
        ("history.moves", history.moves, len(history.stays) - 1),  # the next row is read too
        ("history.stays", history.stays, len(fitted.stay_ids or ())),
        ("density.cloud.jumps", jumps[:, 0], len(fitted.schema.columns)),
    ):
        _require(np.all((indices >= 0) & (indices < count)), name, "is out of range")
    for name, offsets, total in (
        ("edges.indptr", edges.indptr, len(edges.heads)),
        ("history.runs", history.runs, len(history.stays)),
        ("history.move_offsets", history.move_offsets, len(history.moves)),
    ):
        rising = offsets[0] == 0 and offsets[-1] == total and np.all(offsets[1:] >= offsets[:-1])
        _require(rising, name, "is out of range")


def _check_values(fitted: Fitted) -> None:
    network, edges, cloud = fitted.network, fitted.network.edges, fitted.network.density.cloud
    for name in (
        "scores", "sample", "density.quantiles", "density.cloud.blocks", "density.cloud.centre",
        "edges.lengths", "edges.log_density", "edges.alignment", "history.times",
    ):  # fmt: skip
        _require(np.isfinite(attrgetter(name)(network)).all(), name, "is not finite")
    _require(np.all(edges.lengths >= 0), "edges.lengths", "is negative")
    scales = np.concatenate([[cloud.bandwidth], cloud.cap, cloud.spread, fitted.schema.spread])
    _require(np.all(np.isfinite(scales) & (scales > 0)), "a scale", "is not a positive number")
    for column, knots, cells in zip(
        fitted.schema.columns, fitted.knots, network.values.T, strict=True
    ):
        rising = knots.ndim == 1 and np.isfinite(knots).all() and np.all(np.diff(knots) > 0)
        _require(rising, f"knots of {column.name!r}", "are not in order")
        if column.levels is not None:
            codes = np.append(cells[~np.isnan(cells)], knots)
            known = np.isin(codes, range(len(column.levels))).all()
            _require(known, f"a level of {column.name!r}", "is out of range")
