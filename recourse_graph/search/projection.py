"""Reading another patient's row as a pattern: the nearest state that this person could take."""

from __future__ import annotations

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.rules.checks import RuleTable, mend
from recourse_graph.table.lattice import Lattice, slots_below


@kernel
def project_rows(
    begin: int, end: int, rules: RuleTable, lattice: Lattice, unit: np.ndarray, starts: np.ndarray,
    boxes: np.ndarray, owners: np.ndarray, rows: np.ndarray,
) -> None:  # fmt: skip
    """In place: keep what the owner cannot change, clamp and round the rest, obey joint rules."""
    levels, offsets = lattice.levels, lattice.offsets
    for i in range(begin, end):
        row, start, box = rows[i], starts[owners[i]], boxes[owners[i]]
        for j in range(len(row)):
            if not abs(row[j] - start[j]) > 0 or box[0, j] > box[1, j]:
                row[j] = start[j]
                continue
            value = min(max(row[j], box[0, j]), box[1, j])
            if lattice.listed[j]:
                slot = min(
                    slots_below(levels, offsets[j], offsets[j + 1], value), offsets[j + 1] - 1
                )
                slot -= slot > offsets[j] and value - levels[slot - 1] < levels[slot] - value
                value = levels[slot]
            elif value != start[j]:
                value = np.rint(value * lattice.scale[j]) / lattice.scale[j]
            toward = (value - start[j]) * (row[j] - start[j]) > 0
            legal = box[0, j] <= value <= box[1, j] and (value == row[j] or not lattice.nominal[j])
            row[j] = value if legal and toward else start[j]
        if len(rules.joint) and not mend(rules, lattice, unit, box, start, row, len(row)):
            for j in range(len(row)):
                row[j] = start[j]
