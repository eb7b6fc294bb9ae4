"""Maps are written as MetaImage (`.mha`) files, for ITK and 3D Slicer. `contour` must run without SimpleITK."""

from pathlib import Path

import numpy as np

from interfraction.imaging.grid import Array, Grid

_OPENING = b"Comment = Interfraction\n"


def write_metaimage(values: Array, grid: Grid, path: Path) -> None:
    """Write a scalar map (z, y, x), or a map of vectors (3, z, y, x), in LPS millimetres."""
    channels = values.reshape(-1, *grid.shape)
    header = {
        "ObjectType": ["Image"],
        "NDims": [3],
        "BinaryData": [True],
        "BinaryDataByteOrderMSB": [False],
        "TransformMatrix": (grid.affine[:3, :3] / grid.spacing_mm).T.ravel().tolist(),
        "Offset": grid.affine[:3, 3].tolist(),
        "ElementSpacing": grid.spacing_mm.tolist(),
        "DimSize": grid.size.tolist(),
        "ElementNumberOfChannels": [len(channels)],
        "ElementType": ["MET_FLOAT"],
        "ElementDataFile": ["LOCAL"],
    }
    lines = "".join(f"{key} = {' '.join(map(str, items))}\n" for key, items in header.items())
    path.write_bytes(_OPENING + lines.encode() + np.moveaxis(channels, 0, -1).astype("<f4").tobytes())


def is_our_metaimage(path: Path) -> bool:
    """Tell whether `write_metaimage` wrote a file."""
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING
