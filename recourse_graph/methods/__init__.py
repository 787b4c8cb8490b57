"""The methods that `plan` and `plan_many` take, by name or as objects with their own settings."""

from collections.abc import Callable

from recourse_graph.messages import suggestion
from recourse_graph.methods.base import Method
from recourse_graph.methods.dice import Dice
from recourse_graph.methods.generator import Generated
from recourse_graph.methods.graph import Graph
from recourse_graph.methods.growing_spheres import GrowingSpheres
from recourse_graph.methods.local_face import LocalFace

__all__ = ["Dice", "Generated", "Graph", "GrowingSpheres", "LocalFace", "Method"]

METHODS: dict[str, Callable[[], Method]] = {
    method.name: method for method in (Graph, LocalFace, GrowingSpheres, Dice)
}


def read_method(given: str | Method) -> Method:
    if isinstance(given, Method):
        return given
    if not isinstance(given, str) or given not in METHODS:
        raise ValueError(f"method: there is no method {given!r}. {suggestion(given, METHODS)}")
    return METHODS[given]()
