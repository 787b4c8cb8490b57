"""What pandas 3 has and pandas 2 lacks."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

try:
    from pandas.api.internals import create_dataframe_from_blocks as frame_from_blocks
except ImportError:  # these internals are safe to use, as pandas 2 will not change again
    from pandas.core.internals import BlockManager, make_block

    def frame_from_blocks(blocks: Any, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
        parts = [make_block(cells, places, ndim=2) for cells, places in blocks]
        manager = BlockManager(parts, [columns, index])
        return pd.DataFrame._from_mgr(manager, manager.axes)


def text_dtype(storage: str, nullable: bool) -> Any:
    """The `string` dtype if nullable, else `str`; pandas 2.2 keeps the latter in objects."""
    storage = storage.removesuffix("_numpy") if find_spec("pyarrow") else "python"
    if nullable:
        return pd.StringDtype(storage)
    try:
        return pd.StringDtype(storage, np.nan)
    except TypeError:
        return np.dtype(object)
