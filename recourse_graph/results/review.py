"""What the planner says of a plan that it did not make."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recourse_graph.messages import show
from recourse_graph.results.plan import Plan


class Metrics(NamedTuple):
    """Figures for one plan. Lengths are in standard deviations; a changed category counts as 1."""

    valid: bool  # it meets the target and breaks no rule
    steps: int
    sparsity: int  # columns changed, from first state to last
    distance: float  # L1, from first state to last
    path_length: float  # L1, step by step
    lowest_density: float  # the share of real rows in places emptier than the way's emptiest


@dataclass(frozen=True, eq=False)
class Review:
    """A check of some states.

    Attributes
    ----------
    plan : the states with their scores, actions and evidence.
    meets_target : whether the last state does.
    broken : a (step, sentence) pair for each rule that a step breaks.
    support : for each step, the share of real rows in places emptier than its emptiest point.
    supported : for each step, whether it stays above the density floor.
    """

    plan: Plan
    meets_target: bool
    broken: list[tuple[int, str]]
    support: np.ndarray
    supported: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        return self.plan.scores

    @property
    def metrics(self) -> Metrics:
        plan = self.plan
        return Metrics(
            valid=self.meets_target and not self.broken,
            steps=plan.n_steps,
            sparsity=len(plan.changed),
            distance=plan.distance,
            path_length=float(plan.schema.gaps(plan.values[:-1], plan.values[1:]).sum()),
            lowest_density=float(self.support.min()),
        )

    def __repr__(self) -> str:
        lines = [f"Start: score {self.scores[0]:.6g}"]
        for step in range(1, self.plan.n_steps + 1):
            actions = [action for action in self.plan.actions if action.step == step]
            changes = ", ".join(f"{a.feature} {show(a.start)} to {show(a.end)}" for a in actions)
            data = "in dense data" if self.supported[step - 1] else "LEAVES the dense data"
            lines.append(
                f"{step}. {changes or 'no change'}: score {self.scores[step]:.6g}, {data} "
                f"({self.support[step - 1]:.1%} of real rows lie in emptier places)"
            )
            lines += [f"   Breaks a rule: {rule}" for at, rule in self.broken if at == step]
        lines.append(f"The last state {'meets' if self.meets_target else 'misses'} the target.")
        return "\n".join(lines)
