"""The public planner: it checks input and wires the stages together."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from recourse_graph.atomic import FilePath
from recourse_graph.graph.export import to_networkx
from recourse_graph.messages import whole_number
from recourse_graph.methods import Graph, Method, read_method
from recourse_graph.methods.generated import Generated, generate
from recourse_graph.model.target import Goal, read_goal
from recourse_graph.pipeline.answering import answer
from recourse_graph.pipeline.engine import Engine
from recourse_graph.pipeline.fitting import fit_table
from recourse_graph.pipeline.options import MOST_PLANS, Options, read_constraints
from recourse_graph.pipeline.people import read_endpoint, read_patient, read_people, read_rows
from recourse_graph.pipeline.reviewing import measure, order_endpoint, plans_of, review
from recourse_graph.pipeline.solving import Request
from recourse_graph.pipeline.spreading import answer_all
from recourse_graph.pipeline.storage import load_engine, save_engine
from recourse_graph.results.cohort import Cohort, Recourse
from recourse_graph.results.plan import Plan, Settings
from recourse_graph.results.review import Review
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import LearnedRules, applicable, with_learned
from recourse_graph.rules.suggesting import Suggestion, suggest
from recourse_graph.search.problem import Problem
from recourse_graph.version import __version__

if TYPE_CHECKING:
    import networkx as nx


class RecoursePlanner:
    """Finds a few feasible actions, in the right order, that take a patient to a wanted outcome.

    Parameters
    ----------
    model : a fitted classifier or regressor, or a function from a table to scores.
    target : a class label, a set of labels, or `(low, high)` for a regressor or function.
    threshold : the probability to reach. By default 0.5, or a tuned classifier's stricter cut-off.
    constraints : what may change. Required unless `fit` gets stays to learn from.
    categorical : columns of numbers that are codes. Text and category dtypes need no listing.
    ordered : for a category, its levels from lowest to highest.
    one_hot : for a category spread over 0/1 columns, its name and those columns.
    learn_rules : whether rules are learned from `groups` and `times`, and linked columns found.
    neighbors : "auto", "exact" or "nndescent".
    n_neighbors : edges from each node.
    max_nodes : a table with more distinct rows is summarised to this many; None keeps all.
    max_steps : the most steps in a plan.
    n_jobs : joblib workers for `plan_many`. Plans do not depend on it.
    random_state : the seed.

    >>> from sklearn.linear_model import LogisticRegression
    >>> X = pd.DataFrame({"age": [50, 70] * 20, "map": range(50, 90)})
    >>> model = LogisticRegression().fit(X, X["map"] >= 70)
    >>> planner = RecoursePlanner(model, target=True, constraints=Constraints(immutable=["age"]))
    >>> planner.fit(X).plan({"age": 70, "map": 55}).plans[0].changed
    ['map']
    """

    def __init__(
        self,
        model: Any,
        target: Any,
        *,
        threshold: float | None = None,
        constraints: Constraints | None = None,
        categorical: Iterable[Hashable] | None = None,
        ordered: Mapping[Any, Sequence[Any]] | None = None,
        one_hot: Mapping[Any, Sequence[Any]] | None = None,
        learn_rules: bool = True,
        neighbors: str = "auto",
        n_neighbors: int = 12,
        max_nodes: int | None = 50_000,
        max_steps: int = 100,
        n_jobs: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.model, self.n_jobs = model, n_jobs
        columns: Any = categorical, ordered, one_hot
        graph = neighbors, n_neighbors, max_nodes
        self.options = Options(
            target, threshold, constraints, columns[0], columns[1], columns[2], learn_rules,
            *graph, max_steps, random_state,
        )  # fmt: skip
        self._fitted_engine: Engine | None = None

    def fit(self, X: Any, groups: Any = None, times: Any = None) -> Self:
        """Build the density graph of the model's training table.

        `groups` gives each row's stay and `times` its moment (numbers, datetimes or timedeltas).
        Either may be the name of a column of X.
        """
        fitted = fit_table(self.model, X, groups, times, self.options)
        self._fitted_engine = Engine(self.model, self.options, fitted)
        self.problem()
        return self

    def plan(
        self,
        patient: Any,
        n_plans: int = 1,
        method: str | Method = "graph",
        refine: bool = True,
        *,
        stay: Any = None,
        constraints: Constraints | None = None,
        threshold: float | None = None,
    ) -> Recourse:
        """Up to `n_plans` plans for a one-row frame, a Series or a dict.

        `refine=False` gives the first pass's route as it is. `stay` names the patient's own stay,
        whose rows then supply neither route nor evidence. `constraints` and `threshold` stand in
        for the planner's in this call. Raises ValueError for a row that cannot be planned for.
        """
        request, settings = self._request(n_plans, method, refine, constraints, threshold)
        person = read_patient(self._engine.fitted, patient, stay)
        recourse = answer(self._engine, person, request, settings)[0]
        if recourse.status == "invalid":
            raise ValueError(recourse.reason)
        return recourse

    def plan_many(
        self,
        patients: Any,
        n_plans: int = 1,
        method: str | Method = "graph",
        refine: bool = True,
        *,
        stays: Any = None,
        constraints: Constraints | None = None,
        threshold: float | None = None,
    ) -> Cohort:
        """`plan` for each row of a table; a row that cannot be planned for is recorded as invalid.

        `stays` is one id for each patient, or the name of the column that holds them.
        """
        request, settings = self._request(n_plans, method, refine, constraints, threshold)
        people = read_people(self._engine.fitted, patients, stays)
        results = answer_all(self._engine, people, request, settings, self.n_jobs)
        return Cohort(results, settings, self._engine.fitted.schema)

    def plan_to(self, patient: Any, endpoint: Any, *, stay: Any = None) -> Recourse:
        """An ordered way to an endpoint of your own: a row, or a dict of the values that change."""
        problem, person = self.problem(), read_patient(self._engine.fitted, patient, stay)
        start = person.values[0]
        end = read_endpoint(self._engine.fitted, start, endpoint)
        fields = order_endpoint(problem, start, end, person.stays[0])
        settings = self._settings(problem, "own endpoint", {}, 1, True)
        return Recourse(
            person.labels[0], settings=settings, schema=problem.schema, values=start, **fields
        )

    def generate(self, patient: Any, method: str | Method, n: int = 1) -> Generated:
        """`n` endpoints of "dice" or "growing_spheres" and their search paths, before snapping.

        Raises ValueError for a patient who cannot be planned for, or already meets the target.
        """
        chosen, count = read_method(method), whole_number(n, "n", 1, MOST_PLANS)
        person = read_patient(self._engine.fitted, patient, None)
        return generate(self.problem(), chosen, person.values, person.stays, count)

    def check(
        self, states: Any, *, stay: Any = None, constraints: Constraints | None = None
    ) -> Review:
        """The scores, broken rules and support of your own states: a table or a list of dicts."""
        rows = read_rows(self._engine.fitted, states, stay, "states")
        if len(rows.values) < 2:
            raise ValueError("states needs at least two rows: the patient, then each later state.")
        return review(self.problem(constraints), [rows.values], rows.stays)[0]

    def check_endpoint(self, patient: Any, endpoint: Any, *, stay: Any = None) -> Review:
        """`check` for the single jump to an endpoint, such as another library returns."""
        person = read_patient(self._engine.fitted, patient, stay)
        end = read_endpoint(self._engine.fitted, person.values[0], endpoint)
        return review(self.problem(), [np.array([person.values[0], end])], person.stays)[0]

    def metrics(self, results: Plan | Recourse | Sequence[Recourse]) -> pd.DataFrame:
        """A row of `Metrics` for each plan, with the diversity of that patient's plans."""
        first = results[0] if isinstance(results, Sequence) and len(results) else results
        used = first.settings if isinstance(first, Recourse | Plan) else None
        problem = self.problem(used.constraints, used.threshold) if used else self.problem()
        return measure(problem, plans_of(results))

    @property
    def rules(self) -> Constraints:
        """The rules in force: your own and the learned ones."""
        return self.problem().space.constraints

    @property
    def learned_rules(self) -> LearnedRules:
        """The rules learned from stays that are in force; they print with their evidence."""
        return applicable(self._engine.fitted.learned, self.options.constraints or Constraints())

    def suggest_prerequisites(
        self, column: Hashable, to: Any, share: float = 0.95
    ) -> list[Suggestion]:
        """Conditions that held before `share` of the observed moves of `column` to the level `to`.

        They are for review, and are never applied unless you add them to your `Constraints`.
        """
        fitted = self._engine.fitted
        return suggest(fitted.schema, fitted.network.history, column, to, share)

    def save(self, path: FilePath) -> None:
        """Write all but the model to one file. It holds patients' rows, so only you can read it."""
        save_engine(self._engine, path)

    @classmethod
    def load(cls, path: FilePath, model: Any, *, n_jobs: int | None = None) -> Self:
        """A saved planner, joined to the model that it was fitted with.

        Raises ValueError if the model scores differently, or the file is damaged or too new.
        """
        engine = load_engine(path, model)
        planner = cls(model, engine.options.target, n_jobs=n_jobs)
        planner.options, planner._fitted_engine = engine.options, engine
        planner.problem()
        return planner

    def to_networkx(self, method: Graph | None = None) -> nx.Graph:
        """The weighted graph. Nodes are positions of training rows; of equal rows, the first."""
        network = self._engine.fitted.network
        return to_networkx(network, (method or Graph()).edge_weights(network))

    def problem(
        self, constraints: Constraints | None = None, threshold: float | None = None
    ) -> Problem:
        """The search's view of this planner, for the plots and the tests. It is not public."""
        engine, options = self._engine, self.options
        own = read_constraints(constraints) or options.constraints or Constraints()
        goal = read_goal(
            self.model, options.target, options.threshold if threshold is None else threshold
        )
        return engine.problem(with_learned(own, engine.fitted.learned), goal)

    @property
    def _engine(self) -> Engine:
        if self._fitted_engine is None:
            raise ValueError("This planner is not fitted yet; call fit(X) first.")
        return self._fitted_engine

    def _request(
        self,
        n_plans: int,
        method: str | Method,
        refine: bool,
        constraints: Constraints | None,
        threshold: float | None,
    ) -> tuple[Request, Settings]:
        chosen, count = read_method(method), whole_number(n_plans, "n_plans", 1, MOST_PLANS)
        problem = self.problem(constraints, threshold)
        settings = self._settings(problem, chosen.name, asdict(chosen), count, bool(refine))
        return Request(chosen, count, bool(refine)), settings

    def _settings(
        self, problem: Problem, method: str, details: dict[str, Any], n_plans: int, refine: bool
    ) -> Settings:
        goal: Goal = problem.goal
        return Settings(
            str(goal), *goal, problem.space.constraints, method, details, n_plans, refine,
            problem.seed, self._engine.fitted.time_unit, __version__,
        )  # fmt: skip
