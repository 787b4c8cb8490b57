"""The methods that `plan` and `plan_many` take, by name or as objects with their own settings."""

from __future__ import annotations

from recourse_graph.messages import suggestion
from recourse_graph.methods.base import Method
from recourse_graph.methods.graph import Graph

__all__ = ["Graph", "Method"]

METHODS = {method.name: method for method in (Graph,)}


def read_method(given: str | Method) -> Method:
    if isinstance(given, Method):
        return given
    if not isinstance(given, str) or given not in METHODS:
        raise ValueError(f"method: there is no method {given!r}. {suggestion(given, METHODS)}")
    return METHODS[given]()
