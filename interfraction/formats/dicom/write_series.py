"""Writing a volume as a CT series."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from pydicom import Dataset, uid

from interfraction.formats.dicom.header import text
from interfraction.formats.dicom.planes import Planes
from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.dicom.writing import decimals, derived_from, new_uid, save, stamp
from interfraction.imaging.grid import Volume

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


def ct_template(source: Dataset, description: str, position: str) -> Dataset:
    """Everything that the slices of a derived CT series share."""
    template = derived_from(source, uid.CTImageStorage, "CT", description)
    template.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    template.PatientPosition = position
    if body_part := text(source, "BodyPartExamined"):
        template.BodyPartExamined = body_part
    else:
        template.Laterality = ""
    template.KVP = template.AcquisitionNumber = None
    template.SamplesPerPixel, template.PhotometricInterpretation = 1, "MONOCHROME2"
    template.BitsAllocated, template.BitsStored, template.HighBit, template.PixelRepresentation = 16, 16, 15, 1
    template.RescaleIntercept, template.RescaleSlope, template.RescaleType = "0", "1", "HU"
    template.WindowCenter, template.WindowWidth = "40", "400"
    stamp(template, "Content", datetime.now())
    return template


def ct_slices(volume: Volume, template: Dataset) -> Iterator[Dataset]:
    """Fill in the template for each slice in turn, laid out as a scanner would in its patient position."""
    planes = Planes.of(volume).turned(ORIENTATIONS.get(template.PatientPosition, ORIENTATIONS["HFS"]))
    step = volume.grid.affine[:3, 2]
    template.Rows, template.Columns = planes.array.shape[1:]
    template.PixelSpacing = decimals(planes.pitch_mm)
    template.ImageOrientationPatient = decimals(planes.orientation)
    (template.SliceThickness,) = decimals([volume.grid.spacing_mm[2]])
    for k, plane in enumerate(planes.array):
        template.SOPInstanceUID = new_uid()
        template.InstanceNumber = k + 1
        template.ImagePositionPatient = decimals(planes.origin_mm + k * step)
        template.add_new("PixelData", "OW", plane.astype("<i2", copy=False).tobytes())
        yield template


def write_series(volume: Volume, template: Dataset, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in ct_slices(volume, template):
        save(dataset, folder / f"CT{dataset.InstanceNumber:04d}.dcm")


def write_synthetic_ct(volume: Volume, cbct: CtSeries, position: str, derivation: str, folder: Path) -> str:
    """Returns the UID of the new series."""
    day = f" {cbct.header.made_at:%Y-%m-%d}" if cbct.header.made_at else ""
    template = ct_template(cbct.attributes, f"Synthetic CT{day}, not a planning CT", position)
    template.DerivationDescription = derivation
    if cbct.header.made_at:
        stamp(template, "Acquisition", cbct.header.made_at)
    if any(item.lossy for item in cbct.slices):
        template.LossyImageCompression = "01"
    write_series(volume, template, folder)
    return template.SeriesInstanceUID
