"""Checks of a method's numeric settings."""

from __future__ import annotations

import math
from numbers import Real

from recourse_graph.messages import whole_number
from recourse_graph.methods.base import Method


def check_weight(method: Method, name: str) -> None:
    """Require a finite number of at least 0, and store it as a plain float."""
    value = getattr(method, name)
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name}: expected a finite number of at least 0, got {value!r}.")
    object.__setattr__(method, name, float(value))


def check_count(method: Method, name: str, most: int) -> None:
    """Require a whole number from 1 to `most`, and store it as a plain int."""
    object.__setattr__(method, name, whole_number(getattr(method, name), name, 1, most))
