"""For a patient with no plan, the partial one that comes nearest to the goal under their rules."""

from collections.abc import Sequence

import numpy as np

from recourse_graph.planning.gate import gate
from recourse_graph.results.plan import Plan
from recourse_graph.search.context import Context
from recourse_graph.search.endpoint import cheapest_endpoints
from recourse_graph.search.first_pass import Proposal
from recourse_graph.search.limits import Searches, subset
from recourse_graph.search.projection import project
from recourse_graph.search.stages import Rung, climb, direct, reseed
from recourse_graph.tuning import NEGLIGIBLE_GAIN, PARTIAL_AIMS

LADDER = Rung(direct), Rung(reseed)
BEST_ROWS = 3  # the training rows nearest the goal, from which the search also starts
ROUNDING = 1e-5  # of a margin


def nearest_plans(
    context: Context, searches: Searches, closest: Sequence[np.ndarray | None]
) -> list[Plan | None]:
    """Plan for a lower goal. `closest` are the best-scoring states of any earlier search."""
    everyone, graph = np.arange(len(searches.starts)), context.graph
    rows = graph.values[context.goal.shortfall(graph.scores).argsort()[:BEST_ROWS]]
    seeds = [
        project(searches, np.full(len(rows), i), rows) if state is None else [state]
        for i, state in enumerate(closest)
    ]
    own = context.surrogate.margins(searches.starts)
    ends = _pared(context, searches, cheapest_endpoints(context, searches, seeds).closest, own)
    gains = np.minimum(context.margins(searches, everyone, ends), 0) - own
    plans: list[Plan | None] = [None] * len(everyone)
    for aim in PARTIAL_AIMS:
        concessions = -own - aim * gains
        hopeful = (gains > 2 * ROUNDING) & (concessions > ROUNDING)
        if waiting := [i for i in everyone[hopeful].tolist() if plans[i] is None]:
            lower = subset(searches._replace(concessions=concessions + ROUNDING), waiting)
            found = climb(LADDER, context, lower, [[Proposal(ends[i], [], True)] for i in waiting])
            for i, outcome in zip(waiting, gate(context, lower, found, True), strict=True):
                plans[i] = outcome.plans[0] if outcome.plans else None
    return plans


def _pared(context: Context, searches: Searches, ends: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The ends without the changes that add next to nothing; a search for the best has many."""
    everyone, sweep = np.arange(len(ends)), context.undo_each(searches, ends)
    least = NEGLIGIBLE_GAIN * (sweep.own - own)
    idle = sweep.own[:, None] - sweep.undone < least[:, None]
    pared = project(searches, everyone, np.where(idle, searches.starts, ends))
    # Changes that stand in for each other all look idle.
    keeps_gain = context.margins(searches, everyone, pared) >= sweep.own - least * idle.sum(axis=1)
    return np.where(keeps_gain[:, None], pared, ends)
