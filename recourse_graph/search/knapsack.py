"""The cheapest set of changes that reaches the goal, if their effects on the margin add up."""

from __future__ import annotations

import numpy as np

from recourse_graph.jit import kernel

VALUE, COST, MARGIN = range(3)  # the fields of an option
BUCKETS = 48


@kernel
def cheapest_mix(
    options: np.ndarray, offsets: np.ndarray, own: float, bound: float, barred: int,
    choice: np.ndarray,
) -> float:  # fmt: skip
    """Choose one option for each column; return the margin expected, negative if none will do.

    Column j's options are `offsets[j]:offsets[j + 1]`, its cheapest first; the `barred` column
    keeps that one. An option's margin is the state's with that change alone, and `own` is the
    state's as it is. Only mixes that cost less than `bound` count. If no mix can reach the goal,
    `choice` is the one that comes nearest.
    """
    n_columns = len(choice)
    need, rate, reach = -own, 1e-300, 0.0
    for j in range(n_columns):
        base = choice[j] = offsets[j]
        need -= options[base, MARGIN] - own
        bound -= options[base, COST]
        for option in range(base + 1, offsets[j + 1] if j != barred else base):
            gain = options[option, MARGIN] - options[base, MARGIN]
            rate = max(rate, gain / (options[option, COST] - options[base, COST] + 1e-9))
            if options[option, MARGIN] > options[choice[j], MARGIN]:
                choice[j] = option
        reach += options[choice[j], MARGIN] - options[base, MARGIN]
    if need > reach:
        return reach - need
    # Dynamic programming over the gain so far; the last bucket holds the mixes that suffice.
    cost, gain_so_far = np.full(BUCKETS + 1, np.inf), np.zeros(BUCKETS + 1)
    trail = np.empty((n_columns, BUCKETS + 1, 2), np.int32)  # option taken, bucket before
    cost[0 if need > 0 else BUCKETS] = 0
    per_gain, per_bucket = 1 / rate, BUCKETS / max(need, 1e-300)
    for j in range(n_columns):
        base = offsets[j]
        for bucket in range(BUCKETS + 1):
            trail[j, bucket, 0], trail[j, bucket, 1] = base, bucket
        for bucket in range(
            BUCKETS - 1 if j != barred and offsets[j + 1] > base + 1 else -1, -1, -1
        ):
            paid, gained = (
                cost[bucket] - options[base, COST],
                gain_so_far[bucket] - options[base, MARGIN],
            )
            if cost[bucket] >= bound:
                continue
            for option in range(base + 1, offsets[j + 1]):
                price, gain = paid + options[option, COST], gained + options[option, MARGIN]
                if price + max(need - gain, 0.0) * per_gain >= bound or gain <= 0:
                    continue
                if gain >= need:
                    into, bound = BUCKETS, price
                else:
                    into = min(int(gain * per_bucket), BUCKETS - 1)
                    if (
                        into <= bucket
                        or price - cost[into] >= (gain - gain_so_far[into]) * per_gain
                    ):
                        continue
                cost[into], gain_so_far[into] = price, gain
                trail[j, into, 0], trail[j, into, 1] = option, bucket
    if cost[BUCKETS] == np.inf:
        return -np.inf
    bucket = BUCKETS
    for j in range(n_columns - 1, -1, -1):
        choice[j], bucket = trail[j, bucket, 0], trail[j, bucket, 1]
    return gain_so_far[BUCKETS] - need
