"""Writing an RT Dose."""

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag

from interfraction.formats.dicom.writing import decimals, derived_from, item
from interfraction.imaging.grid import Volume


def build_rtdose(dose: Volume, ct: Dataset, rtplan: Dataset, comment: str) -> Dataset:
    """In the patient, study and frame of a slice of the planning CT. The comment is 64 characters at most."""
    dataset, grid = derived_from(ct, uid.RTDoseStorage, "RTDOSE", comment), dose.grid
    (scaling,), (across, down, step) = (
        decimals([max(round(float(dose.array.max()) / 65000, 8), 1e-8)]),
        grid.affine[:3, :3].T,
    )
    normal = np.cross(across, down) / grid.spacing_mm[:2].prod()
    dataset.update(
        item(
            OperatorsName="",
            ImagePositionPatient=decimals(grid.affine[:3, 3]),
            ImageOrientationPatient=decimals([*across / grid.spacing_mm[0], *down / grid.spacing_mm[1]]),
            PixelSpacing=decimals(grid.spacing_mm[1::-1]),
            SliceThickness=None,
            GridFrameOffsetVector=decimals(np.arange(grid.shape[0]) * (step @ normal)),
            FrameIncrementPointer=Tag("GridFrameOffsetVector"),
            NumberOfFrames=grid.shape[0],
            Rows=grid.shape[1],
            Columns=grid.shape[2],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=0,
            DoseUnits="GY",
            DoseType="PHYSICAL",
            DoseComment=comment,
            DoseSummationType="PLAN",
            DoseGridScaling=scaling,
            ReferencedRTPlanSequence=[
                item(ReferencedSOPClassUID=rtplan.SOPClassUID, ReferencedSOPInstanceUID=rtplan.SOPInstanceUID)
            ],
        )
    )
    dataset.add_new("PixelData", "OW", np.rint(dose.array / float(scaling)).clip(0, 65535).astype("<u2").tobytes())
    return dataset
