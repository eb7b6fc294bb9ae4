"""This is the interface of a dose method.

A method is one module in `interfraction/pipeline/dose_engines/` that defines one subclass of `DoseEngine`. The module's
name is what the `dose_engine` setting accepts.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache

from pydicom import Dataset

from interfraction.imaging.grid import Array, Volume
from interfraction.pipeline.discovery import engine_in
from interfraction.pipeline.plan import PreparedPlan


@dataclass(frozen=True, eq=False)
class DoseInputs:
    """A dose method is given the plan with its dose, and the day's anatomy with the place where it was treated."""

    plan: PreparedPlan  # `plan.ct.volume` is the planning CT
    rtplan: Dataset | None  # None unless exactly one RT Plan fits
    planned: Volume  # the whole plan's dose in Gy, in the plan's frame
    synthetic_ct: Volume  # in the scan's frame
    scan_to_plan: Array  # the treatment match, as a 4 x 4 matrix


class DoseEngine(ABC):
    """A dose method says what dose the room delivered on one day. The pipeline makes DVHs and sums from that."""

    basis: str  # is shown with every table of doses, and completes the sentence "This is ..."

    @abstractmethod
    def dose_of_the_day(self, inputs: DoseInputs) -> Array:
        """Return the dose in Gy on the planned dose's grid, as if every fraction of the plan went like this one.

        An `InputError` leaves the day with no dose, and its message is shown as the reason.
        """


@cache
def dose_engine(name: str) -> DoseEngine:
    """Return the dose method of this name, or refuse."""
    return engine_in("interfraction.pipeline.dose_engines", name, DoseEngine)
