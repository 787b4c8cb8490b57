"""`recourse-graph demo`: the whole job on the simulated cohort."""

from argparse import Namespace

import pandas as pd

from recourse_graph import icu
from recourse_graph.cli.models import describe_quality, train_model
from recourse_graph.cli.outputs import check_output, saving
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.planner import RecoursePlanner
from recourse_graph.results.cohort import Cohort
from recourse_graph.results.wording import counted

TRAINING_STAYS, HELD_OUT_STAYS = 200, 20
PLANNING_HOUR = 12
THRESHOLD = 0.75


def run(args: Namespace) -> None:
    check_output("--out", args.out, {})
    data = make_icu(TRAINING_STAYS + HELD_OUT_STAYS)
    train, held_out = data[data["stay"] <= TRAINING_STAYS], data[data["stay"] > TRAINING_STAYS]
    model = train_model(train[ICU_FEATURES], train["ready"], n_trees=30)
    scores = model.predict_proba(held_out[ICU_FEATURES])[:, 1]
    print(f"A model of readiness to leave the ICU, trained on {TRAINING_STAYS} simulated stays.")
    print(describe_quality(held_out["ready"], scores, counted(HELD_OUT_STAYS, "stay")), flush=True)

    print()
    rules = icu.rules(train[ICU_FEATURES])
    planner = RecoursePlanner(model, target=1, threshold=THRESHOLD, constraints=rules)
    planner.fit(
        train[ICU_FEATURES], groups=train["stay"], times=pd.to_timedelta(train["hour"], "h")
    )
    cohort = planner.plan_many(held_out[held_out["hour"] == PLANNING_HOUR].set_index("stay"))
    with saving(cohort, args.out):
        _print_examples(cohort)


def _print_examples(cohort: Cohort) -> None:
    found = sorted((r for r in cohort if r.plans), key=lambda r: r.plans[0].n_steps)
    for position in (len(found) // 4, 2 * len(found) // 3, -1):  # a short plan to the longest
        print(f"\n{found[position]}")
    met = sum(result.status == "already_met" for result in cohort)
    print(
        f"\nSimulated patients at hour {PLANNING_HOUR}: {len(cohort)}. With a plan: {len(found)}. "
        f"Already ready: {met}."
    )
