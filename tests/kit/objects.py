"""Small DICOM objects around the phantom."""

import copy
from dataclasses import dataclass, field
from io import BytesIO

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

from tests.kit.phantom import organ_contours, phantom_hu

HEIGHTS = np.arange(-58.5, 60, 3)
POSITIONS = {
    "HFS": (1, 0, 0, 0, 1, 0),
    "HFP": (-1, 0, 0, 0, -1, 0),
    "FFS": (-1, 0, 0, 0, 1, 0),
    "FFP": (1, 0, 0, 0, -1, 0),
    "HFDL": (0, -1, 0, 1, 0, 0),
    "HFDR": (0, 1, 0, -1, 0, 0),
    "FFDL": (0, 1, 0, 1, 0, 0),
    "FFDR": (0, -1, 0, -1, 0, 0),
}
FAR_AWAY = np.array([[1, 0, 0, 30], [0, 1, 0, -120], [0, 0, 1, 390], [0, 0, 0, 1.0]])


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def reference(dataset):
    return item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID)


def new_object(sop_class, modality, like=None, **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        StudyInstanceUID=like.StudyInstanceUID if like else uid.generate_uid(),
        PatientID=like.PatientID if like else "PHANTOM-1",
        PatientName=like.PatientName if like else "Phantom^Asymmetric",
        StudyDate="20260302",
        StudyTime="090000",
        Modality=modality,
        Manufacturer="Test",
    )
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return dataset


def ct_series(
    anatomy=phantom_hu,
    to_phantom=None,
    position="HFS",
    orientation=None,
    heights=HEIGHTS,
    shape=(80, 80),
    spacing=(3.0, 3.0),
    like=None,
    day="20260302",
    **attributes,
):
    """Slices centred on the phantom's axis. `to_phantom` maps the series' own coordinates onto the phantom."""
    to_phantom = np.eye(4) if to_phantom is None else to_phantom
    across, down = np.reshape(POSITIONS[position] if orientation is None else orientation, (2, 3))
    rows, columns = np.indices(shape)
    offsets = columns[..., None] * across * spacing[1] + rows[..., None] * down * spacing[0]
    shared = {
        "SeriesInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": like.StudyInstanceUID if like else uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ManufacturerModelName": "Big Bore",
        "AcquisitionDate": day,
        "AcquisitionTime": "101500",
        "PatientPosition": position,
        "ImageOrientationPatient": decimals([across, down]),
        "PixelSpacing": decimals(spacing),
        "SliceThickness": "3",
        "Rows": shape[0],
        "Columns": shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 0,
        "RescaleIntercept": "-1000",
        "RescaleSlope": "1",
    }
    slices = []
    for number, height in enumerate(heights, start=1):
        origin = np.linalg.inv(to_phantom)[:3, 3] + (0, 0, height) - offsets[-1, -1] / 2
        dataset = new_object(uid.CTImageStorage, "CT", like, **shared | attributes)
        dataset.update({"InstanceNumber": number, "ImagePositionPatient": decimals(origin)})
        hu = anatomy((origin + offsets) @ to_phantom[:3, :3].T + to_phantom[:3, 3])
        dataset.add_new("PixelData", "OW", np.rint(hu + 1000).astype("<u2").tobytes())
        slices.append(dataset)
    return slices


def cbct_series(ct, shared_frame=True, day="20260309", **options):
    frame = {"FrameOfReferenceUID": ct[0].FrameOfReferenceUID} if shared_frame else {}
    return ct_series(**{"like": ct[0], "day": day, "ManufacturerModelName": "Patient Verification"} | frame | options)


def contour(points, kind="CLOSED_PLANAR"):
    data = [f"{value:.3f}" for value in np.ravel(points)]
    return item(ContourGeometricType=kind, NumberOfContourPoints=len(points), ContourData=data)


def rtstruct(slices, contours=None, kinds=None, **attributes):
    first = slices[0]
    if contours is None:
        contours = organ_contours([float(image.ImagePositionPatient[2]) for image in slices])
    dataset = new_object(uid.RTStructureSetStorage, "RTSTRUCT", first, StructureSetLabel="Plan", **attributes)
    series = item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(reference, slices)))
    study = item(ReferencedSOPInstanceUID=first.StudyInstanceUID, RTReferencedSeriesSequence=[series])
    frame = first.FrameOfReferenceUID
    dataset.ReferencedFrameOfReferenceSequence = [item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])]
    numbered = list(enumerate(contours, start=1))
    dataset.StructureSetROISequence = [
        item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame) for number, name in numbered
    ]
    dataset.ROIContourSequence = [
        item(
            ReferencedROINumber=number,
            ContourSequence=[c if isinstance(c, Dataset) else contour(c) for c in contours[name]],
        )
        for number, name in numbered
    ]
    dataset.RTROIObservationsSequence = [
        item(
            ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=(kinds or {}).get(name, "ORGAN")
        )
        for number, name in numbered
    ]
    return dataset


def registered(slices, *results):
    """One item of a REG, with a result for each matrix or (matrix, comment)."""
    sequence = []
    for result in results:
        matrix, comment = result if isinstance(result, tuple) else (result, "")
        step = item(
            FrameOfReferenceTransformationMatrixType="RIGID", FrameOfReferenceTransformationMatrix=decimals(matrix)
        )
        sequence.append(item(MatrixSequence=[step], FrameOfReferenceTransformationComment=comment))
    return item(
        FrameOfReferenceUID=slices[0].FrameOfReferenceUID,
        ReferencedImageSequence=list(map(reference, slices)),
        MatrixRegistrationSequence=sequence,
    )


