"""Checking where results will go, and writing the action list."""

import os
from collections.abc import Mapping
from pathlib import Path

from recourse_graph.results.cohort import Cohort

SUFFIXES = {"--out": (".csv", ".json"), "--report": (".html", ".htm")}


def check_output(flag: str, path: Path, inputs: Mapping[str, Path | None]) -> None:
    """Refuse, before the work starts, a path that cannot or must not be written."""
    for other, source in inputs.items():
        if source and source.exists() and path.exists() and path.samefile(source):
            raise ValueError(
                f"{flag} {path} would overwrite the {other} file; choose another name."
            )
    if path.is_dir():
        raise ValueError(f"{flag} {path} is a folder; give a file name.")
    if path.suffix.lower() not in SUFFIXES[flag]:
        raise ValueError(f"{flag} {path}: the name must end in {' or '.join(SUFFIXES[flag])}.")
    folder = path.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"{flag} {path}: there is no folder {folder}.")
    if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise ValueError(f"{flag} {path}: you have no permission to write there.")


def write_actions(cohort: Cohort, path: Path) -> None:
    (cohort.to_json if path.suffix.lower() == ".json" else cohort.to_csv)(path)
