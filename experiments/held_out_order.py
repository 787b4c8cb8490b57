"""Do held-out patients make a plan's changes in its order, and take as long as it says?

    RECOURSE_GRAPH_DATA=<folder> python experiments/held_out_order.py

Prints the Markdown tables of docs/stays.md, which describes the method.
"""

from __future__ import annotations

import argparse
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from recourse_graph import Plan, RecoursePlanner, datasets

NEAR = 0.5  # standard deviations, in each column compared
LIKE_SHARE = 0.75  # of a change, as in a plan's evidence
LEAST_STAYS = 5  # held-out stays, for a pair or a duration to count
SHARE_MET = 0.25  # of the training rows meet the threshold
BOOTSTRAPS = 1000
ORDERS = ["Time", "Density alone", "Largest gain first", "Smallest change first", "Random"]

Ranks = dict[Hashable, float]  # for each changed column, its place in an order
Planned = tuple[Any, Plan, Plan]  # a stay, its timed plan, and density's order for the same end


@dataclass(frozen=True)
class Study:
    name: str
    features: list[str]
    train: pd.DataFrame
    held_out: pd.DataFrame
    wanted: str  # the label's column; 1 is the good outcome


class HeldOut:
    """Held-out stays, as [stay, row] arrays padded with NaN."""

    def __init__(self, study: Study) -> None:
        rows = study.held_out.sort_values(["stay", "hour"])
        rows = rows.set_index(["stay", rows.groupby("stay").cumcount()])
        self.cells = {n: rows[n].unstack().to_numpy(float) for n in [*study.features, "hour"]}
        self.spread = study.train[study.features].std()
        self.ids = rows.index.unique("stay")

    def waits(self, changes: dict[Any, tuple[float, float]], own: Any) -> dict[Any, np.ndarray]:
        """Each stay's hours to each change, from first being near all their starts; else NaN."""
        hours = self.cells["hour"]
        near = np.all(
            [abs(self.cells[n] - c[0]) <= NEAR * self.spread[n] for n, c in changes.items()], axis=0
        )
        near[self.ids == own] = False
        first = np.arange(len(near)), near.argmax(axis=1)
        since = hours - hours[first][:, None]
        later = (since > 0) & near.any(axis=1)[:, None]
        found = {}
        for name, (start, end) in changes.items():
            share = (self.cells[name] - self.cells[name][first][:, None]) / (end - start)
            found[name] = np.fmin.reduce(np.where(later & (share >= LIKE_SHARE), since, np.nan), 1)
        return found


def studies(max_stays: int) -> Iterator[Study]:
    windows = datasets.load_physionet2012().dropna(subset="recovered")
    a, b = (part for _, part in windows.groupby("set"))
    yield Study("2012", datasets.PHYSIONET2012_FEATURES, a, b, "recovered")
    hours = datasets.load_physionet2019(max_stays=max_stays)
    hours["no_sepsis"] = 1 - hours["SepsisLabel"]
    even, odd = (part for _, part in hours.groupby(hours.groupby("stay").ngroup() % 2))
    yield Study("2019", datasets.PHYSIONET2019_FEATURES, even, odd, "no_sepsis")


def make_plans(study: Study, n_people: int) -> tuple[list[Planned], Any, dict]:
    """Plans for held-out people, the model, and how many people are left at each stage."""
    X, stays = study.train[study.features], study.train["stay"]
    model = HistGradientBoostingClassifier(max_iter=100, learning_rate=0.05, early_stopping=False)
    model.set_params(random_state=0).fit(X, study.train[study.wanted])
    threshold = float(np.quantile(model.predict_proba(X)[:, 1], 1 - SHARE_MET))
    timed = RecoursePlanner(model, 1, threshold=threshold).fit(
        X, groups=stays, times=study.train["hour"]
    )
    untimed = RecoursePlanner(model, 1, threshold=threshold).fit(X, groups=stays)
    needy = study.held_out[model.predict_proba(study.held_out[study.features])[:, 1] < threshold]
    people = needy.groupby("stay").sample(1, random_state=0).sample(frac=1, random_state=0)
    people = people.head(n_people)
    cohort, found = timed.plan_many(people[study.features]), []
    for stay, recourse in zip(people["stay"], cohort, strict=True):
        for plan in recourse.plans:
            if len(plan.changed) == 1:
                found.append((stay, plan, plan))
            else:
                others = untimed.plan_to(plan.states.head(1), plan.states.tail(1)).plans
                found += [(stay, plan, other) for other in others]
    counts = len(people), sum(bool(recourse.plans) for recourse in cohort), len(found)
    return found, model, {"People / with a plan / in both orders": " / ".join(map(str, counts))}


def plan_ranks(plan: Plan) -> Ranks:
    return {action.feature: action.step for action in plan.actions}


def gain_ranks(plan: Plan, model: Any) -> Ranks:
    """At each step, the change that raises the score most."""
    state, end, ranks = plan.states.head(1).copy(), plan.states.iloc[-1], {}
    while left := [name for name in plan.changed if name not in ranks]:
        trials = pd.concat([state.assign(**{str(name): end[name]}) for name in left])
        best = int(model.predict_proba(trials)[:, 1].argmax())
        state, ranks[left[best]] = trials.iloc[[best]], len(ranks)
    return ranks


def whole_changes(plan: Plan) -> dict[Any, tuple[float, float]]:
    return {name: tuple(plan.states[name].iloc[[0, -1]]) for name in plan.changed}


