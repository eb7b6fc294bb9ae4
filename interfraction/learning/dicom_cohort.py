"""A cohort in DICOM folders, in any layout: each structure set labels the series that it references."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming, read_file, read_files
from interfraction.formats.dicom.header import Header, ObjectKind, read_header, text
from interfraction.formats.dicom.reg import Reg, read_reg
from interfraction.formats.dicom.rtstruct import RtStruct, read_rtstruct, require_drawn_on
from interfraction.formats.dicom.series import CtSeries, read_series
from interfraction.imaging.grid import Volume
from interfraction.imaging.structures import Structure
from interfraction.learning.cohort import ContouredScan, Paired, ScanWithPlan, key_of, stamps
from interfraction.protocols import Protocol, organ_names
from interfraction.qa.pairing import by_organ
from interfraction.settings import Node


@dataclass(eq=False)
class _Scan:
    header: Header
    frame_uid: str
    part: str  # of the body
    names: list[str] = field(default_factory=list)  # of all that is drawn on it
    files: list[Path] = field(default_factory=list)
    sets: dict[str, tuple[Path, bool, tuple[str, ...]]] = field(default_factory=dict)  # by digest: approved, organs

    @property
    def labels(self) -> tuple[str, Path, tuple[str, ...]]:
        approved = {digest: item for digest, item in self.sets.items() if item[1]} or self.sets
        if len(approved) > 1:
            first, second, *_ = (path for path, _, _ in approved.values())
            raise InputError(f"{first} and {second} label the same scan differently; leave one, or approve one.")
        ((digest, (path, _, organs)),) = approved.items()
        return digest, path, organs

    def series(self) -> CtSeries:
        datasets = list(map(read_file, self.files))
        with naming(self.files[0].parent):
            return read_series(datasets)


def dicom_sources(folder: Path, protocol: Protocol, node: Node) -> list[ContouredScan]:
    sources = []
    for patient, own, regs in _patients(folder, protocol):
        plans = [scan for scan in own if scan.sets and not node.is_cbct(scan.header.model)]
        for scan in (scan for scan in own if scan.sets):
            digest, path, organs = scan.labels
            key = key_of(scan.header.series_uid, digest, stamps(scan.files))
            with_plan = partial(_planned, scan, plans, regs) if plans and scan not in plans else None
            sources.append(
                ContouredScan(
                    patient, scan not in plans, organs, key, str(path), partial(_load, scan, protocol), with_plan
                )
            )
    return sources


def dicom_pairs(folder: Path, protocol: Protocol, others: Sequence[Protocol], node: Node) -> list[Paired]:
    """Each CBCT that has a planning CT. Its site is that of the plan's contours, or else any that it does not deny."""
    others, pairs = [other for other in others if other.site != protocol.site], []
    signs = {word for other in others for word in (*other.body_parts, *other.recognised_by)} - set(protocol.body_parts)

    def is_elsewhere(scan: _Scan) -> bool:
        return bool(signs & {scan.part, *organ_names(scan.names, others).values()})

    for patient, own, regs in _patients(folder, protocol):
        cts = [scan for scan in own if not node.is_cbct(scan.header.model)]
        plans = [ct for ct in cts if ct.sets and set(ct.labels[2]) & set(protocol.recognised_by)]
        for scan in (scan for scan in own if scan not in cts):
            if found := plans or [ct for ct in cts if not (is_elsewhere(ct) or is_elsewhere(scan))]:
                key = key_of([(item.header.series_uid, stamps(item.files)) for item in (scan, *found)])
                pairs.append(Paired(patient, key, str(scan.files[0].parent), partial(_planned, scan, found, regs)))
    return pairs


