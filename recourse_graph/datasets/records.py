"""Finding and reading PhysioNet challenge sets, which hold one small text file per stay."""

import io
import os
import tarfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

DATA_VARIABLE = "RECOURSE_GRAPH_DATA"


def data_folder(folder: str | os.PathLike[str] | None, dataset: str) -> Path | None:
    """Return the folder that the user named for a dataset, or None if they named none."""
    named = folder or os.environ.get(DATA_VARIABLE)
    if not named:
        return None
    root = Path(named).expanduser()
    return root / dataset if (root / dataset).is_dir() else root


def check_sets(sets: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the requested sets once each, spelt as the publisher does."""
    spelling = {name.lower(): name for name in known}
    requested = [str(name).lower() for name in sets]
    if not requested or not set(requested) <= set(spelling):
        raise ValueError(f"sets must name one or more of {list(known)}, got {sets!r}.")
    return [spelling[name] for name in dict.fromkeys(requested)]


def find_set(folder: Path, name: str) -> Path | None:
    """Return a set's tarball or unpacked folder, if either is there."""
    return next(filter(Path.exists, [folder / f"{name}.tar.gz", folder / name]), None)


def read_records(
    source: Path, pattern: str, *, max_stays: int | None = None, **csv_options: Any
) -> pd.DataFrame:
    """Stack the files that match `pattern`, with the number in each file's name as `stay`."""
    stays, bodies, headers = [], [], set()
    for stem, content in islice(_record_files(source, pattern), max_stays):
        header, _, body = content.strip().partition(b"\n")
        if body:
            stays.append(int(stem.removeprefix("p")))
            bodies.append(body)
            headers.add(header.strip())
    if not stays:
        raise ValueError(f"{source} holds no records named like {pattern}.")
    if len(headers) > 1:
        raise ValueError(f"The records in {source} do not all have the same header.")

    # One parse of the joined text: a parse per file would take many times longer.
    text = io.BytesIO(b"\n".join([*headers, *bodies]))
    rows = pd.read_csv(text, skip_blank_lines=False, **csv_options)
    rows["stay"] = np.repeat(stays, [body.count(b"\n") + 1 for body in bodies])
    return rows


def _record_files(source: Path, pattern: str) -> Iterator[tuple[str, bytes]]:
    if source.is_dir():
        for path in sorted(source.glob(pattern)):
            yield path.stem, path.read_bytes()
        return
    try:
        with tarfile.open(source, "r:gz") as archive:
            for member in archive:
                name = PurePosixPath(member.name)
                if name.match(pattern) and (file := archive.extractfile(member)):
                    yield name.stem, file.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise ValueError(f"{source} is damaged ({error}); get a new copy.") from error
