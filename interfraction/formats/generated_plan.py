"""A generated course gets its RT Plan and RT Dose here."""

from pydicom import Dataset, uid

from interfraction.formats.dicom.write_rtdose import build_rtdose
from interfraction.formats.dicom.writing import decimals, derived_from, item, reference
from interfraction.simulation.canvas import Anatomy
from interfraction.simulation.irradiation import conformal_dose

PRESCRIPTIONS = {"pelvis": (60.0, 20, None), "pancreas": (40.0, 5, 33.0)}  # Gy, fractions, and the gut's limit


def plan_and_dose(site: str, anatomy: Anatomy, target: str, ct: Dataset, rtstruct: Dataset) -> tuple[Dataset, Dataset]:
    """Return an RT Plan of one full arc around the target, and an RT Dose to go with it."""
    prescribed_gy, fractions, gut_limit_gy = PRESCRIPTIONS[site]
    centre_mm = anatomy.grid.around_mask((anatomy.structures[target] > 0.5).cpu().numpy()).centre_mm
    start = item(ControlPointIndex=0, CumulativeMetersetWeight=0, GantryAngle=181, GantryRotationDirection="CW")
    start.IsocenterPosition = decimals(centre_mm)
    start.BeamLimitingDevicePositionSequence = [
        item(RTBeamLimitingDeviceType=axis, LeafJawPositions=[-50, 50]) for axis in "XY"
    ]
    for part in ("BeamLimitingDevice", "PatientSupport", "TableTopEccentric"):
        start.update(item(**{f"{part}Angle": 0, f"{part}RotationDirection": "NONE"}))
    start.update(item(**{f"TableTop{axis}Position": None for axis in ("Vertical", "Longitudinal", "Lateral")}))
    end = item(ControlPointIndex=1, CumulativeMetersetWeight=1, GantryAngle=179, GantryRotationDirection="NONE")
    beam = item(
        BeamNumber=1,
        BeamType="DYNAMIC",
        RadiationType="PHOTON",
        TreatmentDeliveryType="TREATMENT",
        TreatmentMachineName="SIMULATED",
        BeamLimitingDeviceSequence=[item(RTBeamLimitingDeviceType=axis, NumberOfLeafJawPairs=1) for axis in "XY"],
        **dict.fromkeys(("NumberOfWedges", "NumberOfCompensators", "NumberOfBoli", "NumberOfBlocks"), 0),
        FinalCumulativeMetersetWeight=1,
        NumberOfControlPoints=2,
        ControlPointSequence=[start, end],
    )
    group = item(FractionGroupNumber=1, NumberOfFractionsPlanned=fractions, NumberOfBeams=1)
    group.update(item(NumberOfBrachyApplicationSetups=0, ReferencedBeamSequence=[item(ReferencedBeamNumber=1)]))
    rtplan = derived_from(ct, uid.RTPlanStorage, "RTPLAN", "Simulated")
    rtplan.OperatorsName, rtplan.RTPlanLabel, rtplan.RTPlanGeometry = "", "Simulated", "PATIENT"
    rtplan.RTPlanDate, rtplan.RTPlanTime = ct.StudyDate, ct.StudyTime
    rtplan.ReferencedStructureSetSequence = [reference(rtstruct.SOPInstanceUID, rtstruct.SOPClassUID)]
    rtplan.FractionGroupSequence, rtplan.BeamSequence = [group], [beam]
    dose = conformal_dose(anatomy, target, prescribed_gy, gut_limit_gy)
    return rtplan, build_rtdose(dose, ct, rtplan, "Simulated: drawn around the target, not calculated")
