"""The kernels that recompute columns from the values that they follow.

A *program* is an array of [operation, argument] rows, run on a stack. Each computed column has a
header, [column, rows that follow], and then its formula. Columns come after those that they read.
"""

import numpy as np

from recourse_graph.jit import kernel

NUMBER, VALUE, START = range(3)  # push a constant, a column's present value, or the patient's own
NEGATE, ABS, LOG, EXP, SQRT, FLOOR, CEIL, ROUND, NARROW, IS_MISSING = range(3, 13)
GRADE, INTERPOLATE = range(13, 15)  # the argument counts the rows of [x, y] that follow
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MIN, MAX, FILL, BELOW, AT_MOST, EQUAL = range(15, 26)
DEEPEST = 64  # of the stack
NO_PROGRAM = np.empty((0, 2))


@kernel
def _unary(operation: int, value: float, argument: float) -> float:
    if operation == ROUND:
        return np.rint(value * argument) / argument + 0.0
    if operation == NEGATE:
        return -value
    if operation == ABS:
        return abs(value)
    if operation == LOG:
        return np.log(value)
    if operation == EXP:
        return np.exp(value)
    if operation == SQRT:
        return np.sqrt(value)
    if operation == FLOOR:
        return np.floor(value + 1e-9)
    if operation == CEIL:
        return np.ceil(value - 1e-9)
    return np.float64(np.float32(value)) if operation == NARROW else 1.0 * np.isnan(value)


@kernel
def _binary(operation: int, left: float, right: float) -> float:
    if operation == ADD:
        return left + right
    if operation == SUBTRACT:
        return left - right
    if operation == MULTIPLY:
        return left * right
    if operation == DIVIDE:
        return left / right
    if operation == POWER:
        return left**right
    if operation == MIN:
        return np.fmin(left, right)
    if operation == MAX:
        return np.fmax(left, right)
    if operation == FILL:
        return right if np.isnan(left) else left
    if operation == BELOW:
        return 1.0 * (left < right)
    return 1.0 * (left <= right if operation == AT_MOST else left == right)


@kernel
def _look_up(knots: np.ndarray, value: float, between: bool) -> float:
    """The y of the last x that the value reaches or, if `between`, a share of the way onward."""
    first, last = 0, len(knots)
    while last - first > 1:
        middle = (first + last) // 2
        first, last = (middle, last) if knots[middle, 0] <= value else (first, middle)
    x, y = knots[first, 0], knots[first, 1]
    if between and last < len(knots) and value > x:
        y += (knots[last, 1] - y) * (value - x) / (knots[last, 0] - x)
    return np.nan if np.isnan(value) else y


@kernel
def _evaluate(
    program: np.ndarray, header: int, start: np.ndarray, state: np.ndarray, stack: np.ndarray
) -> float:
    at, end, top = header + 1, header + 1 + int(program[header, 1]), -1
    while at < end:
        operation, argument = int(program[at, 0]), program[at, 1]
        at += 1
        if operation == NUMBER:
            top += 1
            stack[top] = argument
        elif operation <= START:
            top += 1
            stack[top] = state[int(argument)] if operation == VALUE else start[int(argument)]
        elif operation < GRADE:
            stack[top] = _unary(operation, stack[top], argument)
        elif operation < ADD:
            knots = program[at : at + int(argument)]
            stack[top], at = _look_up(knots, stack[top], operation == INTERPOLATE), at + len(knots)
        else:
            top -= 1
            stack[top] = _binary(operation, stack[top], stack[top + 1])
    return stack[0]


@kernel
def follow_column(
    program: np.ndarray, header: int, start: np.ndarray, state: np.ndarray, stack: np.ndarray
) -> None:
    """Recompute one column of the state, which keeps the patient's value until a source moves.

    It also keeps it if the patient lacks it, or a value that the formula needs. Where the formula
    is undefined, as on a division by zero, the column is blanked; no plan may go there.
    """
    column, at, moved, lacking = int(program[header, 0]), header + 1, False, False
    while at <= header + program[header, 1]:
        operation, argument = int(program[at, 0]), int(program[at, 1])
        if operation == VALUE:
            moved |= state[argument] != start[argument] and not np.isnan(start[argument])
            lacking |= np.isnan(start[argument])
        at += 1 + (argument if GRADE <= operation < ADD else 0)
    state[column] = start[column]
    if moved and not np.isnan(start[column]):
        value = _evaluate(program, header, start, state, stack)
        state[column] = value if np.isfinite(value) else start[column] if lacking else np.nan


@kernel
def follow_rows(program: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> None:
    """Recompute each row's columns in place. `starts` has a patient for each, or one for all."""
    stack = np.empty(DEEPEST)
    for i in range(len(rows)):
        header = np.int64(0)
        while header < len(program) and program[header, 1]:  # padding has no length
            follow_column(program, header, starts[min(i, len(starts) - 1)], rows[i], stack)
            header += 1 + int(program[header, 1])


@kernel
def formula_values(program: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """What the first formula gives for each row as it stands."""
    stack, out = np.empty(DEEPEST), np.empty(len(rows))
    for i in range(len(rows)):
        out[i] = _evaluate(program, np.int64(0), rows[i], rows[i], stack)
    return out
