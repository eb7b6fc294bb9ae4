"""Structures and grids to and from their rows."""

import numpy as np

from interfraction.db.models import Contour, Series, StructureSet
from interfraction.imaging.grid import Grid
from interfraction.imaging.structures import Structure


def contour_row(structure: Structure) -> Contour:
    return Contour(
        name=structure.name,
        kind=structure.kind,
        colour=list(structure.colour),
        note=structure.note,
        slab_mm=structure.slab_mm,
        loop_sizes=[len(loop) for loop in structure.contours],
        points=b"".join(loop.astype("<f4").tobytes() for loop in structure.contours),
    )


def structures_of(structure_set: StructureSet) -> list[Structure]:
    structures = []
    for row in structure_set.contours:
        points = np.frombuffer(row.points, "<f4").reshape(-1, 3).astype(float)
        loops = tuple(np.split(points, np.cumsum(row.loop_sizes, dtype=int))[:-1])
        red, green, blue = row.colour
        structures.append(Structure(row.name, loops, row.kind, (red, green, blue), row.note, row.slab_mm))
    return structures


def store_grid(series: Series, grid: Grid) -> None:
    series.grid = {"shape": grid.shape, "affine": grid.affine.tolist()}


def grid_of_series(series: Series) -> Grid:
    return Grid(tuple(series.grid["shape"]), np.array(series.grid["affine"]), series.frame_uid)
