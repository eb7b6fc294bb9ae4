"""The `dvh` command: a structure set's figures in a dose as it is stored."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from interfraction.dose.dvh import dvh_of
from interfraction.dose.samples import samples_of
from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming, read_file
from interfraction.formats.dicom.header import ObjectKind, read_header
from interfraction.formats.dicom.rtdose import has_grid, read_rtdose
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.imaging.grid import Array, Grid
from interfraction.imaging.raster import distinct_planes, has_doubtful_gap, heights_on, likely_slices_mm
from interfraction.imaging.structures import Structure
from interfraction.qa.findings import Finding, Message
from interfraction.qa.pairing import by_name, usable_on

AXIAL = Grid.axial((1, 1, 1), 0, 1)


def dvh_table(
    structures_file: Path, dose_file: Path, remark: Callable[[str], object] = str
) -> dict[str, dict[str, float]]:
    """Return the volume and dose figures of each structure that encloses a volume, by its ROI name.

    `remark` is told of each ROI that is left out, renamed or in doubt.
    """
    with naming(dose_file):
        if read_header(dataset := read_file(dose_file)).kind is not ObjectKind.DOSE or not has_grid(dataset):
            raise InputError("The object is not an RT Dose with a dose grid.")
        about, dose = read_rtdose(dataset)
        if about.units != "GY":
            raise InputError("The RT Dose is relative; export it in Gy.")
    with naming(structures_file):
        rtstruct = read_rtstruct(read_file(structures_file), [about.frame_uid])
    with naming(dose_file):
        about.identity.require_same(rtstruct.header.identity, "The RT Dose", "the structure set")
        if about.frame_uid != rtstruct.structures.frame_uid:
            raise InputError("The RT Dose lies in another frame of reference than the structure set.")
    drawn = by_name(rtstruct.structures.structures)
    planes_mm = {item: distinct_planes(heights_on(item, AXIAL)) for item in usable_on(drawn.values(), AXIAL)[0]}
    gaps = np.diff(np.unique([round(loop[0, 2], 1) for item in planes_mm or drawn.values() for loop in item.contours]))
    pitch_mm = float(np.median(gaps)) if len(gaps) else float(dose.grid.spacing_mm[2])
    findings = list(rtstruct.findings)

    def figures(structure: Structure) -> dict[str, float] | None:
        slices_mm, doubts = _slices_of(structure, planes_mm)
        try:
            samples = samples_of(structure, pitch_mm, slices_mm)
        except InputError as error:
            findings.append(Message.ROI_LEFT_OUT(cause=error))
            return None
        findings.extend(doubts)
        if not samples.volume_cc:
            return None
        dvh = dvh_of(samples, dose)
        found = {"volume_cc": dvh.volume_cc, "dmean": dvh.mean_gy}
        found |= {f"d{percent}": dvh.dose_to(percent) for percent in (99, 95, 5, 1)}
        return found | {"d0.03cc": dvh.dose_to_cc(0.03), "outside_grid_cc": dvh.outside_cc}

    with ThreadPoolExecutor(4) as pool:
        table = {name: row for name, row in zip(drawn, pool.map(figures, drawn.values()), strict=True) if row}
    messages = sorted(finding.message for finding in findings)
    if messages and not table:
        raise InputError(" ".join(messages))
    for message in messages + ["The RT Dose is zero everywhere."] * (not about.max_gy):
        remark(message)
    return table


def _slices_of(structure: Structure, planes_mm: dict[Structure, Array]) -> tuple[Array | None, list[Finding]]:
    """Return a point of each slice that a structure seems to be drawn on, and a finding if its volume rests on a guess.

    `planes_mm` has the planes of every axial structure, which stand in for the image.
    """
    if (own := planes_mm.get(structure)) is None:
        return None, []
    heights = likely_slices_mm(own, planes_mm.values())
    is_guess = has_doubtful_gap(own) and (heights is None or len(heights) == len(own)) and not structure.slabs_mm.all()
    doubts = [Message.SLICES_ASSUMED(name=structure.name)] if is_guess else []
    return None if heights is None else np.outer(heights, (0, 0, 1)), doubts
