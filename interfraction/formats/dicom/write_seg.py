"""Structures are written as a DICOM Segmentation (SEG), which highdicom encodes."""

from collections.abc import Sequence
from dataclasses import replace

import highdicom
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from interfraction.errors import InputError
from interfraction.formats.dicom.header import MANUFACTURER
from interfraction.formats.dicom.planes import Planes
from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.dicom.slices import EVEN_WITHIN
from interfraction.formats.dicom.writing import decimals, derived_from, item, reference
from interfraction.imaging.raster import mask_of
from interfraction.imaging.structures import Structure

# SNOMED CT, by the start of a TG-263 name.
_ORGANS = {
    "Bladder": Code("89837001", "SCT", "Bladder"),
    "Rectum": Code("34402009", "SCT", "Rectum"),
    "Prostate": Code("41216001", "SCT", "Prostate"),
    "Femur_Head": Code("2812003", "SCT", "Head of Femur"),
    "Duodenum": Code("38848004", "SCT", "Duodenum"),
    "Stomach": Code("69695003", "SCT", "Stomach"),
    "Bowel_Small": Code("30315005", "SCT", "Small intestine"),
    "Bowel_Large": Code("14742008", "SCT", "Large intestine"),
    "Kidney": Code("64033007", "SCT", "Kidney"),
    "Liver": Code("10200004", "SCT", "Liver"),
    "SpinalCord": Code("2748008", "SCT", "Spinal cord"),
}
_ANATOMY, _TISSUE = Code("91723000", "SCT", "Anatomical Structure"), Code("85756007", "SCT", "Tissue")


def build_seg(structures: Sequence[Structure], series: CtSeries, label: str, is_automatic: bool) -> Dataset:
    """Return binary segments, which may overlap, laid out like the series' own slices. Empty frames are left out."""
    grid, contoured = series.volume.grid, [structure for structure in structures if structure.contours]
    masks = np.zeros((len(contoured), *grid.shape), bool)
    for mask, structure in zip(masks, contoured, strict=True):
        filled = mask_of(structure, grid)
        window = grid.overlap(filled.grid)  # pages of zeros that are never written take no memory
        mask[grid.slices_of(window)] = filled.on(window)
    if not masks.any():
        raise InputError("No contour covers a voxel of the scan, so there is no segmentation to write.")
    planes = replace(Planes.of(series.volume), array=masks).turned(series.attributes.ImageOrientationPatient)
    ours = derived_from(series.attributes, uid.SegmentationStorage, "SEG", label)
    seg = highdicom.seg.Segmentation(
        _source_images(series, planes),
        np.moveaxis(planes.array, 0, -1),
        "BINARY",
        [_segment(number, structure, is_automatic) for number, structure in enumerate(contoured, start=1)],
        *(ours.SeriesInstanceUID, ours.SeriesNumber, ours.SOPInstanceUID, ours.InstanceNumber),
        *(ours.Manufacturer, ours.ManufacturerModelName, ours.SoftwareVersions),
        device_serial_number="0",
        transfer_syntax_uid=uid.ImplicitVRLittleEndian,
    )
    seg.update(ours)
    seg.ContentLabel, seg.ContentCreatorName = label.upper(), ""
    seg.LossyImageCompression = "01" if any(image.lossy for image in series.slices) else "00"
    images = [reference(image.uid) for image in series.slices]
    seg.SourceImageSequence = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = images
    heights = grid.to_index(series.planes_mm)[:, 2]
    for frame in seg.PerFrameFunctionalGroupsSequence:  # each refers to the nearest slice, which may lie beside it
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        distances = np.abs(heights - grid.to_index(frame.PlanePositionSequence[0].ImagePositionPatient)[2])
        source.ReferencedSOPInstanceUID = series.slices[distances.argmin()].uid
        source.SpatialLocationsPreserved = "YES" if distances.min() < EVEN_WITHIN else "NO"
    return seg


def _source_images(series: CtSeries, planes: Planes) -> list[Dataset]:
    """Describe each plane of the even grid as a CT image, with its index in place of a UID.

    The patient is left blank, since highdicom refuses a malformed date or sex and quotes an odd name in a warning.
    """
    grid, (pitch_mm,) = series.volume.grid, decimals(series.volume.grid.spacing_mm[2:])
    blank = "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime"
    return [
        item(
            **dict.fromkeys([*blank.split(), "StudyInstanceUID"], ""),
            SOPClassUID=uid.CTImageStorage,
            SOPInstanceUID=str(k),
            SeriesInstanceUID=series.header.series_uid,
            Modality="CT",
            FrameOfReferenceUID=grid.frame_uid,
            ImagePositionPatient=decimals(planes.origin_mm + k * grid.affine[:3, 2]),
            ImageOrientationPatient=decimals(planes.orientation),
            PixelSpacing=decimals(planes.pitch_mm),
            SliceThickness=pitch_mm,
            SpacingBetweenSlices=pitch_mm,
            Rows=planes.array.shape[-2],
            Columns=planes.array.shape[-1],
        )
        for k in range(grid.shape[0])
    ]


def _segment(number: int, structure: Structure, is_automatic: bool) -> highdicom.seg.SegmentDescription:
    organ = _ORGANS.get(structure.name.removesuffix("_L").removesuffix("_R"))
    colour = highdicom.color.CIELabColor.from_rgb(*structure.colour)
    segment = highdicom.seg.SegmentDescription(
        number, structure.name, _ANATOMY if organ else _TISSUE, organ or _TISSUE, "MANUAL", display_color=colour
    )
    if is_automatic:  # set here, since the constructor would also ask for an algorithm family, which we do not know
        segment.SegmentAlgorithmType, segment.SegmentAlgorithmName = "AUTOMATIC", MANUFACTURER
    if structure.note:
        segment.SegmentDescription = structure.note
    return segment
