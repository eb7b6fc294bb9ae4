"""CT slices are read one by one, and checked for making a whole series."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.formats.dicom.files import parsing
from interfraction.formats.dicom.header import text
from interfraction.formats.dicom.pixels import is_lossy, read_pixels
from interfraction.formats.dicom.planes import Planes
from interfraction.imaging.grid import Array, Grid

LOWEST_HU = -1024
MOST_SLICES = 2000
FEWEST_SLICES = 8
FEWEST_PHASES = 3
WIDEST_SLICE = 2048
SHORTEST_SCAN_MM = 100.0  # a CBCT that is shorter may lack slices at one end
SAME_POSITION_MM = 0.05
EVEN_WITHIN = 0.05  # of a slice


@dataclass(frozen=True)
class Slice:
    """A slice's geometry is turned so that its rows run to the patient's left and its columns to the back."""

    uid: str
    frame_uid: str
    number: int | None
    shape: tuple[int, int]
    origin_mm: tuple[float, ...]
    across_mm: tuple[float, ...]  # the step to the next column
    down_mm: tuple[float, ...]  # the step to the next row
    thickness_mm: float | None
    lossy: bool
    digest: str  # of the HU values, so it does not depend on UIDs or the transfer syntax


def read_slice(dataset: Dataset) -> tuple[Slice, Array]:
    """Return a slice's geometry and its HU, laid out alike in all eight patient positions."""
    with parsing("The image"):
        planes = Planes.read(dataset, _hounsfield_units(dataset)).turned()
        hu = np.ascontiguousarray(planes.array)
        number, thickness = dataset.get("InstanceNumber"), dataset.get("SliceThickness")
        geometry = Slice(
            uid=text(dataset, "SOPInstanceUID"),
            frame_uid=text(dataset, "FrameOfReferenceUID"),
            number=int(number) if isinstance(number, int) else None,
            shape=(hu.shape[0], hu.shape[1]),
            origin_mm=tuple(planes.origin_mm.tolist()),
            across_mm=tuple(planes.across_mm.tolist()),
            down_mm=tuple(planes.down_mm.tolist()),
            thickness_mm=float(thickness) if isinstance(thickness, float) and 0 < thickness < 100 else None,
            lossy=is_lossy(dataset),
            digest=hashlib.sha256(hu.data).hexdigest()[:32],
        )
        return geometry, hu


def _hounsfield_units(dataset: Dataset) -> Array:
    if max(dataset.Rows, dataset.Columns) > WIDEST_SLICE:
        raise InputError(f"The image is wider than the limit of {WIDEST_SLICE} pixels.")
    if int(dataset.get("NumberOfFrames") or 1) != 1 or dataset.SamplesPerPixel != 1:
        raise InputError("The image is not a single grey-scale slice.")
    if dataset.get("RescaleSlope") is None or dataset.get("RescaleIntercept") is None:
        raise InputError("The image has no rescale slope or intercept, so its HU are unknown.")
    slope, intercept = float(dataset.RescaleSlope), float(dataset.RescaleIntercept)
    if not (0 < abs(slope) < 1e4 and abs(intercept) < 1e6):
        raise InputError("The image's rescale slope or intercept is impossible.")
    hu = read_pixels(dataset).reshape(dataset.Rows, dataset.Columns).astype(np.float32)
    hu *= slope
    hu += intercept
    return np.rint(hu.clip(LOWEST_HU, 32767, out=hu), out=hu).astype(np.int16)


def heights_mm(slices: Sequence[Slice]) -> Array:
    """Return each slice's distance along the normal, which points to the head."""
    normal = np.cross(slices[0].across_mm, slices[0].down_mm)
    return np.array([item.origin_mm for item in slices]) @ (normal / np.linalg.norm(normal))


def even_count(heights: Array) -> int:
    """Return how many even planes represent some rising heights: as many, or else enough for their finest pitch."""
    count, length = len(heights), heights[-1] - heights[0]
    pitch = length / (count - 1)
    if np.abs(heights - np.linspace(heights[0], heights[-1], count)).max() < EVEN_WITHIN * pitch:
        return count
    return round(length / max(np.diff(heights).min(), pitch / 3)) + 1


def grid_of(ordered: Sequence[Slice]) -> Grid:
    """Return the even grid that spans a stack of slices."""
    first, last, heights = ordered[0], ordered[-1], heights_mm(ordered)
    count = even_count(heights)
    # With a tilted gantry the step between slices is not along their normal, and the grid is sheared.
    step = np.subtract(last.origin_mm, first.origin_mm) / (count - 1)
    affine = np.eye(4)
    affine[:3] = np.transpose([first.across_mm, first.down_mm, step, first.origin_mm])
    slices_mm = None if count == len(ordered) else np.array([item.origin_mm for item in ordered])
    return Grid((count, *first.shape), affine, first.frame_uid, slices_mm)


def digest_of(ordered: Sequence[Slice]) -> str:
    """Return a hash that is the same for two exports of one scan, whatever their UIDs."""
    return hashlib.sha256("".join(item.digest for item in ordered).encode()).hexdigest()