def reg(ct, cbct, cbct_to_plan, **attributes):
    items = [registered(ct, np.eye(4)), registered(cbct, cbct_to_plan)]
    defaults = {"FrameOfReferenceUID": ct[0].FrameOfReferenceUID, "RegistrationSequence": items}
    return new_object(uid.SpatialRegistrationStorage, "REG", ct[0], **defaults | attributes)


def rtplan(structure_set, fractions=20, beams=(1, 2), sop_class=uid.RTPlanStorage, label="Prostate"):
    group = item(
        FractionGroupNumber=1,
        NumberOfFractionsPlanned=fractions,
        ReferencedBeamSequence=[item(ReferencedBeamNumber=beam, BeamMeterset=100) for beam in beams],
    )
    attributes = {"ReferencedStructureSetSequence": [reference(structure_set)], "FractionGroupSequence": [group]}
    return new_object(sop_class, "RTPLAN", structure_set, RTPlanLabel=label, **attributes)


def beam(number, *gantries, couch=0, direction="NONE", radiation="PHOTON"):
    points = [
        item(GantryAngle=angle, CumulativeMetersetWeight=k) for k, angle in enumerate(gantries * (2 // len(gantries)))
    ]
    points[0].update(
        {"GantryRotationDirection": direction, "PatientSupportAngle": couch, "IsocenterPosition": [-4, 6, -22]}
    )
    return item(BeamNumber=number, RadiationType=radiation, ControlPointSequence=points)


def record(plan, day, number, planned=20, delivery="TREATMENT"):
    beam = item(CurrentFractionNumber=number, TreatmentDeliveryType=delivery, DeliveredPrimaryMeterset=100)
    attributes = {"TreatmentSessionBeamSequence": [beam], "ReferencedRTPlanSequence": [reference(plan)]}
    attributes |= {"TreatmentDate": day, "TreatmentTime": "103000", "NumberOfFractionsPlanned": planned}
    return new_object(uid.RTBeamsTreatmentRecordStorage, "RTRECORD", plan, **attributes)


def dose_gy(points):
    """Highest at the left, back and head corner of a cube of 60 mm: 50 + 0.6 * 30 Gy."""
    return 50 + points @ (0.1, 0.2, 0.3)


def rtdose(
    ct, plan, share=1.0, summation="PLAN", beam=None, group=1, position="HFS", offsets=None, absolute=False, size=1
):
    across, down = np.reshape(POSITIONS[position], (2, 3))
    normal, offsets = np.cross(across, down), np.arange(0, 61, 10) if offsets is None else np.array(offsets)
    origin = -30 * (across + down + normal * np.sign(offsets[-1]))
    origin, offsets = origin * size, offsets * size
    frames, rows, columns = np.indices((len(offsets), 11, 13))[..., None]
    points = origin + offsets[frames] * normal + (rows * 6 * down + columns * 5 * across) * size
    named = reference(plan)
    if summation != "PLAN":
        beams = {"ReferencedBeamSequence": [item(ReferencedBeamNumber=beam)]} if beam else {}
        named.ReferencedFractionGroupSequence = [item(ReferencedFractionGroupNumber=group, **beams)]
    dataset = new_object(
        uid.RTDoseStorage,
        "RTDOSE",
        ct[0],
        FrameOfReferenceUID=ct[0].FrameOfReferenceUID,
        ImagePositionPatient=decimals(origin),
        ImageOrientationPatient=decimals([across, down]),
        PixelSpacing=[6 * size, 5 * size],
        GridFrameOffsetVector=decimals(origin[2] + offsets * normal[2] if absolute else offsets),
        NumberOfFrames=len(offsets),
        Rows=11,
        Columns=13,
        SamplesPerPixel=1,
        BitsAllocated=32,
        BitsStored=32,
        HighBit=31,
        PixelRepresentation=0,
        DoseUnits="GY",
        DoseType="PHYSICAL",
        DoseGridScaling="0.0001",
        DoseSummationType=summation,
        PhotometricInterpretation="MONOCHROME2",
        ReferencedRTPlanSequence=[named],
    )
    dataset.add_new("PixelData", "OW", np.rint(dose_gy(points) * share * 1e4).astype("<u4").tobytes())
    return dataset


def under_new_uids(slices, **attributes):
    series_uid, copies = uid.generate_uid(), copy.deepcopy(slices)
    for image in copies:
        image.update({"SeriesInstanceUID": series_uid, "SOPInstanceUID": uid.generate_uid()} | attributes)
    return copies


def encoded(dataset):
    dataset.save_as(content := BytesIO(), enforce_file_format=True)
    return content.getvalue()


def write(objects, folder):
    """Each object under a name that says nothing. Bytes are written as they are."""
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in objects:
        path = folder / uid.generate_uid()[-12:]
        if isinstance(dataset, bytes):
            path.write_bytes(dataset)
        else:
            dataset.save_as(path, enforce_file_format=True)
    return folder


@dataclass
class Case:
    """A plan and a scan of the unchanged phantom, for a test to spoil."""

    ct: list = field(default_factory=ct_series)
    rs: Dataset = None
    cbct: list = None
    with_plan: list = field(default_factory=list)
    with_scan: list = field(default_factory=list)

    def __post_init__(self):
        self.rs = self.rs or rtstruct(self.ct)
        self.cbct = self.cbct or cbct_series(self.ct)

    @property
    def plan_objects(self):
        return [*self.ct, self.rs, *self.with_plan]

    @property
    def scan_objects(self):
        return [*self.cbct, *self.with_scan]
