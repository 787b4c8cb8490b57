"""Formulas as text, read into programs. The text is parsed, and never run as Python code."""

import ast
import keyword
import math
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import reduce
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from recourse_graph.derived import program as op
from recourse_graph.messages import listing, suggestion
from recourse_graph.table.schema import Column, Schema

Code = list[tuple[float, float]]
ARITHMETIC: dict[type, int] = {
    ast.Add: op.ADD, ast.Sub: op.SUBTRACT, ast.Mult: op.MULTIPLY, ast.Div: op.DIVIDE,
    ast.Pow: op.POWER, ast.BitAnd: op.MIN, ast.And: op.MIN, ast.BitOr: op.MAX, ast.Or: op.MAX,
}  # fmt: skip
COMPARISONS: dict[type, int] = {
    ast.Lt: op.BELOW, ast.Gt: op.BELOW, ast.LtE: op.AT_MOST, ast.GtE: op.AT_MOST, ast.Eq: op.EQUAL,
    ast.NotEq: op.EQUAL,
}  # fmt: skip
NOT: Code = [(op.NUMBER, 0), (op.EQUAL, 0)]
OF_ONE: dict[str, Code] = {
    "abs": [(op.ABS, 0)], "exp": [(op.EXP, 0)], "sqrt": [(op.SQRT, 0)], "floor": [(op.FLOOR, 0)],
    "ceil": [(op.CEIL, 0)], "round": [(op.ROUND, 1)], "log": [(op.LOG, 0)],
    "log10": [(op.LOG, 0), (op.NUMBER, math.log(10)), (op.DIVIDE, 0)],
    "log2": [(op.LOG, 0), (op.NUMBER, math.log(2)), (op.DIVIDE, 0)],
    "log1p": [(op.NUMBER, 1), (op.ADD, 0), (op.LOG, 0)],
}  # fmt: skip
OF_SEVERAL = {"min": op.MIN, "max": op.MAX, "fill": op.FILL}
WINDOWS = (
    "lag", "past", "change", "rolling_min", "rolling_max", "rolling_mean", "rolling_sum",
)  # fmt: skip
FUNCTIONS = (*OF_ONE, *OF_SEVERAL, "missing", "grade", "interpolate", *WINDOWS)
QUOTED = re.compile(r"`((?:[^`]|``)+)`")
PLACEHOLDER = "__column_{}"


class Window(NamedTuple):
    kind: str  # one of WINDOWS
    source: Code  # what it is a window of
    rows: int | None


class Formula(NamedTuple):
    code: Code
    sources: tuple[int, ...]  # the columns whose changes it follows
    window: Window | None


def spelt(name: Hashable) -> str:
    """A column's name as a formula writes it."""
    text = str(name)
    is_word = text.isidentifier() and not keyword.iskeyword(text) and text.isascii()
    return text if is_word else f"`{text.replace('`', '``')}`"


def names_in(text: str, names: Collection[Hashable]) -> list[Hashable]:
    """Those of the columns that a formula seems to name."""
    words = {quoted.replace("``", "`") for quoted in QUOTED.findall(text)}
    words.update(re.findall(r"\b[^\W\d]\w*\b(?!\s*[('\"])", QUOTED.sub(" ", text)))
    return [name for name in names if str(name) in words]


def level_numbers(column: Column) -> np.ndarray | None:
    """What a formula reads for each level of a category: its number, or else its position."""
    if column.levels is None:
        return None
    numeric = not column.one_hot and all(isinstance(level, Real) for level in column.levels)
    return np.array(column.levels if numeric else range(len(column.levels)), np.float64)


def read_formula(text: str, column: int, schema: Schema) -> Formula:
    """The formula of a column. Raises ValueError with the cause, which does not name the column."""
    reader = _Reader(schema)
    try:
        tree = ast.parse(QUOTED.sub(reader.set_aside, text).strip(), mode="eval").body
        window = reader.window(tree)
        code = reader.code(tree) if window is None else reader.window_code(window, column)
    except (SyntaxError, RecursionError, MemoryError, OverflowError):
        raise ValueError(
            f"{text[:200]!r} is not a formula. Put a name with spaces or signs in backticks."
        ) from None
    if (numbers := level_numbers(schema.columns[column])) is not None:
        order = numbers.argsort()
        middles = (numbers[order] + np.roll(numbers[order], 1)) / 2
        code += _table(op.GRADE, [-np.inf, *middles[1:]], order.tolist())
    if _depth(code) > op.DEEPEST:
        raise ValueError("it is nested too deeply.")
    return Formula(code, tuple(reader.sources), window)


