"""Checks of a method's numeric settings."""

from __future__ import annotations

import math
from numbers import Integral, Real

from recourse_graph.methods.base import Method


def check_weight(method: Method, name: str) -> None:
    """Require a finite number of at least 0, and store it as a plain float."""
    value = getattr(method, name)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name}: expected a finite number of at least 0, got {value!r}.")
    object.__setattr__(method, name, float(value))


def check_count(method: Method, name: str, most: int) -> None:
    """Require a whole number from 1 to `most`, and store it as a plain int."""
    value = getattr(method, name)
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise ValueError(f"{name}: expected a whole number from 1 to {most}, got {value!r}.")
    object.__setattr__(method, name, int(value))
