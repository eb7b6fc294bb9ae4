"""Writing structures as a DICOM Segmentation, one plane at a time so that many structures need little memory."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag
from skimage.color import rgb2lab

from interfraction.errors import InputError
from interfraction.formats.dicom.header import MANUFACTURER
from interfraction.formats.dicom.planes import Planes
from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.dicom.writing import decimals, derived_from, item, new_uid, stamp
from interfraction.imaging.grid import Volume
from interfraction.imaging.raster import mask_of
from interfraction.imaging.structures import Structure

# SNOMED CT, by the start of a TG-263 name.
_ORGANS = {
    "Bladder": ("89837001", "Bladder"),
    "Rectum": ("34402009", "Rectum"),
    "Prostate": ("41216001", "Prostate"),
    "Femur_Head": ("2812003", "Head of Femur"),
    "Duodenum": ("38848004", "Duodenum"),
    "Stomach": ("69695003", "Stomach"),
    "Bowel_Small": ("30315005", "Small intestine"),
    "Bowel_Large": ("14742008", "Large intestine"),
    "Kidney": ("64033007", "Kidney"),
    "Liver": ("10200004", "Liver"),
    "SpinalCord": ("2748008", "Spinal cord"),
}
_TISSUE = ("85756007", "Tissue")


def build_seg(structures: Sequence[Structure], series: CtSeries, label: str, is_automatic: bool) -> Dataset:
    """Binary segments, which may overlap, laid out like the series' own slices. Empty frames are left out."""
    grid, layout = series.volume.grid, np.array(series.attributes.ImageOrientationPatient, float)
    planes = Planes.of(series.volume).turned(layout)
    images = [item(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID=s.uid) for s in series.slices]
    heights = grid.to_index(series.planes_mm)[:, 2]
    dataset = _template(series, planes, label)
    dataset.ReferencedSeriesSequence = [
        item(SeriesInstanceUID=series.header.series_uid, ReferencedInstanceSequence=images)
    ]
    dataset.SegmentSequence, frames = [], []
    pixels, spare = bytearray(), np.zeros(0, bool)
    for number, structure in enumerate((s for s in structures if s.contours), start=1):
        dataset.SegmentSequence.append(_segment(number, structure, is_automatic))
        mask = Planes.of(Volume(mask_of(structure, grid).on(grid), grid)).turned(layout).array
        for k in np.flatnonzero(mask.any(axis=(1, 2))).tolist():
            position = planes.origin_mm + k * grid.affine[:3, 2]
            frames.append(_frame(number, k, position.tolist(), images[int(np.abs(heights - k).argmin())]))
            # Frames follow each other with no padding, so one may end within a byte.
            bits = np.concatenate([spare, mask[k].ravel()])
            whole, spare = np.split(bits, [len(bits) // 8 * 8])
            pixels += np.packbits(whole, bitorder="little").tobytes()
    if not frames:
        raise InputError("No contour covers a voxel of the scan, so there is no segmentation to write.")
    pixels += np.packbits(spare, bitorder="little").tobytes()
    dataset.PerFrameFunctionalGroupsSequence, dataset.NumberOfFrames = frames, len(frames)
    dataset.add_new("PixelData", "OB", bytes(pixels) + bytes(len(pixels) % 2))
    return dataset


def _template(series: CtSeries, planes: Planes, label: str) -> Dataset:
    dataset = derived_from(series.attributes, uid.SegmentationStorage, "SEG", label)
    stamp(dataset, "Content", datetime.now())
    organisation, (pitch_mm,) = new_uid(), decimals([series.volume.grid.spacing_mm[2]])
    measures = item(PixelSpacing=decimals(planes.pitch_mm), SliceThickness=pitch_mm, SpacingBetweenSlices=pitch_mm)
    dataset.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            DeviceSerialNumber="0",
            ContentLabel=label.upper(),
            ContentDescription="",
            ContentCreatorName="",
            SegmentationType="BINARY",
            SegmentsOverlap="UNDEFINED",
            LossyImageCompression="01" if any(s.lossy for s in series.slices) else "00",
            Rows=planes.array.shape[1],
            Columns=planes.array.shape[2],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            PixelRepresentation=0,
            DimensionOrganizationSequence=[item(DimensionOrganizationUID=organisation)],
            DimensionIndexSequence=[
                item(
                    DimensionOrganizationUID=organisation,
                    DimensionIndexPointer=Tag(index),
                    FunctionalGroupPointer=Tag(group),
                )
                for index, group in (
                    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
                    ("ImagePositionPatient", "PlanePositionSequence"),
                )
            ],
            SharedFunctionalGroupsSequence=[
                item(
                    PlaneOrientationSequence=[item(ImageOrientationPatient=decimals(planes.orientation))],
                    PixelMeasuresSequence=[measures],
                )
            ],
        )
    )
    return dataset


def _segment(number: int, structure: Structure, is_automatic: bool) -> Dataset:
    organ = _ORGANS.get(structure.name.removesuffix("_L").removesuffix("_R"))
    lightness, a, b = rgb2lab(np.array(structure.colour) / 255)
    segment = item(
        SegmentNumber=number,
        SegmentLabel=structure.name,
        SegmentAlgorithmType="AUTOMATIC" if is_automatic else "MANUAL",
        SegmentedPropertyCategoryCodeSequence=_code(*(("91723000", "Anatomical Structure") if organ else _TISSUE)),
        SegmentedPropertyTypeCodeSequence=_code(*(organ or _TISSUE)),
        RecommendedDisplayCIELabValue=[
            round(65535 * share) for share in np.clip([lightness / 100, (a + 128) / 255, (b + 128) / 255], 0, 1)
        ],
    )
    if is_automatic:
        segment.SegmentAlgorithmName = MANUFACTURER
    if structure.note:
        segment.SegmentDescription = structure.note
    return segment


def _frame(segment: int, k: int, position_mm: list[float], image: Dataset) -> Dataset:
    source = item(PurposeOfReferenceCodeSequence=_code("121322", "Source image for image processing operation", "DCM"))
    source.update(image)
    derivation = item(SourceImageSequence=[source], DerivationCodeSequence=_code("113076", "Segmentation", "DCM"))
    return item(
        DerivationImageSequence=[derivation],
        FrameContentSequence=[item(DimensionIndexValues=[segment, k + 1])],
        PlanePositionSequence=[item(ImagePositionPatient=decimals(position_mm))],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=segment)],
    )


def _code(value: str, meaning: str, scheme: str = "SCT") -> list[Dataset]:
    return [item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]
