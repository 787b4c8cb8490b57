"""Matching what a user typed to a table's real columns and values."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from recourse_graph.cli.cells import name_key
from recourse_graph.messages import listing, plain, suggestion
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.naming import expanded

TRUTH_WORDS = {"true": 1.0, "false": 0.0}


def find_column(typed: Any, columns: Sequence[str], flag: str, owner: str) -> str:
    """The one of `columns` that `typed` means, whatever its letter case and stray spaces."""
    matches = [typed] if typed in columns else _alike(typed, columns)
    if not matches:
        raise ValueError(f"{flag}: {typed!r} is not among {owner}. {suggestion(typed, columns)}")
    if len(matches) > 1:
        raise ValueError(f"{flag}: {typed!r} could be any of {listing(matches)}; spell it exactly.")
    return matches[0]


def find_columns(typed: Iterable[str], columns: Sequence[str], flag: str, owner: str) -> list[str]:
    """As `find_column`; commas separate names, unless a column is really called that.

    `*` stands for any letters.
    """
    names: list[Any] = [
        n for text in typed for n in ([text] if _alike(text, columns) else text.split(","))
    ]
    names = expanded([name.strip() if "*" in name else name for name in names], columns)
    return [find_column(name, columns, flag, owner) for name in names if str(name).strip()]


def find_value(typed: str, values: Iterable[Any], flag: str, owner: str) -> Any:
    """The one of `values` that `typed` means, in its real type: "1" finds 1, 1.0 or True."""
    known = [plain(value) for value in values]
    if typed in known:
        return typed
    matches = [value for value in known if _meaning(value) == _meaning(typed)]
    if len(matches) != 1:
        raise ValueError(f"{flag}: expected one of {owner} ({listing(known)}), got {typed!r}.")
    return matches[0]


def read_range(typed: str) -> tuple[float | None, float | None]:
    """LOW:HIGH, of which one may be left out. Raises ValueError for anything else."""
    low, high = (float(end) if end.strip() else None for end in typed.split(":"))
    return low, high


def renamed(rules: Constraints, find: Callable[[Any], str]) -> dict[str, Any]:
    """The rules as data, with each column's name put through `find`."""

    def keys(mapping: dict[Any, Any]) -> dict[str, Any]:
        return {find(name): value for name, value in mapping.items()}

    data = rules.to_dict()
    for kind, entries in data.items():
        if isinstance(entries, dict):
            data[kind] = keys(entries)
        elif kind == "forbidden":
            data[kind] = [keys(state) for state in entries]
        elif kind == "relations":
            data[kind] = [(find(left), sign, find(right)) for left, sign, right in entries]
        elif kind == "linked":
            data[kind] = [[find(name) for name in pair] for pair in entries]
        elif kind == "prerequisites":
            data[kind] = [
                p | {"column": find(p["column"]), "needs": keys(p["needs"])} for p in entries
            ]
        elif kind != "companions":
            data[kind] = [name if "*" in str(name) else find(name) for name in entries]
    return data


def _alike(typed: Any, columns: Sequence[str]) -> list[str]:
    return [column for column in columns if name_key(column) == name_key(typed)]


def _meaning(value: Any) -> float | str:
    text = name_key(value)
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return TRUTH_WORDS.get(text, text)
