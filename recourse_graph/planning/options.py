"""The planner's settings, and their checks."""

from collections.abc import Collection, Hashable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from recourse_graph.messages import listing, real_number, whole_number
from recourse_graph.rules.constraints import Constraints, read_formulas, read_names

NEIGHBORS = ("auto", "exact", "nndescent")
MOST_PLANS = 50
MOST_STEPS = 1_000


@dataclass(frozen=True)
class Options:
    """The arguments of `RecoursePlanner`, which documents them."""

    target: Any
    threshold: float | None
    constraints: Constraints | None
    categorical: Any  # a tuple, once checked
    ordered: Any  # these two become dicts of tuples
    one_hot: Any
    learn_rules: bool
    neighbors: str
    n_neighbors: int
    max_nodes: int | None
    max_steps: int
    random_state: int
    change_price: float
    density_floor: float
    derived: Any = None  # a dict, with those of `constraints` too, once checked

    def __post_init__(self) -> None:
        if self.target is None:
            raise ValueError("target is required: say which outcome the patient should reach.")
        if self.neighbors not in NEIGHBORS:
            raise ValueError(
                f"neighbors: expected one of {listing(NEIGHBORS)}, got {self.neighbors!r}."
            )
        checked: dict[str, Any] = {
            "constraints": read_constraints(self.constraints),
            "categorical": read_names(self.categorical),
            "ordered": _read_lists(self.ordered, "ordered"),
            "one_hot": _read_lists(self.one_hot, "one_hot"),
            "n_neighbors": whole_number(self.n_neighbors, "n_neighbors", 1, 200),
            "max_steps": whole_number(self.max_steps, "max_steps", 1, MOST_STEPS),
            "random_state": whole_number(self.random_state, "random_state", 0, 2**32 - 1),
            "change_price": real_number(self.change_price, "change_price"),
            "density_floor": real_number(self.density_floor, "density_floor", below=1),
        }
        in_rules = self.constraints.derived if self.constraints else {}
        checked["derived"] = {**in_rules, **read_formulas(self.derived, functions=True)}
        if self.max_nodes is not None:
            checked["max_nodes"] = whole_number(self.max_nodes, "max_nodes", 100)
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def read_constraints(given: Any) -> Constraints | None:
    if given is not None and not isinstance(given, Constraints):
        raise TypeError(f"constraints: expected Constraints(...), got {type(given).__name__}.")
    return given


def _is_list(given: Any) -> bool:
    return isinstance(given, Collection) and not isinstance(given, str | Set) and len(given) > 0


def _read_lists(given: Any, name: str) -> dict[Hashable, tuple[Any, ...]]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(map(_is_list, given.values())):
        raise ValueError(f"{name}: expected a mapping from a name to a list, got {given!r}.")
    return {key: read_names(values) for key, values in given.items()}
