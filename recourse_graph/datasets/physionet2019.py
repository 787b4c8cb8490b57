"""The PhysioNet/CinC Challenge 2019 (sepsis) stays, hour by hour."""

import os
from collections.abc import Iterable
from numbers import Integral
from pathlib import Path

import pandas as pd

from recourse_graph.datasets.records import (
    DATA_VARIABLE,
    check_sets,
    data_folder,
    find_set,
    read_records,
)

PUBLISHER_URL = "https://physionet.org/files/challenge-2019/1.0.0/training/"

# Values outside these ranges are charting errors, or in another unit.
_PLAUSIBLE = {
    "HR": (20, 250),
    "O2Sat": (50, 100),
    "Temp": (25, 45),
    "SBP": (40, 280),
    "MAP": (20, 200),
    "DBP": (20, 200),
    "Resp": (2, 70),
    "EtCO2": (10, 90),
    "BaseExcess": (-35, 35),
    "HCO3": (4, 60),
    "FiO2": (0.21, 1),
    "pH": (6.5, 8),
    "PaCO2": (10, 150),
    "SaO2": (20, 100),
    "AST": (1, 20000),
    "BUN": (1, 250),
    "Alkalinephos": (5, 4000),
    "Calcium": (4, 20),  # mg/dL; ionised values in mmol/L are mixed in, and lie below this
    "Chloride": (60, 150),
    "Creatinine": (0.1, 25),
    "Bilirubin_direct": (0, 50),
    "Glucose": (10, 2000),
    "Lactate": (0.1, 35),
    "Magnesium": (0.2, 10),
    "Phosphate": (0.2, 20),
    "Potassium": (1.5, 10),
    "Bilirubin_total": (0, 80),
    "TroponinI": (0, 500),
    "Hct": (8, 70),
    "Hgb": (2, 25),
    "PTT": (10, 250),
    "WBC": (0.1, 500),
    "Fibrinogen": (20, 2000),
    "Platelets": (1, 2500),
}
PHYSIONET2019_FEATURES = [*_PLAUSIBLE, "Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]


def load_physionet2019(
    folder: str | os.PathLike[str] | None = None,
    *,
    sets: Iterable[str] = ("A", "B"),
    max_stays: int | None = None,
) -> pd.DataFrame:
    """Return real ICU stays from two hospitals, with one row per stay and hour.

    `training_setA` and `training_setB`, as folders or `.tar.gz` files, are read from `folder`,
    else from the folder in `RECOURSE_GRAPH_DATA`; either may also be the parent of
    `physionet2019/`. Nothing is downloaded. `max_stays` reads only the first stays of each set.

    The columns are `stay`, `hour` (the publisher's ICULOS), `set`, the `PHYSIONET2019_FEATURES`
    and `SepsisLabel`, which turns to 1 six hours before onset. A measurement holds its last
    plausible value so far, and NaN before the first. Septic records end soon after onset, so the
    time left in a record gives the label away: never use it as a feature.

    Cite Reyna et al., Critical Care Medicine 48(2):210-217 (2020).

    >>> hours = load_physionet2019("data", sets=["A"], max_stays=1000)  # doctest: +SKIP
    >>> X, y = hours[PHYSIONET2019_FEATURES], hours["SepsisLabel"]  # doctest: +SKIP
    """
    names = check_sets(sets, ("A", "B"))
    if max_stays is not None and (not isinstance(max_stays, Integral) or max_stays < 1):
        raise ValueError(f"max_stays must be None or a whole number from 1, got {max_stays!r}.")
    local = data_folder(folder, "physionet2019")
    sources = {name: _locate(local, name) for name in names}
    parts = [_read_set(source, name, max_stays) for name, source in sources.items()]
    return pd.concat(parts, ignore_index=True)


def _locate(folder: Path | None, name: str) -> Path:
    source = None if folder is None else find_set(folder, f"training_set{name}")
    if source is None:
        place = "" if folder is None else f" in {folder}"
        raise FileNotFoundError(
            f"Found no training_set{name} folder or tarball{place}. Download the folder "
            f"{PUBLISHER_URL}training_set{name}/, then pass the folder that holds it or set "
            f"{DATA_VARIABLE}. It is not downloaded for you, as there is no hash to check it by."
        )
    return source


def _read_set(source: Path, name: str, max_stays: int | None) -> pd.DataFrame:
    dtypes = dict.fromkeys([*_PLAUSIBLE, "Age", "Unit1", "Unit2", "HospAdmTime"], float)
    rows = read_records(source, "p[0-9]*.psv", max_stays=max_stays, sep="|", dtype=dtypes)
    rows = rows.rename(columns={"ICULOS": "hour"}).sort_values(["stay", "hour"])
    for column, (low, high) in _PLAUSIBLE.items():
        rows[column] = rows[column].where(rows[column].between(low, high))
    measurements = list(_PLAUSIBLE)
    rows[measurements] = rows.groupby("stay")[measurements].ffill()
    return rows.assign(set=name)[["stay", "hour", "set", *PHYSIONET2019_FEATURES, "SepsisLabel"]]
