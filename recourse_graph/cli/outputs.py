"""Checking where results will go, and writing them."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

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


@contextmanager
def saving(
    cohort: Cohort, actions: Path | None, report: Path | None = None, **report_options: Any
) -> Iterator[None]:
    """Write the files before the block prints the results, and say how that went after it.

    So a closed pipe costs no file, and a file that fails costs neither the other nor the printout.
    """
    writers: list[tuple[str, Path, Callable[[Path], object]]] = []
    if actions:
        is_json = actions.suffix.lower() == ".json"
        writers.append(("actions", actions, cohort.to_json if is_json else cohort.to_csv))
    if report:
        writers.append(("report", report, partial(cohort.to_html, **report_options)))
    written, failures = [], []
    for kind, path, write in writers:
        try:
            write(path)
            written.append(f"Wrote the {kind} to {path}.")
        except OSError as error:
            failures.append(str(error))
    try:
        yield
        for line in written:
            print(line, flush=True)
    finally:
        if failures:
            raise OSError(" ".join(failures))
