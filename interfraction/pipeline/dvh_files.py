"""The `dvh` command: a structure set's figures in a dose as it is stored."""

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
from interfraction.imaging.structures import Structure
from interfraction.qa.pairing import by_name


def dvh_table(structures_file: Path, dose_file: Path) -> dict[str, dict[str, float]]:
    """Return the volume and dose figures of each structure that encloses a volume, by its ROI name."""
    with naming(structures_file):
        rtstruct = read_rtstruct(read_file(structures_file))
    with naming(dose_file):
        if read_header(dataset := read_file(dose_file)).kind is not ObjectKind.DOSE or not has_grid(dataset):
            raise InputError("The object is not an RT Dose with a dose grid.")
        about, dose = read_rtdose(dataset)
        if about.units != "GY":
            raise InputError("The RT Dose is relative; export it in Gy.")
        about.identity.require_same(rtstruct.header.identity, "The RT Dose", "the structure set")
        if about.frame_uid != rtstruct.structures.frame_uid:
            raise InputError("The RT Dose lies in another frame of reference than the structure set.")
    drawn = by_name(rtstruct.structures.structures)
    gaps = np.diff(np.unique([round(loop[0, 2], 1) for item in drawn.values() for loop in item.contours]))
    pitch_mm = float(np.median(gaps)) if len(gaps) else float(dose.grid.spacing_mm[2])

    def figures(structure: Structure) -> dict[str, float] | None:
        if not (samples := samples_of(structure, pitch_mm)).volume_cc:
            return None
        dvh = dvh_of(samples, dose)
        found = {"volume_cc": dvh.volume_cc, "dmean": dvh.mean_gy}
        found |= {f"d{percent}": dvh.dose_to(percent) for percent in (99, 95, 5, 1)}
        return found | {"d0.03cc": dvh.dose_to_cc(0.03), "outside_grid_cc": dvh.outside_cc}

    with ThreadPoolExecutor(4) as pool:
        return {name: row for name, row in zip(drawn, pool.map(figures, drawn.values()), strict=True) if row}
