"""Pixels are placed in the patient here, and turned between a scanner's layout and ours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.imaging.grid import Array, Volume

# The directions of a row and of a column, as a scanner stores them in each patient position.
ORIENTATIONS = {
    "HFS": (1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFS": (-1, 0, 0, 0, 1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
    "FFDL": (0, 1, 0, 1, 0, 0),
    "FFDR": (0, -1, 0, -1, 0, 0),
}


@dataclass(frozen=True, eq=False)
class Planes:
    """Planes are one image or a stack of them, placed in the patient. The last two axes are rows and columns."""

    array: Array
    origin_mm: Array  # of the first plane's first pixel
    across_mm: Array  # the step to the next column
    down_mm: Array  # the step to the next row

    @classmethod
    def read(cls, dataset: Dataset, pixels: Array) -> Self:
        """Place pixels by an image's own attributes, refusing a missing or impossible geometry."""
        for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "FrameOfReferenceUID"):
            if not dataset.get(keyword):
                raise InputError(f"The image has no {keyword}, so it cannot be placed in the patient.")
        origin = np.array(dataset.ImagePositionPatient, float).reshape(3)
        axes = np.array(dataset.ImageOrientationPatient, float).reshape(2, 3)
        pitch = np.array(dataset.PixelSpacing, float).reshape(2)
        square = np.allclose(axes @ axes.T, np.eye(2), atol=0.01)
        if not (square and (np.abs(origin) < 1e4).all() and ((pitch >= 0.05) & (pitch <= 20)).all()):
            raise InputError("The image's position, orientation or pixel spacing is impossible.")
        return cls(pixels, origin, axes[0] * pitch[1], axes[1] * pitch[0])

    @classmethod
    def of(cls, volume: Volume) -> Self:
        """Return the slices of a volume."""
        across, down, _, origin = volume.grid.affine[:3].T
        return cls(volume.array, origin, across, down)

    @property
    def pitch_mm(self) -> Array:
        """Return the distance between rows and then between columns, as in Pixel Spacing."""
        return np.linalg.norm([self.down_mm, self.across_mm], axis=1)

    @property
    def orientation(self) -> Array:
        """Return the direction cosines of a row and of a column, as in Image Orientation (Patient)."""
        down_mm, across_mm = self.pitch_mm
        return np.concatenate([self.across_mm / across_mm, self.down_mm / down_mm])

    def turned(self, orientation: ArrayLike = ORIENTATIONS["HFS"]) -> Self:
        """Return the same pixels, swapped and mirrored to lie as nearly as they can in an Image Orientation."""
        array, origin, across, down = self.array, self.origin_mm, self.across_mm, self.down_mm
        wanted, present = np.reshape(orientation, (2, 3)), self.orientation.reshape(2, 3)
        if abs(present[0] @ wanted[0]) < abs(present[1] @ wanted[0]):
            array, across, down = array.swapaxes(-1, -2), down, across
        if across @ wanted[0] < 0:
            array, origin, across = array[..., ::-1], origin + across * (array.shape[-1] - 1), -across
        if down @ wanted[1] < 0:
            array, origin, down = array[..., ::-1, :], origin + down * (array.shape[-2] - 1), -down
        return type(self)(array, origin, across, down)
