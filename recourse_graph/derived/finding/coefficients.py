"""Least squares that prefers the simple numbers which people write in formulas."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import numpy as np

LARGEST_DENOMINATOR = 12
DIGITS = 12
CHANCE = 12.0  # a chi-square that a true coefficient exceeds once in 2,000 times
OUTLYING = 6.0  # times the misses' 90th percentile
EXACT = 1e-7  # of the result's spread


def simple_fit(terms: np.ndarray, result: np.ndarray, logs: bool = False) -> list[float]:
    """The coefficients of `terms` [terms, rows], then the constant; with `logs`, a factor."""
    # Equal rows are rounded alike, and would pass for evidence of a slightly different formula.
    distinct = np.unique(np.vstack([terms, np.ones(len(result)), result]).T, axis=0)
    design, result = distinct[:, :-1], distinct[:, -1]
    misses = np.abs(_solve(design, result)[1])
    kept = misses <= OUTLYING * np.quantile(misses, 0.9) + EXACT * result.std()
    design, result = design[kept], result[kept]
    least = (_solve(design, result)[1] ** 2).mean()
    allowed = least * (1 + CHANCE * design.shape[1] / len(result)) + (EXACT * result.std()) ** 2
    found = []
    while design.shape[1]:
        is_factor = logs and design.shape[1] == 1
        fitted, column, design = _solve(design, result)[0][0], design[:, 0], design[:, 1:]
        forward: Callable[[float], float] = math.log if is_factor else float
        for value in _simplest_first(math.exp(min(fitted, 700)) if is_factor else fitted):
            if value > 0 or not is_factor:
                rest = result - forward(value) * column
                if (_solve(design, rest)[1] ** 2).mean() <= allowed:
                    break
        found.append(value)
        result = rest
    return found


def _solve(design: np.ndarray, result: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not design.shape[1]:
        return np.empty(0), result
    scale = np.abs(design).max(axis=0) + 1e-300
    weights = np.linalg.lstsq(design / scale, result)[0] / scale
    return weights, result - design @ weights


def _simplest_first(value: float) -> Iterator[float]:
    fraction = float(Fraction(value).limit_denominator(LARGEST_DENOMINATOR))
    digits = [float(f"{value:.{n}g}") for n in range(1, DIGITS + 1)]
    return iter(dict.fromkeys([0.0, digits[0], float(round(value)), fraction, *digits[1:]]))


def number_text(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def sum_text(names: Sequence[str], coefficients: Sequence[float]) -> str:
    """Such as "SysBP / 3 + 2 * DiaBP / 3"; the last coefficient is the constant."""
    terms = []
    for name, value in zip([*names, ""], map(float, coefficients), strict=True):
        fraction = Fraction(abs(value)).limit_denominator(LARGEST_DENOMINATOR)
        over = fraction.denominator if float(fraction) == abs(value) and name else 1
        size = number_text(abs(value) if over == 1 else fraction.numerator)
        text = " * ".join(filter(None, [size * (size != "1" or not name), name]))
        terms += [(value < 0, text + f" / {over}" * (over > 1))] * (value != 0)
    terms.sort(key=lambda term: term[0])
    return (
        " ".join(f"{'-' if negative else '+'} {text}" for negative, text in terms).lstrip("+ ")
        or "0"
    )


def product_text(names: Sequence[str], powers: Sequence[float]) -> str:
    """Such as "10000 * Weight / Height ** 2"; the last of `powers` is the factor."""
    above = [number_text(powers[-1])] * (powers[-1] != 1)
    below: list[str] = []
    for name, power in zip(names, powers, strict=False):
        text = name + f" ** {number_text(abs(power))}" * (abs(power) != 1)
        (above if power > 0 else below).extend([text] * (power != 0))
    return " / ".join([" * ".join(above) or "1", *below])
