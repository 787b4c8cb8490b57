"""Pictures of plans and cohorts. Each function draws on `ax`, made if None, and returns it."""

from recourse_graph.plotting.cohorts import plot_access, plot_actions, plot_order
from recourse_graph.plotting.features import plot_features
from recourse_graph.plotting.plans import plot_alternatives, plot_plan
from recourse_graph.plotting.route import plot_route

__all__ = [
    "plot_access",
    "plot_actions",
    "plot_alternatives",
    "plot_features",
    "plot_order",
    "plot_plan",
    "plot_route",
]
