"""What `fit` finds out by trying the model and the labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import FREE, PATIENT, Formula, assert_sound, fit, grid, log_odds
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from recourse_graph import RecoursePlanner

TABLE = grid()
ODDS = log_odds(TABLE)
LABELS = (ODDS >= 0).astype(int)
STAYS = np.random.default_rng(0).permutation(len(TABLE)) // 3
MODELS = {
    "classifier": (LogisticRegression(max_iter=1000).fit(TABLE, LABELS), 1, LABELS),
    "regressor": (LinearRegression().fit(TABLE, ODDS), (0, None), ODDS),
    "counts": (LinearRegression().fit(TABLE, ODDS.round()), (0, None), ODDS.round().astype(int)),
    "score": (log_odds, (0, None), LABELS),
    "probability": (lambda t: Formula().predict_proba(t)[:, 1], 1, np.where(LABELS, "yes", "no")),
}


def planner_of(kind):
    model, target, _ = MODELS[kind]
    return RecoursePlanner(model, target, constraints=FREE)


@pytest.mark.parametrize("kind", MODELS)
def test_y_is_the_labels_and_never_the_stays(kind):
    y = MODELS[kind][2]
    with_gaps = pd.Series(y).where(TABLE["map"] > 50)
    for labels in y, list(y), pd.DataFrame(y), pl.Series(y), with_gaps:
        plan = planner_of(kind).fit(TABLE, labels).plan(PATIENT).plans[0]
        assert [action.evidence for action in plan.actions] == [None] * len(plan.actions)
    named = planner_of(kind).fit(TABLE.assign(outcome=y), "outcome")
    assert list(named.plan(PATIENT).plans[0].states) == list(TABLE)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("stays", [STAYS, STAYS + 130_000.0, [f"s{i}" for i in STAYS]])
def test_stays_by_position_are_refused_with_the_keyword(kind, stays):
    hours = np.arange(len(TABLE))
    for arguments, keywords in ((stays,), {}), ((stays,), {"times": hours}), (("stay",), {}):
        table = TABLE.assign(stay=stays) if arguments[0] is not stays else TABLE
        with pytest.raises(ValueError, match=r"y is the labels.*fit\(X, groups=stays\)"):
            planner_of(kind).fit(table, *arguments, **keywords)
    with pytest.raises(TypeError, match=r"fit\(X, groups=stays, times=hours\)"):
        planner_of(kind).fit(TABLE, stays, hours)


def test_labels_of_another_length_are_refused():
    with pytest.raises(ValueError, match=r"each of X's 198 rows, got the shape \(197,\)"):
        planner_of("classifier").fit(TABLE, LABELS[1:])


@pytest.mark.parametrize(
    "score",
    [
        lambda t: log_odds(t) - log_odds(t).mean(),
        lambda t: log_odds(t) / pd.Series(log_odds(t)).std(),
        lambda t: pd.Series(log_odds(t)).rank(pct=True),
        lambda t: log_odds(t) > np.median(log_odds(t)),
        lambda t: log_odds(t) - (log_odds(t).mean() if len(t) > 1 else log_odds(TABLE).mean()),
        lambda t: log_odds(t) + pd.get_dummies(t["age"]).to_numpy() @ [0, 1],
    ],
    ids=["centred", "scaled", "ranked", "median", "batches only", "dummies"],
)
def test_a_score_that_depends_on_the_other_rows_is_refused(score):
    with pytest.raises(ValueError, match=r"depends on the other rows.*eval\(\)"):
        fit(model=score, target=(0.6, None))


@pytest.mark.parametrize("gaps", [1, 6])
def test_gaps_filled_from_the_batch_are_found_however_few(gaps):
    table = pd.concat([TABLE] * 10, ignore_index=True)
    table.loc[np.arange(gaps) * 31 + 5, "lactate"] = np.nan
    with pytest.raises(ValueError, match="depends on the other rows"):
        fit(table, lambda t: log_odds(t.fillna(t.median())), target=(0, None))


def test_a_score_that_depends_on_chance_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"depends on chance.*eval\(\)"):
        fit(model=Formula(lambda t: log_odds(t) + rng.normal(0, 0.01, len(t))))


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_ties_between_neighbours_are_no_reason_to_refuse(algorithm):
    labels = np.random.default_rng(0).random(len(TABLE)) < 1 / (1 + np.exp(-ODDS))
    model = KNeighborsClassifier(algorithm=algorithm).fit(TABLE, labels)
    assert fit(model=model, target=True).plan(PATIENT).status == "found"


def test_rounding_past_0_and_1_is_read_as_0_and_1(method):
    def probability(table):
        exact = np.clip(0.5 + log_odds(table) / 4, 0, 1).astype(np.float32)
        return np.select([exact == 0, exact == 1], [-1e-7, 1.0000001], exact).astype(np.float32)

    recourse, met = fit(model=probability).plan_many(
        [PATIENT, TABLE.iloc[ODDS.argmax()].to_dict()], method=method
    )
    assert_sound(recourse)
    assert (met.status, met.score) == ("already_met", 1)
    assert recourse.plans[0].scores[0] == 0


@pytest.mark.parametrize("outputs", [1, slice(None)], ids=["one", "two"])
def test_a_model_may_squeeze_a_single_row(outputs):
    assert_sound(
        fit(model=lambda t: Formula().predict_proba(t)[:, outputs].squeeze()).plan(PATIENT)
    )


def test_the_models_own_error_is_named_and_kept_as_the_cause():
    with pytest.raises(ValueError, match=r"cannot score the table \(KeyError: 'pulse'\)") as error:
        fit(model=lambda table: table["pulse"])
    assert isinstance(error.value.__cause__, KeyError)
