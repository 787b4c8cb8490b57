"""Telling gap markers and stray words among numbers from the levels of a category."""

import re
from collections.abc import Mapping, Sequence
from string import ascii_letters

import numpy as np
import pandas as pd

# What programs write for a missing value. Matched in exact case, as "Na" is sodium. "None" and "-"
# are left out: they are levels of many categories, and among numbers they may mean zero.
GAP_MARKERS = frozenset().union(
    ("", "NA", "N/A", "n/a", "<NA>", "NaN", "nan", "-NaN", "-nan", "NaT"),  # R, Python, C
    (".", "._", *(f".{letter}" for letter in ascii_letters)),  # SAS, Stata
    ("#N/A", "#NA", "#NV", "#NULL!", "?"),  # Excel, also in German; SPSS; ARFF
    ("\\N", "NULL", "null", "(NULL)", "(null)", "[NULL]", "[null]", "<NULL>", "<null>"),  # SQL
)
NUMERAL = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
FRACTION = re.compile(r"[.,]\d*[1-9]")
LETTERED_CODE = re.compile(r"[A-Za-z]+-?\d[\w.]*")  # such as the diagnosis V30.1
MOST_GRADES = 10
FEWEST_ROWS_A_GRADE = 3


def word_among_numbers(cells: np.ndarray) -> str | None:
    """The first gap marker or word in a column that would otherwise hold amounts."""
    codes, levels = pd.factorize(cells)
    texts = [str(level).strip() for level in levels]
    counts = np.bincount(codes[codes >= 0]).tolist()
    numerals = {text: n for text, n in zip(texts, counts, strict=True) if NUMERAL.fullmatch(text)}
    others = [text for text in texts if text not in numerals]
    words = [text for text in others if text not in GAP_MARKERS]
    return (
        others[0] if numerals and others and (not words or are_amounts(numerals, words)) else None
    )


def are_amounts(numerals: Mapping[str, int], words: Sequence[str]) -> bool:
    """Whether numerals, with their counts, are measurements rather than levels like the words.

    How many rows hold a word says nothing, as a laboratory value is absent from most. Levels are
    few, whole but for the odd half grade, and either repeated or of one digit.
    """
    if len(words) > len(numerals) or sum(bool(LETTERED_CODE.fullmatch(w)) for w in words) > 1:
        return False
    seldom_repeated = sum(numerals.values()) < FEWEST_ROWS_A_GRADE * len(numerals)
    return (
        len(numerals) > MOST_GRADES
        or sum(bool(FRACTION.search(numeral)) for numeral in numerals) > 1
        or (seldom_repeated and max(map(len, numerals)) > 1)
    )
