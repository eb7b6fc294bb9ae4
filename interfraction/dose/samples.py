"""A structure is sampled as points that each stand for a small volume.

A structure reaches half a slice beyond its end contours. Between two planes its outline slides from one contour to the
next, while its area follows a parabola through the neighbouring planes, so there are no steps for a gradient to show.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from interfraction.imaging.grid import Array, Grid
from interfraction.imaging.raster import SAME_PLANE_MM, filled_planes
from interfraction.imaging.structures import Structure

POINTS = 60_000
GOLDEN = (5**0.5 - 1) / 2  # whose multiples scatter evenly
FINEST_MM, COARSEST_MM, MOST_PIXELS_ACROSS = 0.02, 2.5, 500


@dataclass(frozen=True, eq=False)
class Samples:
    """Samples are points within a structure, each with the volume that it stands for."""

    points_mm: Array  # (3, n)
    weights_cc: Array

    @property
    def volume_cc(self) -> float:
        """Return the structure's volume, which is the sum of the weights."""
        return float(self.weights_cc.sum(dtype=float))


def samples_of(structure: Structure, pitch_mm: float, slices_mm: Array | None = None) -> Samples:
    """Sample a structure. `pitch_mm` is the slice thickness of one with too few planes to show it.

    `slices_mm` has a point of each of the image's slices, if those are uneven.
    """
    axes, area_mm2 = _axes(structure)
    along = np.concatenate(structure.contours) @ axes
    span = np.ptp(along, axis=0)
    volume_mm3 = area_mm2 * max(span[2] / max(len(np.unique(along[:, 2].round(1))) - 1, 1), pitch_mm * (span[2] < 0.1))
    pixel = max(np.clip(np.cbrt(volume_mm3 / POINTS), FINEST_MM, COARSEST_MM), span[:2].max() / MOST_PIXELS_ACROSS)
    affine = np.eye(4)
    affine[:3, :3] = axes * (pixel, pixel, pitch_mm)
    lattice = Grid((1, 1, 1), affine, slices_mm=slices_mm)
    planes, heights, low, high, window = filled_planes(structure, lattice, partial=True)
    joined = np.r_[False, np.abs(high[:-1] - low[1:]) < SAME_PLANE_MM / 10, False]
    inner, edges = zip(*map(_inner_points, planes), strict=True)
    bends = _bends(planes.sum((1, 2), dtype=float), heights, joined)
    parts = []
    for k, plane in enumerate(planes):
        caps = [(low[k], heights[k])] * (not joined[k]) + [(heights[k], high[k])] * (not joined[k + 1])
        parts += [_columns(inner[k], plane, np.ones(plane.shape), *cap, pixel) for cap in caps]
        if joined[k + 1]:
            pair = slice(k, k + 2)
            parts += _between(planes[pair], inner[pair], edges[pair], heights[pair], bends[k], pixel)
    found = np.concatenate(parts, axis=1)
    corner = window.affine[:3, 3] - axes[:, 2] * (window.affine[:3, 3] @ axes[:, 2])
    points = (axes * (pixel, pixel, 1)).astype(np.float32) @ found[:3] + corner[:, None].astype(np.float32)
    return Samples(points, found[3] * np.float32(pixel**2 / 1000))


def _axes(structure: Structure) -> tuple[Array, float]:
    """Return two directions in the contours' planes and their normal, as columns, and the contours' total area."""
    loops = (loop - loop[0] for loop in structure.contours)
    areas = np.array([(product := loop[:-1].T @ loop[1:]) - product.T for loop in loops])[:, (1, 2, 0), (2, 0, 1)] / 2
    sizes = np.linalg.norm(areas, axis=1)
    normal = (areas * np.sign(areas @ areas[sizes.argmax()])[:, None]).sum(0) if sizes.any() else np.array([0, 0, 1.0])
    normal /= np.linalg.norm(normal)
    across = np.cross(np.eye(3)[(np.abs(normal).argmax() + 2) % 3], normal)
    # Turned, so that the points do not line up with a dose grid and all read the same few doses.
    across = across + GOLDEN * np.cross(normal, across)
    across /= np.linalg.norm(across)
    return np.column_stack([across, np.cross(normal, across), normal]), float(sizes.sum())


def _bends(areas: Array, heights: Array, joined: Array) -> Array:
    """Return each gap's square term of the flatter of the two parabolas that span it, or 0 where they disagree."""
    slopes = np.where(joined[1:-1], np.diff(areas) / np.diff(heights), np.nan)
    terms = np.r_[np.nan, np.diff(slopes) / (heights[2:] - heights[:-2]), np.nan]
    least, most = np.fmin(terms[:-1], terms[1:]), np.fmax(terms[:-1], terms[1:])
    return np.nan_to_num(np.clip(0, least, most))


def _inner_points(plane: Array) -> tuple[Array, Array]:
    """Return the middle of what each pixel holds, as (x, y), and each pixel's distance from the contour."""
    points = np.indices(plane.shape, np.float32)[::-1]
    padded, is_cut = np.pad(plane, 1), (plane > 0) & (plane < 1)
    inward = np.stack([padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]])
    rim = inward[:, is_cut]
    points[:, is_cut] += rim / np.maximum(np.hypot(*rim), 1e-6) * (1 - plane[is_cut]) / 2
    return points, ndimage.distance_transform_edt(~(is_cut | inward.any(0))) if plane.any() else np.ones(plane.shape)


def _between(
    planes: Array, inner: tuple[Array, ...], edges: tuple[Array, ...], ends: Array, bend: float, pixel: float
) -> list[Array]:
    """What both planes hold fills the gap. The rest reaches further the nearer it lies to the other's contour."""
    (low, high), common = ends, planes.min(0)
    bulge = float(np.clip(-bend * (high - low) ** 2 / max(float(np.ptp(planes, axis=0).sum()), 1e-9), -1, 1))
    parts = [_columns(np.where(planes[0] < planes[1], *inner), common, np.ones(common.shape), low, high, pixel)]
    for own, (start, end) in enumerate(((low, high), (high, low))):
        rest, reach = planes[own] - common, np.zeros(common.size)
        at = np.flatnonzero(rest)
        depth, gap = edges[own].flat[at] + planes[own].flat[at], edges[1 - own].flat[at] + 1 - planes[1 - own].flat[at]
        # Ties, as along a straight side, are broken in a scattered order, so that neither end is favoured.
        at = at[np.argsort(depth / (depth + gap) + (at * GOLDEN % 1) * 1e-4)]
        shares = rest.flat[at]
        rank = (shares.cumsum(dtype=float) - shares / 2) / max(shares.sum(dtype=float), 1e-9)
        reach[at] = 2 * rank / (1 - bulge + np.sqrt((1 - bulge) ** 2 + 4 * bulge * rank))
        parts.append(_columns(inner[own], rest, reach.reshape(common.shape), start, end, pixel))
    return parts


def _columns(points: Array, shares: Array, reach: Array, start: float, end: float, pixel: float) -> Array:
    """Return rows of x, y, height and weight, for columns that rise from `start` by a part of the way to `end`."""
    at, layers = np.flatnonzero(shares), int(np.clip(np.ceil(abs(end - start) / pixel), 1, 200))
    filled = np.clip(reach.flat[at] * layers - np.arange(layers)[:, None], 0, 1)
    layer, column = np.nonzero(filled)
    filled, at, step = filled[layer, column], at[column], (end - start) / layers
    x, y = points[0].flat[at], points[1].flat[at]
    heights = start + step * (layer + filled * (at * GOLDEN % 1))
    return np.array([x, y, heights, shares.flat[at] * filled * abs(step)], np.float32)