def resamples(count: int, rng: np.random.Generator) -> np.ndarray:
    """[1 + BOOTSTRAPS, stays]: how often each stay is drawn. Row 0 is the data as they are."""
    drawn = rng.multinomial(count, np.full(count, 1 / count), BOOTSTRAPS)
    return np.vstack([np.ones(count), drawn])


def interval(figures: np.ndarray, form: str) -> str:
    low, high = np.nanquantile(figures[1:], [0.025, 0.975])
    return f"{figures[0]:{form}} ({low:{form}} to {high:{form}})"


def compare_orders(plans: list[Planned], model: Any, held: HeldOut) -> dict:
    rng = np.random.default_rng(0)
    owners, signs, firsts, ties = [], [], [], 0
    for stay, timed, untimed in plans:
        changes = whole_changes(timed)
        if len(changes) < 2:
            continue
        shuffled = dict(zip(changes, rng.permutation(len(changes)), strict=True))
        sizes = {n: abs(end - start) / held.spread[n] for n, (start, end) in changes.items()}
        orders = plan_ranks(timed), plan_ranks(untimed), gain_ranks(timed, model), sizes, shuffled
        for one, other in combinations(changes, 2):
            waits = held.waits({name: changes[name] for name in (one, other)}, stay)
            lead = waits[other] - waits[one]
            if np.count_nonzero(abs(lead) > 0) >= LEAST_STAYS:
                owners.append(held.ids.get_loc(stay))
                signs.append([np.sign(ranks[other] - ranks[one]) for ranks in orders])
                firsts.append(np.sign(np.nan_to_num(lead)))
                ties += np.count_nonzero(lead == 0)
    # A stay is drawn as a whole: both as a patient who was planned for and as a witness.
    draws, votes = resamples(len(held.ids), rng), np.array(firsts).T
    voters = draws @ abs(votes)
    lean, weights = draws @ votes / np.maximum(voters, 1), draws[:, owners] * (voters > 0)
    agreement = 50 + 50 * (lean * weights) @ np.array(signs) / weights.sum(axis=1, keepdims=True)
    differ = np.mean([sign[0] != sign[1] for sign in signs])
    column = {"Pairs of actions (patients)": f"{len(owners):,} ({len(set(owners)):,})"}
    column |= {f"{name}, %": interval(agreement[:, i], ".1f") for i, name in enumerate(ORDERS)}
    for i, name in enumerate(ORDERS[1:-1], 1):
        gain = agreement[:, 0] - agreement[:, i]
        column[f"Time minus {name.lower()}, points"] = interval(gain, "+.1f")
    return column | {
        "Ceiling: the held-out majority's own order, %": f"{50 + 50 * abs(lean[0]).mean():.1f}",
        "Pairs that time and density order differently, %": f"{100 * differ:.0f}",
        "Witnesses left out as tied, %": f"{100 * ties / (ties + voters[0].sum()):.0f}",
    }


def compare_durations(plans: list[Planned], held: HeldOut) -> dict:
    """For each plan's first action, whose state is the patient's own."""
    rows = []
    for stay, plan, _ in plans:
        action = plan.actions[0]
        waits = held.waits({action.feature: (action.start, action.end)}, stay)[action.feature]
        waits, said = waits[~np.isnan(waits)], action.evidence
        if said and said.stays >= LEAST_STAYS and len(waits) >= LEAST_STAYS:
            inside = np.mean((waits >= said.lower_quartile) & (waits <= said.upper_quartile))
            rows.append((said.median, np.median(waits), inside, waits))
    said, seen, inside = np.array([row[:3] for row in rows]).T
    draws = resamples(len(rows), np.random.default_rng(0)) / len(rows)
    constant = np.median(said)

    def error_per_stay(guesses: np.ndarray) -> np.ndarray:
        return draws @ [
            abs(row[3] - guess).mean() for row, guess in zip(rows, guesses, strict=True)
        ]

    return {
        "Actions": f"{len(rows):,}",
        "Median predicted, observed, h": f"{constant:g}, {np.median(seen):g}",
        "Rank correlation with the observed median": (
            f"{pd.Series(said).corr(pd.Series(seen), method='spearman'):.2f}"
        ),
        "Error against the observed median, h": interval(draws @ abs(said - seen), ".1f"),
        "The same for one constant guess, h": interval(draws @ abs(constant - seen), ".1f"),
        "Error for a single stay, h": interval(error_per_stay(said), ".1f"),
        "Stays within the predicted quartiles, %": interval(100 * draws @ inside, ".0f"),
    }


def markdown(title: str, columns: dict[str, dict]) -> str:
    table = pd.DataFrame(columns)
    lines = [[title, *table.columns], ["---"] * (1 + len(columns)), *table.itertuples()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=1000, help="held-out people for each set")
    parser.add_argument("--max-stays", type=int, default=2000, help="from each 2019 hospital")
    arguments = parser.parse_args()
    orders, durations = {}, {}
    for study in studies(arguments.max_stays):
        plans, model, counts = make_plans(study, arguments.people)
        held, name = HeldOut(study), f"PhysioNet {study.name}"
        orders[name] = counts | compare_orders(plans, model, held)
        durations[name] = compare_durations(plans, held)
    print(markdown("Order", orders), markdown("Duration", durations), sep="\n\n")


if __name__ == "__main__":
    main()
