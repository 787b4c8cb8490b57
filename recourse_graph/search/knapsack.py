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
    # For the columns from j on: the most they can gain, their best price per gain, the least price.
    ahead = np.empty((n_columns + 1, 3))
    need, reach, per_gain, least = -own, 0.0, 1e300, 1e300
    for j in range(n_columns, -1, -1):
        if j < n_columns:
            base = choice[j] = offsets[j]
            need -= options[base, MARGIN] - own
            bound -= options[base, COST]
            for option in range(base + 1, offsets[j + 1] if j != barred else base):
                gain = options[option, MARGIN] - options[base, MARGIN]
                price = options[option, COST] - options[base, COST]
                if gain > 0:
                    per_gain, least = min(per_gain, price / gain), min(least, price)
                if options[option, MARGIN] > options[choice[j], MARGIN]:
                    choice[j] = option
            reach += options[choice[j], MARGIN] - options[base, MARGIN]
        ahead[j, 0], ahead[j, 1], ahead[j, 2] = reach, per_gain, least
    if need > reach:
        return reach - need
    # Dynamic programming over the gain so far; the last bucket holds the mixes that suffice.
    cost, gained = np.empty(BUCKETS + 1), np.empty(BUCKETS + 1)
    trail = np.empty((n_columns, BUCKETS + 1, 2), np.int32)  # option taken, bucket before
    for bucket in range(BUCKETS + 1):
        cost[bucket], gained[bucket] = np.inf, 0.0
    cost[0 if need > 0 else BUCKETS] = 0
    per_bucket = BUCKETS / max(need, 1e-300)
    for j in range(n_columns):
        base, last = offsets[j], offsets[j + 1] if j != barred else offsets[j]
        for bucket in range(BUCKETS + 1):
            trail[j, bucket, 0] = -1
        for bucket in range(BUCKETS - 1 if last > base + 1 else -1, -1, -1):
            if cost[bucket] + max((need - gained[bucket]) * ahead[j, 1], ahead[j, 2]) >= bound:
                continue
            for option in range(base + 1, last):
                price = cost[bucket] + options[option, COST] - options[base, COST]
                gain = gained[bucket] + options[option, MARGIN] - options[base, MARGIN]
                short = need - gain
                if short <= 0:
                    if price >= bound:
                        continue
                    into, bound = BUCKETS, price
                else:
                    rest = max(short * ahead[j + 1, 1], ahead[j + 1, 2])
                    into = min(int(gain * per_bucket), BUCKETS - 1)
                    if price + rest >= bound or short > ahead[j + 1, 0] or into <= bucket:
                        continue
                    if price - cost[into] >= (gain - gained[into]) * per_gain:
                        continue
                cost[into], gained[into] = price, gain
                trail[j, into, 0], trail[j, into, 1] = option, bucket
    if cost[BUCKETS] == np.inf:
        return -np.inf
    bucket = BUCKETS
    for j in range(n_columns - 1, -1, -1):
        choice[j] = offsets[j]
        if trail[j, bucket, 0] >= 0:
            choice[j], bucket = trail[j, bucket, 0], trail[j, bucket, 1]
    return gained[BUCKETS] - need
