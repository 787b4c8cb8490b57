"""The fast path for tree ensembles, which are read into arrays so that they need not be called."""

import logging
import warnings

import numpy as np

from recourse_graph.model.scoring import Scorer
from recourse_graph.model.trees.readers import Unreadable
from recourse_graph.model.trees.translate import read_trees
from recourse_graph.model.trees.walk import Forest, forest_scores, lay_out_trees
from recourse_graph.table.grid import Grid

TOLERANCE = 1e-5  # of the scores' size; XGBoost adds in float32
DECLINED = "The model is called rather than read as trees, which is slower: %s."
logger = logging.getLogger(__name__)


def read_forest(scorer: Scorer, grid: Grid, rows: np.ndarray, scores: np.ndarray) -> Forest | None:
    """The model's trees, if they reproduce its scores of these rows. If not, the log says why."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model, is_category = scorer.model.original, scorer.schema.is_category
            trees = read_trees(model, scorer.classes, scorer.table, grid.columns(), is_category)
    except Unreadable as reason:
        logger.info(DECLINED, reason)
        return None
    except Exception as error:  # another release of its library may hold the trees differently
        logger.warning(DECLINED, f"reading them failed with {error!r}")
        return None
    forest = lay_out_trees(trees, grid)
    gap = np.abs(forest_scores(forest, rows) - scores).max()
    if not gap <= TOLERANCE * np.abs(scores).max():
        logger.warning(DECLINED, f"their scores differ from its own by up to {gap:.3g}")
        return None
    return forest
