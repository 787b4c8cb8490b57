"""The public planner: it checks input and wires the stages together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from recourse_graph.atomic import FilePath
from recourse_graph.graph.build import to_networkx
from recourse_graph.messages import whole_number
from recourse_graph.methods import Graph, Method, read_method
from recourse_graph.methods.generator import Generated, generate
from recourse_graph.model.target import Goal
from recourse_graph.planning.answer import answer
from recourse_graph.planning.engine import Engine
from recourse_graph.planning.fit import fit_table
from recourse_graph.planning.options import MOST_PLANS, Options, read_constraints
from recourse_graph.planning.parallel import answer_all
from recourse_graph.planning.patients import (
    Patients,
    admit_unseen_levels,
    read_ends,
    read_patient,
    read_patients,
    read_rules,
    read_states,
)
from recourse_graph.planning.review import OwnEndpoint, measure, order_endpoint, review
from recourse_graph.planning.solve import Request
from recourse_graph.results.cohort import Cohort, Recourse
from recourse_graph.results.plan import Plan, Settings
from recourse_graph.results.review import Review
from recourse_graph.rules.compiling import CompiledRules
from recourse_graph.rules.constraints import Constraints, shared_rules
from recourse_graph.rules.learning import LearnedRules
from recourse_graph.rules.suggesting import Suggestion, suggest
from recourse_graph.search.context import Context
from recourse_graph.storage import load_engine, save_engine
from recourse_graph.tuning import CHANGE_PRICE, DENSITY_FLOOR
from recourse_graph.version import __version__

if TYPE_CHECKING:
    import networkx as nx


Fit = TypeVar("Fit", bound=Callable[..., Any])


def _stays_by_keyword(fit: Fit) -> Fit:
    """Python's own error for one argument too many would not say what to write instead."""

    @wraps(fit)
    def checked(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > 2:
            raise TypeError("Give stays and times by keyword: fit(X, groups=stays, times=hours).")
        return fit(self, *arguments, **keywords)

    return cast(Fit, checked)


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
    derived : for a computed column that `fit` does not find, its formula as text, or a function
        from a table to its values. None says that a column is measured.
    learn_rules : whether each number's range and least change are learned, computed columns and
        companions found, and rules read off `groups` and `times`. False gives the shortest plan
        under your own rules.
    neighbors : "auto", "exact" or "nndescent".
    n_neighbors : edges from each node.
    max_nodes : a table with more distinct rows is summarised to this many; None keeps all.
    max_steps : the most steps in a plan.
    change_price : what one more changed column costs, in standard deviations of distance.
    density_floor : the share of real rows that lie in emptier places than a plan may pass.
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
        derived: Mapping[Any, str | Callable[[Any], Any] | None] | None = None,
        learn_rules: bool = True,
        neighbors: str = "auto",
        n_neighbors: int = 12,
        max_nodes: int | None = 50_000,
        max_steps: int = 100,
        change_price: float = CHANGE_PRICE,
        density_floor: float = DENSITY_FLOOR,
        n_jobs: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.model, self.n_jobs = model, n_jobs
        self.options = Options(
            target, threshold, constraints, categorical, ordered, one_hot, learn_rules, neighbors,
            n_neighbors, max_nodes, max_steps, random_state, change_price, density_floor,
            derived,
        )  # fmt: skip
        self._fitted_engine: Engine | None = None

    @_stays_by_keyword
    def fit(self, X: Any, y: Any = None, *, groups: Any = None, times: Any = None) -> Self:
        """Build the density graph of the model's training table.

        `y` holds the model's labels, which are checked but do not shape the plans. `groups` gives
        each row's stay and `times` its moment (numbers, datetimes or timedeltas). Each may be the
        name of a column of X. Warns of cells that look like typos, and raises ValueError for a
        model whose score for a row depends on chance or on other rows.
        """
        fitted = fit_table(self.model, X, y, groups, times, self.options)
        return self._adopt(Engine(self.model, self.options, fitted))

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
        request = _request(method, n_plans, refine)
        rules = self._engine.in_force(
            read_constraints(constraints), self._guide(request, threshold)
        )
        settings = self._settings(request, rules, threshold)
        row = read_patient(self._engine, patient, stay, rules)
        [recourse] = answer(self._engine, row, request, [settings])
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
        constraints: Constraints | Sequence[Constraints | None] | None = None,
        threshold: float | None = None,
    ) -> Cohort:
        """`plan` for each row of a table; a row that cannot be planned for is recorded as invalid.

        `stays` is one id for each patient, or the name of the column that holds them.
        `constraints` is one set of rules, or a list with a set for each patient in order.
        """
        request = _request(method, n_plans, refine)
        rows = read_patients(self._engine, patients, stays)
        rules = read_rules(
            self._engine, constraints, list(rows.labels), self._guide(request, threshold)
        )
        rows = admit_unseen_levels(self._engine, rows, patients, rules)
        distinct = {id(own): own for own in rules} or {0: self.rules}
        settings = self._settings(request, shared_rules(list(distinct.values())), threshold)
        own = {key: replace(settings, constraints=rules) for key, rules in distinct.items()}
        results = answer_all(self._engine, rows, request, [own[id(r)] for r in rules], self.n_jobs)
        return Cohort(results, settings, rows.schema or self._engine.fitted.schema)

    def plan_to(self, patient: Any, endpoint: Any, *, stay: Any = None) -> Recourse:
        """An ordered way to an endpoint of your own: a row, or a dict of the values that change."""
        row, context, rules = self._read_one(patient, stay)
        ends = read_ends(context.schema, row.values[0], endpoint)
        fields = order_endpoint(context, rules, ends, row.stays)
        settings = self._settings(Request(OwnEndpoint()), rules.constraints, None)
        return Recourse(
            row.labels[0], settings=settings, schema=context.schema, values=ends[0], **fields
        )

    def generate(self, patient: Any, method: str | Method, n: int = 1) -> Generated:
        """`n` endpoints of "dice" or "growing_spheres" and their search paths, before snapping.

        Raises ValueError for a patient who cannot be planned for, or already meets the target.
        """
        chosen, count = read_method(method), whole_number(n, "n", 1, MOST_PLANS)
        row, context, rules = self._read_one(patient, None)
        return generate(context, chosen, context.searches(row.values, row.stays, [rules]), count)

    def check(
        self, states: Any, *, stay: Any = None, constraints: Constraints | None = None
    ) -> Review:
        """The scores, broken rules and support of your own states: a table or a list of dicts."""
        rules = self._compiled(constraints)
        rows = read_states(self._engine, states, stay, rules.constraints)
        if len(rows.values) < 2:
            raise ValueError("states needs at least two rows: the patient, then each later state.")
        context = self._engine.widened(self._context, rows.schema)
        return review(context, [rows.values], rows.stays, [rules])[0]

    def check_endpoint(self, patient: Any, endpoint: Any, *, stay: Any = None) -> Review:
        """`check` for the single jump to an endpoint, such as another library returns."""
        row, context, rules = self._read_one(patient, stay)
        ends = read_ends(context.schema, row.values[0], endpoint)
        return review(context, [ends], row.stays, [rules])[0]

    def metrics(self, results: Plan | Recourse | Sequence[Recourse]) -> pd.DataFrame:
        """A row of `Metrics` for each plan, with the diversity of that patient's plans."""
        return measure(self._engine, results)

    @property
    def rules(self) -> Constraints:
        """The rules in force: your own and the learned ones."""
        return self._engine.in_force(None, self._engine.goal)

    @property
    def learned_rules(self) -> LearnedRules:
        """The learned rules that are in force: computed columns, rules from stays, ranges."""
        return self._engine.learned_rules()

    @property
    def wild_cells(self) -> dict[Hashable, int]:
        """For each column of X that held values like typos, how many; `fit` ignored them."""
        return dict(self._engine.fitted.wild_cells)

    def suggest_prerequisites(
        self, column: Hashable, to: Any, share: float = 0.95
    ) -> list[Suggestion]:
        """Conditions that held before `share` of the observed moves of `column` to the level `to`.

        They are for review, and are never applied unless you add them to your `Constraints`.
        """
        fitted = self._engine.fitted
        return suggest(fitted.schema, fitted.history, column, to, share)

    def save(self, path: FilePath) -> None:
        """Write all but the model to one file. It holds patients' rows, so only you can read it."""
        save_engine(self._engine, path)

    @classmethod
    def load(
        cls, path: FilePath, model: Any, *, n_jobs: int | None = None,
        derived: Mapping[Any, Any] | None = None,
    ) -> Self:  # fmt: skip
        """A saved planner, joined to the model and any `derived` functions that it was fitted with.

        Raises ValueError if the model scores differently, or the file is damaged or too new.
        """
        engine = load_engine(path, model, derived or {})
        planner = cls(model, engine.options.target, n_jobs=n_jobs)
        planner.options = engine.options
        return planner._adopt(engine)

    def to_networkx(self, method: Graph | None = None) -> nx.Graph:
        """The weighted graph. Nodes are positions of training rows; of equal rows, just one."""
        graph, chosen = self._engine.fitted.graph, method or Graph()
        return to_networkx(graph, graph.edges.weights(chosen.weights, chosen.epsilon))

    def reference_rows(self, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
        """For plots: the graph's rows, encoded like `plan.values`, and which meet its goal."""
        fitted = self._engine.fitted
        goal = self._engine.goal_at(plan.settings.threshold if plan.settings else None)
        if not plan.schema.extends(fitted.schema):
            raise ValueError(
                "The plan has other columns than this planner; pass the one that made it."
            )
        return fitted.graph.values.copy(), goal.met(fitted.graph.scores)

    @property
    def _engine(self) -> Engine:
        if self._fitted_engine is None:
            raise ValueError("This planner is not fitted yet; call fit(X) first.")
        return self._fitted_engine

    @property
    def _context(self) -> Context:
        return self._engine.context(self._engine.goal)

    def _compiled(self, constraints: Constraints | None = None) -> CompiledRules:
        return self._engine.compiled(self._engine.in_force(read_constraints(constraints), None))

    def _read_one(self, patient: Any, stay: Any) -> tuple[Patients, Context, CompiledRules]:
        rules = self._compiled()
        row = read_patient(self._engine, patient, stay, rules.constraints)
        return row, self._engine.widened(self._context, row.schema), rules

    def _guide(self, request: Request, threshold: float | None) -> Goal | None:
        """The goal whose learned ranges apply. None do to a raw route, which is real rows."""
        return self._engine.goal_at(threshold) if request.refine else None

    def _adopt(self, engine: Engine) -> Self:
        """Read the trees now, and check the rules, rather than in the first call."""
        self._fitted_engine = engine
        engine.compiled(self.rules)
        return self

    def _settings(self, request: Request, rules: Constraints, threshold: float | None) -> Settings:
        goal = self._engine.goal_at(threshold)
        method, n_plans, refine, _ = request
        options = self.options
        return Settings(
            str(goal), *goal, rules, method.name, asdict(method), n_plans, refine,
            options.random_state, self._engine.fitted.time_unit, __version__,
            options.change_price, options.density_floor,
        )  # fmt: skip


def _request(method: str | Method, n_plans: int, refine: bool) -> Request:
    return Request(
        read_method(method), whole_number(n_plans, "n_plans", 1, MOST_PLANS), bool(refine)
    )
