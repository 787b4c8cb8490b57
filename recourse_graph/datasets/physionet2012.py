"""The PhysioNet/CinC Challenge 2012 stays, cut into windows of a few hours."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

from recourse_graph.datasets.records import (
    DATA_VARIABLE,
    check_sets,
    data_folder,
    find_set,
    read_records,
)

PUBLISHER_URL = "https://physionet.org/files/challenge-2012/1.0.0/"
PUBLISHER_SHA256 = {
    "set-a.tar.gz": "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
    "set-b.tar.gz": "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
    "Outcomes-a.txt": "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
    "Outcomes-b.txt": "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
}

# Entries outside these ranges are charting errors, or the publisher's -1 for "unknown".
_PLAUSIBLE = {
    "GCS": (3, 15),
    "FiO2": (0.21, 1),
    "HR": (20, 250),
    "SysBP": (40, 280),
    "MAP": (20, 200),
    "Temp": (25, 45),
    "Urine": (0, 5000),
    "BUN": (1, 250),
    "Creatinine": (0.1, 25),
    "HCO3": (4, 60),
    "HCT": (8, 70),
    "K": (1.5, 10),
    "Na": (95, 185),
    "Glucose": (10, 2000),
    "Platelets": (1, 2500),
    "WBC": (0.1, 500),
    "MechVent": (1, 1),
    "Age": (1, 120),
    "Gender": (0, 1),
    "ICUType": (1, 4),
}
PHYSIONET2012_FEATURES = list(_PLAUSIBLE)

_DESCRIPTORS = ["Age", "Gender", "ICUType"]
_PRESSURES = {"SysABP": "SysBP", "NISysABP": "SysBP", "NIMAP": "MAP"}  # arterial line or cuff
_RECORD_HOURS = 48
_RECOVERY_DAYS = 10


def load_physionet2012(
    folder: str | os.PathLike[str] | None = None,
    *,
    sets: Iterable[str] = ("a", "b"),
    window_hours: int = 6,
) -> pd.DataFrame:
    """Return the first 48 hours of real ICU stays, with one row per stay and window.

    The files are read from `folder`, else from the folder in `RECOURSE_GRAPH_DATA`; either may
    also be the parent of `physionet2012/`. With neither, they are downloaded from PhysioNet once,
    and checked against the publisher's hashes.

    The columns are `stay`, `hour` (the window's end), `set`, the `PHYSIONET2012_FEATURES`, and the
    stay's outcomes: `died` in hospital, `length_of_stay` in days until leaving hospital, and
    `recovered`. The data hold no time of ICU discharge, so `recovered` is a proxy: 1 for leaving
    hospital alive within 10 days, NaN for a survivor whose length of stay is unknown.

    A feature holds its last plausible value so far, and NaN before the first. `Urine` is in mL/h.
    `MechVent` is 1 only in windows where ventilation was charted, which happens about every three
    hours, so it flickers in windows much shorter than the default.

    Cite Silva et al., Computing in Cardiology 39:245-248 (2012). Licence: ODC-By 1.0.

    >>> windows = load_physionet2012(sets=["a"])  # doctest: +SKIP
    >>> X, y = windows[PHYSIONET2012_FEATURES], windows["died"]  # doctest: +SKIP
    """
    names = check_sets(sets, ("a", "b"))
    if not isinstance(window_hours, Integral) or window_hours < 1 or _RECORD_HOURS % window_hours:
        raise ValueError(
            f"window_hours must be a whole number that divides {_RECORD_HOURS}, "
            f"got {window_hours!r}."
        )
    local = data_folder(folder, "physionet2012")
    files = [_download(name) if local is None else _locate(local, name) for name in names]

    parts = []
    for name, (records, outcomes) in zip(names, files, strict=True):
        windows = _to_windows(_read_entries(records), window_hours)
        windows.insert(2, "set", name)
        known = _read_outcomes(outcomes)
        if unknown := set(windows["stay"]) - set(known.index):
            raise ValueError(f"{outcomes} has no outcome for stay {min(unknown)}.")
        parts.append(windows.join(known, on="stay"))
    return pd.concat(parts, ignore_index=True)


def _locate(folder: Path, name: str) -> tuple[Path, Path]:
    records, outcomes = find_set(folder, f"set-{name}"), folder / f"Outcomes-{name}.txt"
    if records is None or not outcomes.is_file():
        missing = f"set-{name}.tar.gz" if records is None else outcomes.name
        raise FileNotFoundError(
            f"{folder} has no {missing}. Get it from {PUBLISHER_URL}, or give no folder and "
            f"unset {DATA_VARIABLE} to have it downloaded."
        )
    return records, outcomes


def _download(name: str) -> tuple[Path, Path]:
    from sklearn.datasets import fetch_file, get_data_home

    cache = Path(get_data_home()) / "physionet2012"
    cache.mkdir(exist_ok=True)

    def fetch(file: str) -> Path:
        try:
            return fetch_file(PUBLISHER_URL + file, cache, file, PUBLISHER_SHA256[file])
        except OSError as error:
            raise OSError(
                f"Could not download {PUBLISHER_URL}{file}: {error} If you have the files, "
                f"pass their folder or set {DATA_VARIABLE}."
            ) from error

    return fetch(f"set-{name}.tar.gz"), fetch(f"Outcomes-{name}.txt")


def _read_entries(records: Path) -> pd.DataFrame:
    """Return the plausible entries of the features, in order of stay and time."""
    raw = read_records(records, "[0-9]*.txt", dtype={"Time": "category", "Parameter": "category"})
    raw = raw.dropna()
    position = {name: index for index, name in enumerate(PHYSIONET2012_FEATURES)}
    position |= {name: position[feature] for name, feature in _PRESSURES.items()}
    entries = pd.DataFrame(
        {
            "stay": raw["stay"],
            "minute": raw["Time"].map(_to_minutes).astype(np.int64),
            "feature": raw["Parameter"].map(lambda name: position.get(name, -1)).astype(np.int64),
            "value": raw["Value"],
        }
    )
    entries = entries[entries["feature"] >= 0]
    low, high = np.array(list(_PLAUSIBLE.values()))[entries["feature"]].T
    entries = entries[entries["value"].between(low, high)]
    return entries.drop_duplicates().sort_values(["stay", "minute"], kind="stable")


def _to_minutes(time: str) -> int:
    hours, minutes = time.split(":")
    return 60 * int(hours) + int(minutes)


def _to_windows(entries: pd.DataFrame, window_hours: int) -> pd.DataFrame:
    # A window includes its end, so 48:00 falls in the last one; 00:00 joins the first.
    window = np.ceil(entries["minute"] / (60 * window_hours)).clip(lower=1).astype(np.int64)
    values = entries.assign(hour=window * window_hours).groupby(["stay", "hour", "feature"])[
        "value"
    ]
    last, total = (
        summary.unstack()
        .reindex(columns=range(len(PHYSIONET2012_FEATURES)))
        .set_axis(PHYSIONET2012_FEATURES, axis="columns")
        for summary in (values.last(), values.sum())
    )
    last["Urine"] = _hourly_rate(total["Urine"].dropna())

    measured_stays = last.drop(columns=_DESCRIPTORS).dropna(how="all").index.unique("stay")
    hours = range(window_hours, _RECORD_HOURS + 1, window_hours)
    last = last.reindex(pd.MultiIndex.from_product([measured_stays, hours], names=["stay", "hour"]))

    windows = last.groupby("stay").ffill().round({"SysBP": 0, "MAP": 0, "Urine": 0, "FiO2": 2})
    # Nothing marks the end of ventilation, so carrying it forward would make it last for ever.
    windows["MechVent"] = last["MechVent"].notna().astype(np.int64)
    windows["MAP"] = windows["MAP"].mask(windows["MAP"] >= windows["SysBP"])
    return windows.reset_index()


def _hourly_rate(volumes: pd.Series) -> pd.Series:
    """Spread each window's volume over the hours since the last window that had one."""
    hour = pd.Series(volumes.index.get_level_values("hour"), index=volumes.index)
    return volumes / (hour - hour.groupby("stay").shift(fill_value=0))


def _read_outcomes(path: Path) -> pd.DataFrame:
    outcomes = pd.read_csv(path, index_col="RecordID")
    died = outcomes["In-hospital_death"]
    days = outcomes["Length_of_stay"].astype(float).where(outcomes["Length_of_stay"] >= 0)
    recovered = ((died == 0) & (days <= _RECOVERY_DAYS)).astype(float)
    return pd.DataFrame(
        {
            "died": died,
            "length_of_stay": days,
            "recovered": recovered.mask((died == 0) & days.isna()),
        }
    )
