import numpy as np
import pytest
from cases import fit
from hypothesis import HealthCheck, settings

from recourse_graph.methods import METHODS

# The same examples in every run, however busy the machine.
settings.register_profile(
    "steady",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("steady")


@pytest.fixture(autouse=True)
def steady_estimators():
    """Estimators without a `random_state` draw from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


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
