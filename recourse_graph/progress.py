"""Progress on long jobs: shown on a terminal or in a notebook, silent otherwise."""

import shutil
import sys

from tqdm import tqdm

DELAY = 1.0  # seconds before a bar appears


def progress_bar(total: int, title: str, unit: str) -> tqdm:
    # A terminal may report a size of zero, which to tqdm is no room for a bar.
    columns, lines = shutil.get_terminal_size()
    return tqdm(
        total=total, desc=title, unit=unit, delay=DELAY, leave=False, disable=not _is_watched(),
        ncols=min(columns - 1, 100), nrows=lines,
    )  # fmt: skip


def _is_watched() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
