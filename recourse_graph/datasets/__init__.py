"""ICU cohorts as frames with one row per stay and time: one simulated, two real."""

from recourse_graph.datasets.physionet2012 import PHYSIONET2012_FEATURES, load_physionet2012
from recourse_graph.datasets.physionet2019 import PHYSIONET2019_FEATURES, load_physionet2019
from recourse_graph.datasets.simulated import ICU_FEATURES, make_icu

__all__ = [
    "ICU_FEATURES",
    "PHYSIONET2012_FEATURES",
    "PHYSIONET2019_FEATURES",
    "load_physionet2012",
    "load_physionet2019",
    "make_icu",
]
