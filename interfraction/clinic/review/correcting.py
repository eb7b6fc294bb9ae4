"""A version's contours slice by slice, as the viewer draws them, and a person's corrections to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from interfraction.clinic.accounts import checked_name
from interfraction.clinic.export.placing import on_slices
from interfraction.clinic.review.in_force import unapprove
from interfraction.clinic.review.reviewing import changing, choose_version
from interfraction.db import Database, Session
from interfraction.db.audit import AuditAction, record
from interfraction.db.contours import grid_of_series, planes_of_series, set_row, structures_of
from interfraction.db.models import Origin, Series, StoredStructureSet
from interfraction.errors import InputError
from interfraction.imaging.grid import Array, Grid
from interfraction.imaging.structures import ReviewMark, Structure

Loops = Sequence[Sequence[Sequence[float]]]
MOST_POINTS, BEYOND_MM = 100_000, 100


class Slices:
    """These are a scan's slices. On one, a loop is (n, 2) points in mm along rows and columns, from its first pixel."""

    def __init__(self, session: Session, series: Series) -> None:
        self.grid, self.planes_mm = grid_of_series(series), planes_of_series(session, series)
        self.heights = self.grid.to_index(self.planes_mm)[:, 2]

    def placed(self, contours: StoredStructureSet) -> list[Structure]:
        """Return a structure set's structures, on these slices."""
        level = Grid.axial(self.grid.shape, self.grid.affine[:3, 3], self.grid.spacing_mm)  # as a synthetic CT is
        return [on_slices(item, self.grid, self.planes_mm, level) for item in structures_of(contours)]

    def slice_of(self, contour: Array) -> int:
        """Return the number of the slice nearest to a contour."""
        return int(np.abs(self.heights - self.grid.to_index(contour[0])[2]).argmin())

    def loops(self, structure: Structure) -> dict[int, list[Array]]:
        """Return a structure's loops, by slice."""
        found: dict[int, list[Array]] = {}
        for contour in structure.contours:
            flat = self.grid.to_index(contour)[:, :2] * self.grid.spacing_mm[:2]
            found.setdefault(self.slice_of(contour), []).append(flat)
        return found

    def redrawn(self, structure: Structure, edits: Mapping[int, Loops]) -> Structure:
        """Return a structure with the loops of some slices replaced, marked as corrected or rejected."""
        if not set(edits) <= set(range(len(self.heights))):
            raise InputError("A correction lies on a slice that the scan does not have.")
        contours = [contour for contour in structure.contours if self.slice_of(contour) not in edits]
        for number, loops in edits.items():
            for loop in checked_loops(loops, self.grid):
                index = np.column_stack([loop / self.grid.spacing_mm[:2], np.full(len(loop), self.heights[number])])
                contours.append(self.grid.to_mm(index))
        # A stated thickness keeps a slice that was emptied from being filled by its neighbours.
        is_even = np.allclose(np.diff(self.heights), 1, atol=0.02)
        has_gap = (np.diff(sorted(set(map(self.slice_of, contours)))) > 1).any()
        common_mm = None if isinstance(structure.slab_mm, tuple) else structure.slab_mm
        slab_mm = float(self.grid.spacing_mm[2]) if is_even and has_gap else common_mm
        mark = ReviewMark.CORRECTED if contours else ReviewMark.REJECTED
        return replace(structure, contours=tuple(sorted(contours, key=self.slice_of)), review=mark, slab_mm=slab_mm)


def checked_loops(loops: Loops, grid: Grid, fewest: int = 3) -> list[Array]:
    """Return loops from a browser as arrays, and refuse any that lie far outside the image."""
    arrays, far_mm = [np.array(loop, float) for loop in loops], grid.size[:2] * grid.spacing_mm[:2] + BEYOND_MM
    if sum(map(len, arrays)) > MOST_POINTS or not all(
        loop.shape[1:] == (2,) and len(loop) >= fewest and ((loop > -BEYOND_MM) & (loop < far_mm)).all()
        for loop in arrays
    ):
        raise InputError("A correction must lie within the image.")
    return arrays


def correct(
    database: Database, scan_id: int, by: str, number: int, edits: Mapping[str, Mapping[int, Loops]], seen: str
) -> list[str]:
    """Store a new version with some slices redrawn. Returns the destinations that have the approval which it voids."""
    by = checked_name(by)
    with changing(database, scan_id, seen) as (session, scan):
        slices = Slices(session, scan.series)
        drawn = slices.placed(choose_version(scan, number).contours)
        if not edits or any([item.name for item in drawn].count(name) != 1 for name in edits):
            raise InputError("A correction must name one structure of the version that it corrects.")
        drawn = [slices.redrawn(item, edits[item.name]) if item.name in edits else item for item in drawn]
        voids = "; voids the approval" if scan.series.truth else ""
        record(session, by, AuditAction.CORRECTED, scan, f"{', '.join(edits)}, from version {number}{voids}")
        holders = unapprove(scan, f"{by} corrected the contours.")
        scan.series.structure_sets.append(set_row(scan.series, Origin.EDITED, by, "Corrected", drawn))
        return holders
