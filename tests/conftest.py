import pytest
from cases import fit

from recourse_graph.methods import METHODS


@pytest.fixture(params=list(METHODS))
def method(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["refined", "raw"])
def refine(request):
    return request.param


@pytest.fixture(scope="session")
def grid_planner():
    """A planner on the plain grid, with every column free."""
    return fit()