def reviewed_scan(folder: Path, ct: CtSeries, plan: RtStruct, protocol: Protocol) -> ContouredScan:
    """The one contoured CBCT in a folder, with a plan that is known."""
    found = [(scan, regs) for _, own, regs in _patients(folder, protocol) for scan in own if scan.sets]
    if len(found) != 1:
        raise InputError(
            f"{folder} must hold one CBCT with its reviewed contours, and holds {len(found)}. "
            "Our own contours count only once they are approved."
        )
    ((scan, regs),) = found
    digest, path, organs = scan.labels

    def with_plan() -> ScanWithPlan:
        return ScanWithPlan(scan.series(), ct, plan, [read_reg(read_file(file)) for file in regs])

    key, load = key_of(scan.header.series_uid, digest, stamps(scan.files)), partial(_load, scan, protocol)
    return ContouredScan(scan.header.identity.patient_id, True, organs, key, str(path), load, with_plan)


def _patients(folder: Path, protocol: Protocol) -> list[tuple[str, list[_Scan], list[Path]]]:
    """Each with their scans, oldest first, and their REG files."""
    scans: dict[tuple[str, str], _Scan] = {}
    sets, regs = [], defaultdict(list)
    for file, dataset in read_files([folder]):
        with naming(file):
            header = read_header(dataset)
            if header.kind is ObjectKind.CT and not header.is_ours:
                new = _Scan(header, text(dataset, "FrameOfReferenceUID"), text(dataset, "BodyPartExamined").upper())
                scans.setdefault((header.identity.patient_id, header.series_uid), new).files.append(file)
            elif header.kind is ObjectKind.STRUCTURES:
                sets.append(file)
            elif header.kind is ObjectKind.REGISTRATION:
                regs[header.identity.patient_id].append(file)
    by_patient = defaultdict(list)
    for (patient, _), scan in scans.items():
        by_patient[patient].append(scan)
    for file in sets:
        _attach(file, by_patient, protocol)
    return [(patient, sorted(own, key=_acquired), regs[patient]) for patient, own in by_patient.items() if own]


def _attach(file: Path, scans: dict[str, list[_Scan]], protocol: Protocol) -> None:
    dataset = read_file(file)
    with naming(file):
        rtstruct, is_approved = read_rtstruct(dataset), text(dataset, "ApprovalStatus") == "APPROVED"
        # Our own unreviewed output never trains a model.
        if rtstruct.header.is_ours and not is_approved:
            return
        own = scans[rtstruct.header.identity.patient_id]
        named, frame_uid = rtstruct.series_uids, rtstruct.structures.frame_uid
        found = [scan for scan in own if (scan.header.series_uid in named if named else scan.frame_uid == frame_uid)]
        for scan in found:
            scan.names += [structure.name for structure in rtstruct.structures.contoured]
        drawn = by_organ(rtstruct.structures.structures, [protocol])
        if not (organs := tuple(name for name in drawn if name in protocol.organs)):
            return
        if len(found) > 1:
            raise InputError(f"The structure set fits {len(found)} CT series; export it with its image references.")
        if found:
            found[0].sets[rtstruct.structures.digest] = file, is_approved, organs
        elif not rtstruct.header.is_ours:
            raise InputError("The scan that this structure set was drawn on is not in the data, under its patient ID.")


def _acquired(scan: _Scan) -> datetime:
    return scan.header.made_at or datetime.min


def _load(scan: _Scan, protocol: Protocol) -> tuple[Volume, dict[str, Structure]]:
    series, rtstruct = scan.series(), read_rtstruct(read_file(scan.labels[1]))
    require_drawn_on(rtstruct, series, "its scan")
    return series.volume, by_organ(rtstruct.structures.structures, [protocol])


def _planned(scan: _Scan, plans: Sequence[_Scan], reg_files: Sequence[Path]) -> ScanWithPlan:
    """With the plan that it is matched to, or else the latest before it."""
    regs: list[Reg] = [read_reg(read_file(file)) for file in reg_files]

    def fit(plan: _Scan) -> tuple[bool, bool, datetime]:
        is_matched = plan.frame_uid == scan.frame_uid or any(reg.links(scan.frame_uid, plan.frame_uid) for reg in regs)
        return is_matched, _acquired(plan) <= _acquired(scan), _acquired(plan)

    plan = max(plans, key=fit)
    return ScanWithPlan(
        scan.series(), plan.series(), read_rtstruct(read_file(plan.labels[1])) if plan.sets else None, regs
    )
