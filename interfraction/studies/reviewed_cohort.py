"""The cohort in the database: scans whose contours a person has approved, and the planning CTs."""

from collections.abc import Callable, Sequence
from functools import partial

from interfraction.db import Database, views
from interfraction.db.contours import structures_of
from interfraction.db.models import DEMO_PREFIX, Scan, Series, StructureSet
from interfraction.dicom.reg import read_reg
from interfraction.dicom.rtstruct import read_rtstruct
from interfraction.dicom.series import read_series
from interfraction.dicom_node.archive import read_archived
from interfraction.imaging.grid import Volume
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol, organ_names
from interfraction.settings import Home
from interfraction.studies.cohort import Paired, Planned, Source, key_of


def reviewed_sources(database: Database, protocol: Protocol) -> list[Source]:
    """The demo's patients are left out."""

    def source(series: Series, contours: StructureSet, chosen: dict[str, str], **more: object) -> Source:
        names = [row.name for row in contours.contours if row.loop_sizes and row.name not in chosen.values()]
        drawn = {
            organ: name for name, organ in organ_names(names, [protocol]).items() if organ in protocol.organs
        } | chosen
        load = partial(_load, database, series.stack, contours.id, drawn)
        where = f"Scan {series.scan.id}" if series.scan else "A planning CT"
        key = key_of(series.digest, contours.digest, drawn)
        return Source(series.patient.dicom_id, series.is_cbct, tuple(drawn), key, where, load, **more)  # type: ignore[arg-type]

    sources = []
    with database.read() as session:
        scans = _clinical(views.all_scans(session))
        # Of the structure sets on a planning CT, only the one that scans were treated with.
        plans = {scan.plan.series: scan.plan for scan in scans if scan.plan and scan.result}
        sources += [source(plan.series, plan.structure_set, plan.organ_choices) for plan in plans.values()]
        for scan in scans:
            if (truth := scan.series.truth) and (with_plan := _with_plan(database.home, scan)):
                sources.append(source(scan.series, truth, {}, with_plan=with_plan))
    return sources


def stored_pairs(database: Database, protocol: Protocol) -> list[Paired]:
    """Every finished scan of a site, reviewed or not: a pair holds no contour of ours."""
    with database.read() as session:
        return [
            Paired(scan.series.patient.dicom_id, key_of(scan.series.digest, scan.inputs), f"Scan {scan.id}", load)
            for scan in _clinical(views.all_scans(session))
            if scan.fraction
            and scan.fraction.course.site == protocol.site
            and (load := _with_plan(database.home, scan))
        ]


def _clinical(scans: Sequence[Scan]) -> list[Scan]:
    return [scan for scan in scans if not scan.series.patient.dicom_id.startswith(DEMO_PREFIX)]


def _with_plan(home: Home, scan: Scan) -> Callable[[], Planned] | None:
    if not (scan.result and scan.plan and scan.plan.structure_set.source):
        return None
    stacks, regs = (scan.series.stack, scan.plan.series.stack), [scan.reg.digest] if scan.reg else []
    return partial(_planned, home, *stacks, scan.plan.structure_set.source.digest, regs)


def _load(
    database: Database, stack: Sequence[str], set_id: int, drawn: dict[str, str]
) -> tuple[Volume, dict[str, Structure]]:
    with database.read() as session:
        structures = {item.name: item for item in structures_of(session.get_one(StructureSet, set_id))}
    series = read_series(read_archived(database.home, digest) for digest in stack)
    return series.volume, {organ: structures[name] for organ, name in drawn.items()}


def _planned(home: Home, cbct: Sequence[str], ct: Sequence[str], rtstruct: str, regs: Sequence[str]) -> Planned:
    scan, plan = (read_series(read_archived(home, digest) for digest in stack) for stack in (cbct, ct))
    return Planned(
        scan, plan, read_rtstruct(read_archived(home, rtstruct)), [read_reg(read_archived(home, reg)) for reg in regs]
    )