def order_slices(slices: Sequence[Slice]) -> list[Slice]:
    """Return the slices from feet to head, each position once. Refuse a series that is not one whole stack.

    In a 4D series one slice stands for each position, with a digest of all its phases.
    """
    if len(slices) > MOST_SLICES:
        raise InputError(f"The series has {len(slices)} slices, and the limit is {MOST_SLICES}.")
    first = slices[0]
    if len({item.frame_uid for item in slices}) > 1:
        raise InputError("The slices lie in different frames of reference; send one scan in each series.")
    steps = np.array([item.across_mm + item.down_mm for item in slices])
    if len({item.shape for item in slices}) > 1 or np.ptp(steps, axis=0).max() > 1e-3:
        raise InputError("The slices differ in size, spacing or orientation; send one scan in each series.")
    normal = np.cross(first.across_mm, first.down_mm)
    if normal[2] < 0.7 * np.linalg.norm(normal):
        raise InputError("The slices are sagittal or coronal; send the axial series.")
    positions = by_position(slices)
    # Phases are alike where nothing moves, so here they are counted by their UIDs.
    counts = Counter(np.round(heights_mm(list({item.uid: item for item in slices}.values())), 1).tolist())
    if is_4d(positions) and len(set(counts.values())) > 1:
        raise InputError("The series is a 4D scan that lacks some phases of some slices; send it again.")
    if not is_4d(positions) and (twice := next((phases for phases in positions if phases[1:]), None)):
        z = twice[0].origin_mm[2]
        raise InputError(f"Two different slices lie at z = {z:.1f} mm; send one scan in each series.")
    ordered = [replace(phases[0], digest=digest_of(phases)) if phases[1:] else phases[0] for phases in positions]
    if len(ordered) > 2:
        _require_no_hole(ordered)
        _require_one_stack(ordered)
    if len(ordered) < FEWEST_SLICES:
        raise InputError(f"The series has only {len(ordered)} of at least {FEWEST_SLICES} slices; send it again.")
    return ordered


def by_position(slices: Sequence[Slice]) -> list[list[Slice]]:
    """Group slices from feet to head. A position has several only if their pixels differ, as breathing phases do."""
    positions: list[dict[str, Slice]] = []
    last = -np.inf
    for height, item in sorted(zip(heights_mm(slices), slices, strict=True), key=lambda pair: (pair[0], pair[1].uid)):
        if height - last > SAME_POSITION_MM:
            positions.append({})
            last = height
        positions[-1].setdefault(item.digest, item)
    return [[found[digest] for digest in sorted(found)] for found in positions]


def is_4d(positions: Sequence[Sequence[Slice]]) -> bool:
    """Say whether a series holds breathing phases, rather than a few slices that were sent again."""
    return sum(len(phases) >= FEWEST_PHASES for phases in positions) > len(positions) / 4


def _require_no_hole(ordered: list[Slice]) -> None:
    """Tell a missing slice from a scan whose pitch changes."""
    gaps = np.diff(heights_mm(ordered))
    beside = np.pad(gaps, 1, mode="reflect")
    stands_out = gaps > 1.9 * np.maximum(beside[:-2], beside[2:])
    numbers = np.diff([np.nan if item.number is None else item.number for item in ordered])
    thickness = np.array([item.thickness_mm or gaps.min() for item in ordered])
    if (numbers > 0).all() or (numbers < 0).all():
        unexplained = np.abs(numbers) > np.abs(numbers).min()
        # Every other slice lost leaves even gaps, but both the numbers and the thickness show it.
        unexplained_and_even = (np.abs(numbers) > 1) & (gaps > 1.9 * thickness[1:])
    else:
        unexplained = gaps > 1.5 * np.maximum(thickness[:-1], thickness[1:])
        unexplained_and_even = np.zeros(len(gaps), bool)
    holes = np.flatnonzero(stands_out | (unexplained & (gaps > 1.4 * gaps.min())) | unexplained_and_even)
    if len(holes):
        k = holes[0]
        below, above = ordered[k].origin_mm[2], ordered[k + 1].origin_mm[2]
        lost = max(round(gaps[k] / min(beside[k], beside[k + 2], gaps[k] / 2)) - 1, 1)
        one = f"Slice at z = {(below + above) / 2:.1f} mm is missing"
        where = one if lost == 1 else f"{lost} slices between z = {below:.1f} and {above:.1f} mm are missing"
        others = f", and the series has {len(holes) - 1} more gaps" if len(holes) > 1 else ""
        raise InputError(f"{where}{others}; send the series again.")


def _require_one_stack(ordered: list[Slice]) -> None:
    origins, heights = np.array([item.origin_mm for item in ordered]), heights_mm(ordered)
    along = (heights - heights[0]) / (heights[-1] - heights[0])
    stray = np.linalg.norm(origins - origins[0] - along[:, None] * (origins[-1] - origins[0]), axis=1)
    if stray.max() > 0.5:
        z = ordered[int(stray.argmax())].origin_mm[2]
        raise InputError(f"Slice at z = {z:.1f} mm is out of line with the others; send the series again.")