def _operations(code: Code) -> Iterator[int]:
    """The rows that are operations, and not the knots of a table."""
    at = 0
    while at < len(code):
        yield at
        at += 1 + (int(code[at][1]) if code[at][0] in (op.GRADE, op.INTERPOLATE) else 0)


def _depth(code: Code) -> int:
    """The most values that it holds on the stack at once."""
    operations = [code[at][0] for at in _operations(code)]
    return max(accumulate((own <= op.START) - (own >= op.ADD) for own in operations))


def _table(operation: int, xs: Sequence[float], ys: Sequence[float]) -> Code:
    return [(operation, len(xs)), *zip(xs, ys, strict=True)]


class _Reader:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.quoted: dict[str, str] = {}
        self.sources: dict[int, None] = {}

    def set_aside(self, match: re.Match[str]) -> str:
        word = PLACEHOLDER.format(len(self.quoted))
        self.quoted[word] = match[1].replace("``", "`")
        return f" {word} "

    def name(self, node: ast.expr) -> Hashable:
        """The column, or the field of a one-hot group, that a word stands for."""
        if not isinstance(node, ast.Name):
            raise ValueError(f"expected the name of a column, got {self.shown(node)!r}.")
        known = [*self.schema.names, *self.schema.sources]
        if "spellings" not in self.schema.cache:  # Python normalises the letters of a word
            spellings = {normalize("NFKC", str(name)): name for name in known}
            self.schema.cache["spellings"] = spellings | {str(name): name for name in known}
        text = self.quoted.get(node.id, node.id)
        if text not in self.schema.cache["spellings"]:
            raise ValueError(f"there is no column {text!r}. {suggestion(text, known)}")
        return self.schema.cache["spellings"][text]

    def shown(self, node: ast.expr) -> str:
        return re.sub(PLACEHOLDER.format(r"\d+"), lambda m: self.quoted[m[0]], ast.unparse(node))

    def place(self, name: Hashable) -> int:
        grouped = name in self.schema.sources
        return self.schema.sources[name] if grouped else self.schema.position(name, "derived")

    def value(self, j: int, when: int = op.VALUE) -> Code:
        if when == op.VALUE:
            self.sources[j] = None
        numbers = level_numbers(self.schema.columns[j])
        decoded = [] if numbers is None else _table(op.GRADE, range(len(numbers)), numbers.tolist())
        return [(when, j), *decoded]

    def is_level(self, j: int, level: Any) -> Code:
        column = self.schema.columns[j]
        if level not in (levels := column.levels or ()):
            raise ValueError(f"{level!r} is not a level of {column.name!r}: {listing(levels)}.")
        self.sources[j] = None
        return [(op.VALUE, j), (op.NUMBER, levels.index(level)), (op.EQUAL, 0)]

    def window(self, node: ast.expr) -> Window | None:
        match node:
            case ast.Call(ast.Name(kind), [source, *size], []) if kind in WINDOWS:
                rows = self.numbers(size)
                if len(rows) > 1 or any(n < 1 or n % 1 for n in rows):
                    raise ValueError(f"{kind} takes a value, and a whole number of rows.")
                if kind == "rolling_mean" and not rows:
                    raise ValueError("rolling_mean needs its rows, as in rolling_mean(HR, 4).")
                return Window(kind, self.code(source), int(rows[0]) if rows else None)
        return None

    def window_code(self, window: Window, column: int) -> Code:
        """A plan replaces the present value, and the window's other rows stay as they were."""
        own = self.value(column, op.START)
        if window.kind in ("lag", "past"):
            self.sources.clear()
            return own
        now = window.source
        if window.kind in ("rolling_min", "rolling_max"):
            return [*own, *now, (op.MIN if window.kind == "rolling_min" else op.MAX, 0)]
        then = now.copy()
        for at in _operations(now):
            then[at] = (op.START, now[at][1]) if now[at][0] == op.VALUE else now[at]
        shift = [*now, *then, (op.SUBTRACT, 0)]
        rows = (window.rows or 1) if window.kind == "rolling_mean" else 1
        return [*own, *shift, (op.NUMBER, rows), (op.DIVIDE, 0), (op.ADD, 0)]

    def numbers(self, nodes: Sequence[ast.expr]) -> list[float]:
        found = []
        for node in nodes:
            match node:
                case ast.Constant(int() | float() as number):
                    found.append(float(number))
                case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                    found.append(-float(number))
                case _:
                    raise ValueError(f"expected a number, got {self.shown(node)!r}.")
        return found

    def joined(self, operation: int, nodes: Sequence[ast.expr]) -> Code:
        first = self.code(nodes[0])
        return first + [row for node in nodes[1:] for row in (*self.code(node), (operation, 0))]

    def code(self, node: ast.expr) -> Code:
        match node:
            case ast.Constant(int() | float() as number):
                return [(op.NUMBER, float(number))]
            case ast.Name():
                j = self.place(name := self.name(node))
                return self.value(j) if name == self.schema.names[j] else self.is_level(j, name)
            case ast.UnaryOp(ast.USub(), operand):
                return [*self.code(operand), (op.NEGATE, 0)]
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return self.code(operand) + NOT
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                return self.joined(ARITHMETIC[type(sign)], [left, right])
            case ast.BoolOp(sign, operands):
                return self.joined(ARITHMETIC[type(sign)], operands)
            case ast.Compare(left, signs, others) if {*map(type, signs)} <= {*COMPARISONS}:
                tests = map(self.comparison, [left, *others], signs, others)
                return reduce(lambda one, other: [*one, *other, (op.MIN, 0)], tests)
            case ast.Call(ast.Name(function), arguments, []):
                return self.call(function, arguments)
        raise ValueError(f"a formula cannot hold {self.shown(node)!r}.")

    def comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Code:
        match sign, right:
            case ast.Eq() | ast.NotEq(), ast.Constant(str() as level):
                code = self.is_level(self.place(self.name(left)), level)
            case _:
                sides = [right, left] if isinstance(sign, ast.Gt | ast.GtE) else [left, right]
                code = self.joined(COMPARISONS[type(sign)], sides)
        return code + NOT * isinstance(sign, ast.NotEq)

    def call(self, function: str, arguments: list[ast.expr]) -> Code:
        match function, arguments:
            case "missing", [column]:  # which no plan changes
                return [(op.START, self.place(self.name(column))), (op.IS_MISSING, 0)]
            case "round", [value, decimals]:
                return [*self.code(value), (op.ROUND, 10.0 ** self.numbers([decimals])[0])]
            case "grade" | "interpolate", [value, ast.List(first), ast.List(second)]:
                xs, ys = (
                    [-np.inf] * (function == "grade") + self.numbers(first),
                    self.numbers(second),
                )
                if xs and len(xs) == len(ys) and (np.diff(xs) > 0).all():
                    operation = op.GRADE if function == "grade" else op.INTERPOLATE
                    return self.code(value) + _table(operation, xs, ys)
                extra = ", and one more for below the first" * (function == "grade")
                raise ValueError(f"{function} takes rising values, then a result for each{extra}.")
            case _, [value] if function in OF_ONE:
                return self.code(value) + OF_ONE[function]
            case _, [_, _, *_] if function in OF_SEVERAL:
                return self.joined(OF_SEVERAL[function], arguments)
        if function in WINDOWS:
            raise ValueError(
                f"{function}(...) must be the whole formula; put any factor inside it."
            )
        if function in FUNCTIONS:
            raise ValueError(f"{function} cannot take these {len(arguments)} arguments.")
        raise ValueError(f"there is no function {function!r}. {suggestion(function, FUNCTIONS)}")
