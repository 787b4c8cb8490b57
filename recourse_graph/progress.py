"""Progress on long jobs: shown on a terminal or in a notebook, silent otherwise."""

from __future__ import annotations

import sys

from tqdm import tqdm

DELAY = 1.0  # seconds before a bar appears


def progress_bar(total: int, title: str, unit: str) -> tqdm:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(total=total, desc=title, unit=unit, delay=DELAY, leave=False, disable=not watched)
