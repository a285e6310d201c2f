"""If one mixing layer distinguishes tokens, feed-forward layers after it are enough."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from ..figures import Exhibit
from ..store.view import View
from .lp_error import LpError, measured


@dataclass(frozen=True)
class OneLayer(LpError):
    def errors(self, view: View) -> pd.DataFrame:
        rows = measured(view, "model.extra_mlps", "parameters")
        # A model that leaves the key out has none, and a baseline has no depth.
        extra = rows.pop("model.extra_mlps").replace("", "0").astype(int)
        rows.insert(rows.columns.get_loc("depth") + 1, "mlps", rows.depth + extra)
        return rows

    def exhibits(self, view: View) -> Iterator[Exhibit]:
        yield from self.against(view, "one_layer", "mlps", "feed-forward layers")
