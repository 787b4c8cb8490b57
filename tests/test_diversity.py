"""det K, its gradient, and greedy selection by it."""

from itertools import combinations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from recourse_graph import dpp_diversity, dpp_diversity_gradient
from recourse_graph.search.diversity import greedy_map, stacked_gradient


def random_pool(seed, size=8):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(size, 3))
    return np.sort(rng.uniform(0.5, 1, size))[::-1], cdist(points, points)


def volume(quality, distances, chosen):
    return np.linalg.det((np.outer(quality, quality) / (1 + distances))[np.ix_(chosen, chosen)])


@pytest.mark.parametrize("seed", range(20))
def test_each_greedy_choice_is_the_best_by_brute_force(seed):
    pool = random_pool(seed)
    expected = [0]
    while len(expected) < 5:
        rest = set(range(8)) - set(expected)
        expected.append(max(rest, key=lambda item: volume(*pool, [*expected, item])))
    assert greedy_map(*pool, 5) == expected


def test_greedy_sets_come_close_to_the_best_set_that_holds_the_first_item():
    shares = []
    for pool in map(random_pool, range(50)):
        best = max(volume(*pool, [0, *rest]) for rest in combinations(range(1, 8), 3))
        shares.append(volume(*pool, greedy_map(*pool, 4)) / best)
    assert min(shares) > 0.8
    assert np.median(shares) == pytest.approx(1)


def test_twins_are_never_both_chosen():
    points = np.array([[0.0], [0.0], [2.0], [2.0]])
    assert greedy_map(np.ones(4), cdist(points, points), 4) == [0, 2]


def test_diversity_runs_from_zero_for_twins_to_one_far_apart():
    assert dpp_diversity([[1, 2], [1, 2], [5, 0]]) == pytest.approx(0, abs=1e-12)
    assert dpp_diversity([[0, 0], [3, 4]]) == pytest.approx(1 - 1 / 36)
    assert dpp_diversity(1e6 * np.eye(4)) == pytest.approx(1)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1), (5, 2), (4, 7)])
def test_gradient_matches_finite_differences(shape):
    points = np.random.default_rng(0).normal(size=shape)
    nudges = 1e-6 * np.eye(points.size).reshape(-1, *shape)
    slopes = [(dpp_diversity(points + h) - dpp_diversity(points - h)) / 2e-6 for h in nudges]
    np.testing.assert_allclose(dpp_diversity_gradient(points).ravel(), slopes, atol=1e-7)


def test_gradient_is_finite_where_points_coincide():
    assert np.isfinite(dpp_diversity_gradient([[0, 0], [0, 0], [1, 1]])).all()


def test_a_stack_of_sets_gives_each_its_own_gradient():
    stack = np.random.default_rng(1).normal(size=(3, 4, 2))
    np.testing.assert_allclose(stacked_gradient(stack), [*map(dpp_diversity_gradient, stack)])


@pytest.mark.parametrize("function", [dpp_diversity, dpp_diversity_gradient])
@pytest.mark.parametrize("points", [[1, 2, 3], [[0, np.nan], [1, 1]]])
def test_bad_points_are_refused(function, points):
    with pytest.raises(ValueError, match="points must be finite"):
        function(points)
