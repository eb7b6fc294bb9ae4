"""Pixels with their place in the patient, and turning them between a scanner's layout and ours."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.imaging.grid import Array, Volume

HEAD_FIRST_SUPINE = (1, 0, 0, 0, 1, 0)


@dataclass(frozen=True, eq=False)
class Planes:
    """One plane or a stack of them. The array's last two axes are rows and columns."""

    array: Array
    origin_mm: Array  # of the first plane's first pixel
    across_mm: Array  # the step to the next column
    down_mm: Array  # the step to the next row

    @classmethod
    def read(cls, dataset: Dataset, pixels: Array) -> Self:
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
        across, down, _, origin = volume.grid.affine[:3].T
        return cls(volume.array, origin, across, down)

    @property
    def pitch_mm(self) -> Array:
        """Between rows, then between columns, as in Pixel Spacing."""
        return np.linalg.norm([self.down_mm, self.across_mm], axis=1)

    @property
    def orientation(self) -> Array:
        down_mm, across_mm = self.pitch_mm
        return np.concatenate([self.across_mm / across_mm, self.down_mm / down_mm])

    def turned(self, orientation: ArrayLike = HEAD_FIRST_SUPINE) -> Self:
        """The same pixels, swapped and mirrored to lie as nearly as they can in an Image Orientation."""
        array, origin, across, down = self.array, self.origin_mm, self.across_mm, self.down_mm
        wanted, present = np.reshape(orientation, (2, 3)), self.orientation.reshape(2, 3)
        if abs(present[0] @ wanted[0]) < abs(present[1] @ wanted[0]):
            array, across, down = array.swapaxes(-1, -2), down, across
        if across @ wanted[0] < 0:
            array, origin, across = array[..., ::-1], origin + across * (array.shape[-1] - 1), -across
        if down @ wanted[1] < 0:
            array, origin, down = array[..., ::-1, :], origin + down * (array.shape[-2] - 1), -down
        return type(self)(array, origin, across, down)
