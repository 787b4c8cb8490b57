"""Reading the two tables, and giving each column its role."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from recourse_graph.cli.cells import name_key
from recourse_graph.cli.files import match_columns, read_table
from recourse_graph.cli.names import find_column, find_columns, find_value
from recourse_graph.messages import listing
from recourse_graph.model.libraries import model_spellings, read_model
from recourse_graph.table.gaps import word_among_numbers

DOTTED_DATE = r"^(\d\d?)\.(\d\d?)\.(\d{4})"  # always day first, unlike dates with slashes


@dataclass(frozen=True)
class Training:
    X: pd.DataFrame
    labels: pd.Series | None
    stays: pd.Series | None
    times: pd.Series | None
    categorical: list[str]
    ordered: dict[Any, list[Any]]


@dataclass(frozen=True)
class People:
    X: pd.DataFrame  # indexed by their ids
    stays: pd.Series | None
    by: Any  # as `Cohort.summary` takes it


def read_training(args: Namespace, model: Any) -> Training:
    """The features are those of the user's own model, if there is one and it names them."""
    table = _read(args.train, args, [])
    model_features = None if model is None else _features_of(model, list(table))
    table = match_columns(table, model_features or [])
    columns, owner = list(table), f"the columns of {args.train.name}"
    label, group, time = (
        typed and find_column(typed, columns, flag, owner)
        for flag, typed in (("--label", args.label), ("--group", args.group), ("--time", args.time))
    )
    ids = [name for name in columns if args.id and name_key(name) == name_key(args.id)]
    set_aside = [label, group, time, *ids, *find_columns(args.ignore, columns, "--ignore", owner)]
    if model_features is None:
        features = [name for name in columns if name not in set_aside]
    elif clashes := [name for name in model_features if name in set_aside]:
        raise ValueError(
            f"--model uses {listing(clashes)}, but a label, id, group, time or ignored column is "
            "never a feature."
        )
    else:
        features = [find_column(name, columns, "--model", owner) for name in model_features]
    if not features:
        raise ValueError(f"{args.train.name} has no column left to use as a feature.")
    for name in filter(None, (group, time)):
        if blanks := int(table[name].isna().sum()):
            raise ValueError(f"{args.train.name}: {name!r} is blank in {blanks} of the rows.")
    categorical = find_columns(args.categorical, features, "--categorical", "the features")
    as_text = set(map(name_key, _typed_names(args.text_columns)))
    categorical += [
        name for name in features
        if name_key(name) in as_text and word_among_numbers(table[name].to_numpy()) is not None
    ]  # fmt: skip
    return Training(
        table[features],
        table[label] if label else None,
        table[group] if group else None,
        _moments(table[time]) if time else None,
        list(dict.fromkeys(categorical)),
        dict(_read_order(text, table[features]) for text in args.ordered),
    )


def _features_of(model: Any, columns: list[str]) -> list[str] | None:
    spellings = model_spellings(columns)
    names = map(str, read_model(model, columns).inputs.names)
    return [str(spellings.get(name, name)) for name in names] or None


def read_people(args: Namespace, training: Training) -> People:
    """A cell that cannot be read is kept as it is, so that only its own row is invalid."""
    X = training.X
    text = [name for name in X if pd.api.types.is_string_dtype(X[name].dropna())]
    table = _read(args.people, args, text, lenient=True)
    group = [] if training.stays is None else [training.stays.name]
    table = match_columns(table, [*X, *group])
    if absent := [name for name in X if name not in table]:
        hint = "" if args.model else " Leave out what is no feature with --ignore, --id or --group."
        raise ValueError(f"{args.people.name} lacks the column {listing(absent)}.{hint}")
    columns, owner = list(table), f"the columns of {args.people.name}"
    for name in text:
        table[name] = _respelt(table[name], X[name])
    rows = pd.Series(range(1, len(table) + 1))
    if args.id:
        ids = table[find_column(args.id, columns, "--id", owner)]
        table.index = pd.Index(ids.fillna("row " + rows.astype(str)).to_numpy())
    else:
        table.index = pd.Index(rows)
    by = args.by and find_column(args.by, columns, "--by", owner)
    stays = table[group[0]] if group and group[0] in table else None
    return People(table[list(X)], stays, by if by is None or by in X else table[by])


def _read(path: Path, args: Namespace, text: list[str], lenient: bool = False) -> pd.DataFrame:
    names = [*text, args.id, args.group, *_typed_names([*args.text_columns, *args.ignore])]
    ordered = [typed.partition("=")[0] for typed in args.ordered]
    return read_table(
        path,
        text_columns=filter(None, names),
        category_columns=[*_typed_names(args.categorical), *ordered],
        delimiter=args.delimiter,
        decimal=args.decimal,
        encoding=args.encoding,
        keep_unreadable=lenient,
    )


def _typed_names(typed: list[str]) -> list[str]:
    """All that a flag's values could name: commas may separate names, or be part of one."""
    return [*typed, *",".join(typed).split(",")]


def _respelt(cells: pd.Series, trained: pd.Series) -> pd.Series:
    """Read "Male" as the training table's "male", unless that table has both."""
    levels = pd.Series(trained.dropna().unique(), dtype=object)
    keys = levels.map(name_key).drop_duplicates(keep=False)
    spellings = dict(zip(keys, levels[keys.index], strict=True))
    return cells.map(lambda cell: spellings.get(name_key(cell), cell), na_action="ignore")


def _read_order(typed: str, X: pd.DataFrame) -> tuple[str, list[Any]]:
    name, _, levels = typed.partition("=")
    if not levels:
        raise ValueError(f"--ordered: expected COLUMN=lowest,...,highest, got {typed!r}.")
    column = find_column(name, list(X), "--ordered", "the features")
    seen, owner = X[column].dropna().unique(), f"the levels of {column!r}"
    return column, [find_value(level, seen, "--ordered", owner) for level in levels.split(",")]


def _moments(cells: pd.Series) -> pd.Series:
    if not pd.api.types.is_string_dtype(cells):
        return cells
    year_first = cells.str.replace(DOTTED_DATE, r"\3-\2-\1", regex=True)
    moments = pd.to_datetime(year_first, format="ISO8601", utc=True, errors="coerce")
    if moments.isna().any():
        raise ValueError(
            f"--time: {cells.name!r} holds {cells[moments.isna()].iloc[0]!r}; expected a number, "
            "or a date such as 2024-03-30 14:00 or 30.03.2024 14:00."
        )
    return moments
