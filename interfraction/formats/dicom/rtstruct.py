"""An RT Structure Set is read into structures."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from interfraction.errors import InputError
from interfraction.formats.dicom.files import parsing
from interfraction.formats.dicom.header import Header, ObjectKind, read_header, referenced_uids, text
from interfraction.formats.dicom.series import CtSeries
from interfraction.imaging.grid import Array
from interfraction.imaging.structures import Structure, StructureSet

MOST_POINTS = 20_000_000
CLOSED_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")


@dataclass(frozen=True, eq=False)
class RtStruct:
    """An RT Structure Set holds structures, and refers to the images that they were drawn on."""

    structures: StructureSet
    header: Header
    label: str
    series_uids: tuple[str, ...]
    image_uids: tuple[str, ...]


def read_rtstruct(dataset: Dataset) -> RtStruct:
    """Read the closed contours of a structure set, which must lie in one frame of reference."""
    header = read_header(dataset)
    if header.kind is not ObjectKind.STRUCTURES:
        raise InputError("The object is not an RT Structure Set.")
    with parsing("The structure set"):
        if "StructureSetROISequence" not in dataset or "ROIContourSequence" not in dataset:
            raise InputError("The structure set is truncated: it ends before its contours; send it again.")
        references = dataset.get("ReferencedFrameOfReferenceSequence") or ()
        frames = {text(roi, "ReferencedFrameOfReferenceUID") for roi in dataset.StructureSetROISequence} - {""}
        frames = frames or {text(item, "FrameOfReferenceUID") for item in (*references, dataset)} - {""}
        if len(frames) != 1:
            raise InputError(f"The structure set lies in {len(frames)} frames of reference; export it on one scan.")
        (frame_uid,) = frames
        series = [
            item
            for reference in references
            if text(reference, "FrameOfReferenceUID") == frame_uid
            for study in reference.get("RTReferencedStudySequence") or ()
            for item in study.get("RTReferencedSeriesSequence") or ()
        ]
        return RtStruct(
            structures=StructureSet(_structures(dataset), frame_uid),
            header=header,
            label=text(dataset, "StructureSetLabel"),
            series_uids=tuple(filter(None, (text(item, "SeriesInstanceUID") for item in series))),
            image_uids=tuple(image for item in series for image in referenced_uids(item, "ContourImageSequence")),
        )


def _structures(dataset: Dataset) -> tuple[Structure, ...]:
    """Join the three sequences on the ROI number; any of them may lack an ROI."""
    rois = {int(roi.ROINumber): roi for roi in dataset.StructureSetROISequence}
    if len(rois) < len(dataset.StructureSetROISequence):
        raise InputError("Two ROIs of the structure set have the same number; export it again.")
    observed = {item.get("ReferencedROINumber"): item for item in dataset.get("RTROIObservationsSequence") or ()}
    drawn: dict[int, list[Dataset]] = {number: [] for number in rois}
    for item in dataset.ROIContourSequence:
        drawn.setdefault(int(item.ReferencedROINumber), []).append(item)
    structures, points = [], 0
    for number, items in drawn.items():
        roi, observation = rois.get(number, Dataset()), observed.get(number, Dataset())
        closed = [
            contour
            for item in items
            for contour in item.get("ContourSequence") or ()
            if text(contour, "ContourGeometricType") in CLOSED_TYPES and "ContourData" in contour
        ]
        # The same contour twice would cancel itself out.
        contents = dict.fromkeys(_content(contour) for contour in closed)
        points += sum(content.count(b"\\") + 1 for content in contents) // 3
        if points > MOST_POINTS:
            raise InputError(f"The structure set has more than the limit of {MOST_POINTS:,} contour points.")
        name = text(roi, "ROIName") or text(observation, "ROIObservationLabel") or f"ROI {number}"
        colour = (items[0].get("ROIDisplayColor") if items else None) or Structure.colour
        red, green, blue = np.resize(np.clip(np.array(colour, int), 0, 255), 3).tolist()
        slab_mm = closed[0].get("ContourSlabThickness") if closed else None
        structures.append(
            Structure(
                name=name,
                contours=tuple(c for content in contents if len(c := _points(content, name)) >= 3),
                kind=text(observation, "RTROIInterpretedType"),
                colour=(red, green, blue),
                note=text(roi, "ROIDescription"),
                slab_mm=float(slab_mm) if slab_mm and 0 < slab_mm < 100 else None,
            )
        )
    return tuple(structures)


def _content(contour: Dataset) -> bytes:
    """Return Contour Data as it was sent: pydicom's own decoding makes an object of every number, and is slow."""
    value = contour.get_item("ContourData").value or b""
    return value.strip(b" \0") if isinstance(value, bytes) else "\\".join(map(str, value)).encode()


def _points(content: bytes, name: str) -> Array:
    values = np.array(content.split(b"\\") if content else [], float)
    if len(values) % 3 or not (np.abs(values) < 1e4).all():
        raise InputError(f"A contour of {name!r} has impossible coordinates; export the structure set again.")
    return values.reshape(-1, 3)


def require_drawn_on(rtstruct: RtStruct, series: CtSeries, scan_name: str) -> None:
    """Refuse a structure set of another patient or frame than a series."""
    rtstruct.header.identity.require_same(series.header.identity, "The structure set", scan_name)
    if rtstruct.structures.frame_uid != series.volume.grid.frame_uid:
        raise InputError(f"The structure set lies in another frame of reference than {scan_name}.")
