"""The dose stage: the dose of the day, the dose so far, and whether the estimate still holds."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydicom import Dataset

from interfraction.dose.accumulation import received
from interfraction.dose.depth import Beam, density_of, depth_change_mm
from interfraction.dose.dvh import Dvh, dvh_of
from interfraction.dose.record import HOT_CC, DoseRecord, OrganDose
from interfraction.dose.samples import Samples, samples_of
from interfraction.errors import InputError
from interfraction.formats.dicom.beams import paths_of
from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.dose_files import Sums
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.device import Item, Made, side_by_side
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.resample import resample, tensor
from interfraction.imaging.structures import Structure
from interfraction.pipeline import stages
from interfraction.pipeline.plan import PreparedPlan, bare_plan
from interfraction.protocols import Role
from interfraction.qa.findings import Code
from interfraction.registration.checks import judge
from interfraction.registration.preprocessing import PreprocessedImage

TARGET_POINTS, DEPTH_MM = 12, 3.0


@dataclass(frozen=True, eq=False)
class PlanDose:
    """This is what depends on the plan and its dose alone."""

    dose: Volume
    fractions: int | None
    samples: dict[str, Samples]
    planned: dict[str, Dvh]
    targets: frozenset[str]


@dataclass(frozen=True, eq=False)
class Earlier:
    """This is the course up to the last day that was accumulated."""

    record: DoseRecord
    sums: Sums
    is_same_dose: bool
    ct: CtSeries | None  # its planning CT, if that was another


def prepare_dose(plan: PreparedPlan, dose: Volume, fractions: int | None, also: Container[str] = ()) -> PlanDose:
    """Sample the plan's organs and targets, and any other measured structure in `also`, and find their DVHs."""
    wanted = {
        matched.name: shape.structure
        for matched, shape in plan.structures
        if matched.role in (Role.ORGAN, Role.TARGET) or (matched.is_measured and matched.name.casefold() in also)
    }
    samples = _sampled(wanted, plan.ct.volume.grid)
    targets = frozenset(matched.name for matched, _ in plan.structures if matched.is_target)
    return PlanDose(dose, fractions, samples, _each(lambda item: dvh_of(item, dose), samples), targets)


def dose_of_the_day(
    planned: PlanDose, gy: Array, today: Mapping[str, Structure], cut: Container[str], scan: Grid, match: Array
) -> DoseRecord:
    """Return the DVHs of the day's contours in the day's dose `gy`. `match` takes the scan into the plan."""
    placed = Volume(gy, planned.dose.grid.moved(np.linalg.inv(match)))
    samples = _sampled({name: today[name] for name in planned.samples if name in today}, scan)
    found = _each(lambda item: dvh_of(item, placed), samples)
    organs = {
        name: OrganDose(name in planned.targets, name in cut, dvh, found.get(name))
        for name, dvh in planned.planned.items()
    }
    medians = [dvh.dose_to(50) for name, dvh in planned.planned.items() if name in planned.targets]
    return DoseRecord(True, organs, max(medians, default=float(planned.dose.array.max())))


