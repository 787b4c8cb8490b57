"""Wording and small checks shared by errors and printouts."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python one."""
    if isinstance(value, np.datetime64 | np.timedelta64):  # item() makes nanoseconds an int
        return pd.Timestamp(value) if isinstance(value, np.datetime64) else pd.Timedelta(value)
    return value.item() if isinstance(value, np.generic) else value


def show(value: Any) -> str:
    """A value as a person would write it: 12, not 12.0."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def listing(values: Iterable[Any], most: int = 8) -> str:
    quoted = [repr(plain(value)) for value in values]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: Any, known: Iterable[Any]) -> str:
    """A sentence that offers the closest known name, or lists them."""
    by_text = {str(option).lower(): option for option in known}
    if close := get_close_matches(str(name).lower(), by_text, n=1):
        return f"Did you mean {by_text[close[0]]!r}?"
    return f"Choose from {listing(by_text.values())}."


def whole_number(value: Any, name: str, least: int, most: int | None = None) -> int:
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name}: expected a whole number {span}, got {value!r}.")
    return int(value)


def real_number(value: Any, name: str, below: float = np.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = f" and below {below:g}" * (below < np.inf)
        raise ValueError(f"{name}: expected a finite number of at least 0{limit}, got {value!r}.")
    return float(value)


def is_reordered(given: Any, labels: list[Any]) -> bool:
    """Whether a Series holds these labels in another order, so that positions would mislead."""
    index = given.index.tolist() if isinstance(given, pd.Series) else labels
    return index != labels and set(index) == set(labels)
