"""Volumes to and from NIfTI files."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from interfraction.imaging.grid import Volume


def write_nifti(volume: Volume, path: Path) -> None:
    """The grid's axes must be at right angles."""
    grid, array = volume.grid, volume.array
    image = sitk.GetImageFromArray(array.astype(np.uint8) if array.dtype == bool else array)
    image.SetSpacing(grid.spacing_mm.tolist())
    image.SetOrigin(grid.affine[:3, 3].tolist())
    image.SetDirection((grid.affine[:3, :3] / grid.spacing_mm).ravel().tolist())
    try:
        sitk.WriteImage(image, path)
    except RuntimeError as error:
        raise OSError(0, "The file cannot be written", str(path)) from error