def accumulate(
    record: DoseRecord,
    plan: PreparedPlan,
    planned: PlanDose,
    gy: Array,
    deformation: Deformation | None,
    earlier: Earlier | None,
    delivered: int,
    total: int | None,
) -> tuple[DoseRecord, Sums]:
    """Add the day to the course. Of the `delivered` fractions, any that no deformation accounts for are as planned."""
    assert planned.fractions
    grid, share = planned.dose.grid, 1 / planned.fractions
    total = max(total or (earlier and earlier.record.total) or planned.fractions, delivered)
    so_far, remark = _transferred(earlier, plan, grid) if earlier else (np.float32(0), "")
    before = earlier.record if earlier and not remark else DoseRecord(True)
    one_planned, added = planned.dose.array * np.float32(share), delivered - before.delivered
    is_scanned = deformation is not None
    typical, days = (earlier.sums.typical, earlier.sums.days) if earlier and earlier.is_same_dose else (one_planned, 0)
    so_far = so_far + (added - is_scanned) * one_planned
    if deformation:
        today = received(Volume(gy * np.float32(share), grid), deformation).array
        so_far, typical, days = so_far + today, typical + (today - typical) / (days + 1), days + 1
    accumulated, projected = Volume(so_far, grid), Volume(so_far + (total - delivered) * typical, grid)

    def organ_dose(name: str) -> OrganDose:
        organ, known = record.organs[name], before.organs.get(name)
        counted = added if known else delivered
        expected = organ.planned.times(counted * share)
        daily = ((organ.today or organ.planned, 1), (organ.planned, counted - 1))
        summed = sum(np.array([dvh.dose_to_cc(cc) for cc in HOT_CC]) * count * share for dvh, count in daily)
        if known and known.expected:
            expected = replace(
                expected,
                mean_gy=expected.mean_gy + known.expected.mean_gy,
                doses_gy=expected.doses_gy + known.expected.doses_gy,
            )
            summed = summed + np.array(known.summed_gy)
        whole_course = organ.planned.times(total * share), organ.today and organ.today.times(total * share)
        on_the_plan = (dvh_of(planned.samples[name], dose) for dose in (accumulated, projected))
        return OrganDose(
            organ.is_target,
            organ.truncated,
            *whole_course,
            next(on_the_plan),
            next(on_the_plan),
            expected,
            np.round(summed, 4).tolist(),
        )

    organs, scanned = _each(organ_dose, {name: name for name in record.organs}), before.scanned + is_scanned
    record = replace(
        record, organs=organs, total=total, delivered=delivered, scanned=scanned, remark=remark or before.remark
    )
    return record, Sums(accumulated, typical, days)


def depth_change(plan: PreparedPlan, rtplan: Dataset | None, sct: Volume, match: Array) -> tuple[float, str]:
    """Return the largest change of water-equivalent depth to points of the target, and the beam that it is along."""
    today, centre_mm = PreprocessedImage.of_planning_ct(sct, plan.device, DEPTH_MM), plan.centre_mm
    inside = [
        shape.grid.to_mm(torch.nonzero(shape.occupancy > 0.5).cpu().numpy()[:, ::-1])
        for matched, shape in plan.structures
        if matched.is_target
    ]
    points = np.concatenate([*inside, centre_mm[None]])
    target_mm = np.random.default_rng(0).choice(points, TARGET_POINTS)
    beams = [
        Beam(path.name, path.offsets_mm + (centre_mm if path.isocentre_mm is None else path.isocentre_mm), path.weights)
        for path in paths_of(rtplan, plan.ct.position)
    ]
    before, after = (density_of(image.hu, image.body, image.grid) for image in (plan.preprocessed, today))
    return depth_change_mm((before, plan.preprocessed.grid), (after, today.grid.moved(match)), target_mm, beams)


def _transferred(earlier: Earlier, plan: PreparedPlan, grid: Grid) -> tuple[Array, str]:
    """The dose so far on this plan's grid. After a new planning CT, it goes through a registration of the two."""
    old = earlier.sums.accumulated
    if earlier.is_same_dose:
        return old.array, ""
    gy = tensor(old.array, plan.device)
    if earlier.ct is None:
        return resample(gy, old.grid, grid, 0).cpu().numpy(), ""
    try:
        aligned = stages.align(bare_plan(earlier.ct, plan.protocol, plan.device), plan.ct, same_patient=True)
    except InputError:
        aligned = None
    if aligned is None or any(finding.code is Code.REGISTRATION_FAILED for finding in judge(aligned.quality)):
        remark = "The two planning CTs could not be registered, so fractions before the replan count as the new plan's."
        return np.zeros(grid.shape, np.float32), remark
    return aligned.deformation.warp(gy, old.grid, grid, 0).cpu().numpy(), ""


def _sampled(structures: Mapping[str, Structure], image: Grid) -> dict[str, Samples]:
    drawn = {name: item for name, item in structures.items() if item.contours}
    found = _each(lambda item: samples_of(item, float(image.spacing_mm[2])), drawn)
    return {name: samples for name, samples in found.items() if samples.volume_cc}


def _each(work: Callable[[Item], Made], items: Mapping[str, Item]) -> dict[str, Made]:
    return dict(zip(items, side_by_side(work, items.values()), strict=True))
