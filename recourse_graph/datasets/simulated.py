"""A simulated ICU cohort whose patients recover in a known order."""

from numbers import Integral

import numpy as np
import pandas as pd

ICU_FEATURES = [
    "Age",
    "Gender",
    "GCS",
    "MechVent",
    "FiO2",
    "HR",
    "SysBP",
    "MAP",
    "Temp",
    "Lactate",
    "Creatinine",
    "Urine",
]

_HOURS_BETWEEN_ROWS = 4
_SHARE_VENTILATED = 0.7
_NEVER = 1e4  # the hour of a milestone that a stay does not reach


def make_icu(n_stays: int = 400, random_state: int | None = 0) -> pd.DataFrame:
    """Return a simulated ICU cohort, with one row per stay every four hours.

    The columns are `stay`, `hour`, the `ICU_FEATURES` and `ready` (1 if ready to leave the ICU).
    Pressure recovers first, then lactate clears, then FiO2 is weaned and consciousness returns,
    and only then does ventilation end. Some stays are never ventilated and some stall on the way.
    No real patient is behind any row.

    >>> cohort = make_icu(n_stays=50)
    >>> cohort["stay"].nunique()
    50
    >>> X, y = cohort[ICU_FEATURES], cohort["ready"]
    """
    if not isinstance(n_stays, Integral) or n_stays < 1:
        raise ValueError(f"n_stays must be a whole number of at least 1, got {n_stays!r}.")
    rng = np.random.default_rng(random_state)

    age = rng.normal(64, 15, n_stays).clip(18, 90).round().astype(np.int64)
    severity = rng.beta(3, 2.5, n_stays)
    milestones = _draw_milestones(rng, age, severity)

    last_hour = np.minimum(milestones["extubation"], 46) + rng.uniform(8, 24, n_stays)
    n_rows = (last_hour // _HOURS_BETWEEN_ROWS).astype(np.int64) + 1
    stay = np.repeat(np.arange(n_stays), n_rows)
    hour = (np.arange(len(stay)) - (n_rows.cumsum() - n_rows)[stay]) * _HOURS_BETWEEN_ROWS

    def illness(milestone: str, hours: float) -> np.ndarray:
        """Fall from the stay's own severity to zero, over a few `hours` around the milestone."""
        peak = (severity + rng.normal(0, 0.18, n_stays)).clip(0.05, 1.0)
        return peak[stay] * (1 - np.tanh((hour - milestones[milestone][stay]) / hours)) / 2

    def scatter(between_stays: float, within_stay: float) -> np.ndarray:
        return rng.normal(0, between_stays, n_stays)[stay] + rng.normal(0, within_stay, len(stay))

    ever_ventilated = (rng.random(n_stays) < _SHARE_VENTILATED + 0.6 * (severity - 0.55))[stay]
    ventilated = ever_ventilated & (hour < milestones["extubation"][stay])
    shock = illness("pressure", 6)
    kidney_injury = illness("kidneys", 12)
    coma = illness("waking", 5) * np.where(ever_ventilated, 14, 3.5)
    hypoxia = illness("oxygen", 6) * np.where(ever_ventilated, 0.65, 0.25)
    mean_pressure = 83 - 36 * shock + scatter(4.5, 2.5)

    cohort = pd.DataFrame(
        {
            "stay": stay + 1,
            "hour": hour,
            "Age": age[stay],
            "Gender": rng.choice(["female", "male"], n_stays, p=[0.44, 0.56])[stay],
            "GCS": _whole(15 - coma - 0.9 * ventilated + scatter(0.3, 0.4), 3, 15),
            "MechVent": ventilated.astype(np.int64),
            "FiO2": (0.28 + 0.07 * ventilated + hypoxia + scatter(0.03, 0.015))
            .clip(0.21, 1.0)
            .round(2),
            "HR": _whole(80 + 30 * shock + 22 * illness("lactate", 10) + scatter(7, 4), 45, 170),
            "SysBP": _whole(1.4 * mean_pressure + 6 + scatter(4, 3).clip(-12, 12), 55, 200),
            "MAP": _whole(mean_pressure, 35, 130),
            "Temp": (36.9 + 2.0 * illness("fever", 12) + scatter(0.25, 0.15)).round(1),
            "Lactate": (1.2 * np.exp(2.0 * illness("lactate", 6) + scatter(0.18, 0.08))).round(1),
            "Creatinine": (0.9 * np.exp(1.2 * kidney_injury + scatter(0.22, 0.04))).round(1),
            "Urine": _whole(85 * np.exp(-1.3 * shock - kidney_injury + scatter(0.2, 0.15)), 0, 400),
        }
    )
    cohort["ready"] = _judge_readiness(cohort, rng)
    return cohort


def _draw_milestones(
    rng: np.random.Generator, age: np.ndarray, severity: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the hour at which each stay is halfway through each part of its recovery."""
    n_stays = len(age)
    slowness = np.exp(0.7 * (severity - 0.55) + 0.006 * (age - 64) + rng.normal(0, 0.15, n_stays))

    def wait(hours: float, stall_risk: float = 0.0) -> np.ndarray:
        stalls = rng.random(n_stays) < stall_risk * slowness**2
        return np.where(stalls, _NEVER, hours * slowness * rng.gamma(6, 1 / 6, n_stays))

    pressure = wait(7, stall_risk=0.04)
    lactate = pressure + wait(7, stall_risk=0.03)
    oxygen = lactate + wait(7, stall_risk=0.04)
    waking = lactate + wait(8, stall_risk=0.04)
    return {
        "pressure": pressure,
        "lactate": lactate,
        "oxygen": oxygen,
        "waking": waking,
        "extubation": np.maximum(oxygen, waking) + 4 + wait(4),
        "kidneys": pressure + wait(14, stall_risk=0.05),
        "fever": wait(16),
    }


def _judge_readiness(cohort: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
    """Label rows by their worst discharge criterion, with noise for close calls."""
    margins = [
        (0.5 - cohort["MechVent"]) * 8,
        (cohort["GCS"] - 12.5) / 0.7,
        (0.45 - cohort["FiO2"]) / 0.04,
        (cohort["MAP"] - 66) / 3,
        (108 - cohort["HR"]) / 6,
        (2.2 - cohort["Lactate"]) / 0.25,
        (38.5 - cohort["Temp"]) / 0.3,
        (2.6 - cohort["Creatinine"]) / 0.4,
        (cohort["Urine"] - 30) / 8,
    ]
    return (np.min(margins, axis=0) + rng.logistic(0, 0.6, len(cohort)) > 0).astype(np.int64)


def _whole(values: np.ndarray, low: int, high: int) -> np.ndarray:
    return values.round().clip(low, high).astype(np.int64)
