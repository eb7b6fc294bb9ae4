"""The phantom in 20 slices of 6 mm, for tests that are not of accuracy. A scan's cost is mostly by the slice."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tests.kit import objects

HEIGHTS = np.arange(-57.0, 60, 6)
ct_series = partial(objects.ct_series, heights=HEIGHTS, SliceThickness="6")
cbct_series = partial(objects.cbct_series, heights=HEIGHTS, SliceThickness="6")


@dataclass
class Case(objects.Case):
    """A plan and a scan of the unchanged phantom."""

    ct: list = field(default_factory=ct_series)

    def __post_init__(self):
        self.cbct = self.cbct or cbct_series(self.ct)
        super().__post_init__()
