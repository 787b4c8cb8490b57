"""Simulated stays of measured values, from which the tests compute further columns."""

import numpy as np
import pandas as pd

N_STAYS, N_ROWS = 200, 12
STAYS = {
    "groups": pd.Series(np.repeat(np.arange(N_STAYS), N_ROWS)),
    "times": pd.Series(np.tile(6 * np.arange(N_ROWS), N_STAYS)),
}


def measured(seed=0):
    rng = np.random.default_rng(seed)

    def course():
        """Standard normal values that drift within each stay."""
        drift = rng.normal(0, 0.3, (N_STAYS, N_ROWS)).cumsum(axis=1)
        cells = (rng.normal(size=(N_STAYS, 1)) + drift + rng.normal(0, 0.3, drift.shape)).ravel()
        return (cells / cells.std()).clip(-3, 3)

    def fixed(values):
        return np.repeat(values, N_ROWS)

    pressure, kidney = course(), course()
    table = pd.DataFrame(
        {
            "HR": (90 + 16 * course()).round(),
            "SysBP": (115 + 20 * pressure).round(),
            "DiaBP": (60 + 6 * pressure + 8 * course()).round(),
            "Temp": (37 + 0.8 * course()).round(1),
            "GCS": (11 + 3.5 * course()).clip(3, 15).round(),
            "BUN": np.exp(3 + 0.3 * kidney + 0.4 * course()).round(),
            "Creatinine": np.exp(0.3 + 0.55 * kidney).round(1),
            "Platelets": np.exp(5.1 + 0.5 * course()).round(),
            "Na": (139 + 4 * course()).round(),
            "Cl": (104 + 5 * course()).round(),
            "HCO3": (24 + 4 * course()).round(),
            "Weight": (fixed(rng.normal(80, 14, N_STAYS)) + 2 * course()).round(1),
            "Height": fixed(rng.normal(170, 9, N_STAYS)).round(),
            "Unit": fixed(rng.choice(["cardiac", "medical", "neuro", "surgical"], N_STAYS)),
        }
    )
    for name, share in ("BUN", 0.1), ("Creatinine", 0.05), ("Platelets", 0.2):
        table.loc[rng.random(len(table)) < share, name] = np.nan
    return table


def by_stay(cells, stays=STAYS["groups"]):
    return cells.groupby(stays)


def grade(cells, cuts):
    return pd.Series(np.digitize(cells, cuts), cells.index).where(cells.notna())


def SOFA(table):
    """Points as the SOFA score gives them, and none for a missing value."""
    points = [
        4 - grade(table["Platelets"], [20, 50, 100, 150]),
        4 - grade(table["GCS"], [6, 10, 13, 15]),
        grade(table["Creatinine"], [1.2, 2, 3.5, 5]),
        table["SysBP"] < 100,
    ]
    return sum(own.fillna(0) for own in points)
