"""The stages of one fraction, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from interfraction.dicom.reg import Reg, choose_reg
from interfraction.dicom.series import Series
from interfraction.errors import InputError
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Array, Volume
from interfraction.imaging.structures import Structure
from interfraction.pipeline.plan import Plan
from interfraction.pipeline.scan_checks import check_scan
from interfraction.protocols import Role
from interfraction.qa.action_levels import Measured, check_levels
from interfraction.qa.findings import Finding
from interfraction.qa.metrics import compare, volume_and_centroid
from interfraction.registration.checks import Quality, assess, judge, unfold
from interfraction.registration.deformable import FIELD_MM, Tissue, register
from interfraction.registration.match import Match, Source, settle_match
from interfraction.registration.rigid import Detail
from interfraction.registration.working import WorkingCbct
from interfraction.segmentation.propagate import carry
from interfraction.synthesis.plan_guided import DayChanges, find_changes, synthesise

ENGINE = "plan-only"


@dataclass(frozen=True, eq=False)
class Aligned:
    plan: Plan
    cbct: Series
    working: WorkingCbct
    match: Match
    deformation: Deformation
    changes: DayChanges
    quality: Quality


@dataclass(frozen=True, eq=False)
class Contoured:
    structures: tuple[Structure, ...]
    planned: tuple[Structure, ...]  # the planning contours of the measured structures, placed rigidly
    measured: tuple[Measured, ...]
    findings: tuple[Finding, ...]  # worst first


def align(plan: Plan, cbct: Series, regs: Sequence[Reg] = (), same_patient: bool = False) -> Aligned:
    """Match rigidly, then deform. Refuses a scan that is not of the plan's patient.

    With `same_patient`, a person has vouched for the headers; the anatomy must still match.
    """
    if not same_patient:
        cbct.header.identity.require_same(plan.ct.header.identity, "The scan", "the plan")
    if cbct.header.is_ours:
        raise InputError("The scan is a synthetic CT; give the CBCT that it was made from.")
    given = _treatment_match(plan, cbct, regs, same_patient)
    working = WorkingCbct.of(cbct.volume, plan.device)
    detail = Detail.of(working)
    match = settle_match(detail, plan.detail, given)
    tissues = [
        Tissue(shape.occupancy, shape.grid, matched.organ.stiffness, matched.organ.mobile)
        for matched, shape in plan.structures
        if matched.role in (Role.ORGAN, Role.TARGET)
    ]
    start = Deformation.none(match.matrix, working.grid.with_spacing(FIELD_MM), plan.device)
    deformation, corrected_hu = register(working, plan.working, start, tissues, plan.protocol.stiffness)
    deformation, folded = unfold(deformation)
    quality = assess(deformation, folded, working, detail, plan.working)
    changes = find_changes(working, corrected_hu, plan.working, deformation)
    return Aligned(plan, cbct, working, match, deformation, changes, quality)


def contour(aligned: Aligned) -> Contoured:
    """Carry each planning structure to the scan, and measure how it has changed."""
    plan, cbct, changes = aligned.plan, aligned.cbct, aligned.changes
    grid, where = cbct.volume.grid, (aligned.working.field_of_view, cbct.planes_mm)
    rigid = aligned.deformation.rigid_part
    findings = [*judge(aligned.quality), *aligned.match.findings, *check_scan(plan, cbct, aligned.working)]
    structures, planned, measured = [], [], []
    for matched, shape in plan.structures:
        today = carry(
            shape,
            rigid if matched.role is Role.AID else aligned.deformation,
            *where,
            clip=matched.is_measured,
            change=(changes.outline_change, changes.grid) if matched.role is Role.BODY else None,
        )
        structure, change = today.structure, None
        if matched.is_measured:
            planned.append(carry(shape, rigid, *where).structure)
            if structure.contours and planned[-1].contours:
                change = compare(structure, planned[-1], grid)
        volume_cc = None
        if structure.contours:
            volume_cc = change.volume_cc if change else volume_and_centroid(structure, grid)[0]
        measured.append(Measured(matched.name, matched.role, volume_cc, shape.volume_cc, today.truncated, change))
        if matched.is_measured:
            findings += check_levels(measured[-1], matched.organ)
        notes = ["Carried rigidly"] * (matched.role is Role.AID) + ["Cut by the field of view"] * today.truncated
        structures.append(replace(structure, note="; ".join(notes)))
    findings.sort(key=lambda finding: -finding.severity)
    return Contoured(tuple(structures), tuple(planned), tuple(measured), tuple(findings))


def synthetic_ct(aligned: Aligned) -> Volume:
    plan = aligned.plan
    return synthesise(aligned.cbct.volume.grid, plan.ct.volume, plan.working.grid, aligned.deformation, aligned.changes)


def _treatment_match(plan: Plan, cbct: Series, regs: Sequence[Reg], same_patient: bool) -> tuple[Array, Source] | None:
    scan_frame, plan_frame = cbct.volume.grid.frame_uid, plan.ct.volume.grid.frame_uid
    if reg := choose_reg(regs, scan_frame, cbct.image_uids, plan_frame):
        patient = reg.identity if same_patient else cbct.header.identity
        return reg.treatment_match(patient, scan_frame, cbct.image_uids, plan_frame), Source.REG
    return (np.eye(4), Source.FRAME) if scan_frame == plan_frame else None
