"""Deliveries to a folder, as DICOM RT, DICOM SEG or NIfTI."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from interfraction.db import Database, deliveries
from interfraction.db.audit import Action, record
from interfraction.db.models import Delivery
from interfraction.db.views import find_scan
from interfraction.dicom.writing import save
from interfraction.dicom_node.export.parcel import Parcel
from interfraction.dicom_node.export.placing import regridded
from interfraction.errors import InputError
from interfraction.imaging.grid import AIR_HU, Volume
from interfraction.imaging.raster import mask_of
from interfraction.pipeline.layout import RTSTRUCT, SCT, label_for
from interfraction.protocols.matching import unique_name


def export_folder(database: Database, scan_id: int, out: Path, formats: Iterable[str], by: str) -> Delivery:
    """Write into a new or empty folder, so that nothing is replaced and no two exports mix."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another --out.")
    with database.read() as session:
        scan = find_scan(session, scan_id)
        delivery, parcel = deliveries.draft(scan, str(out.resolve()), by), Parcel(database.home, scan)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        for name in dict.fromkeys(formats):
            WRITERS[name](parcel, Path(scratch))
        for path in Path(scratch).iterdir():
            path.rename(out / path.name)
    with database.write() as session:
        deliveries.mark_sent(delivery, ())
        session.add(delivery)
        record(session, by, Action.EXPORTED, find_scan(session, scan_id), f"{parcel.label}, as files")
    return delivery


def _write_dicom(parcel: Parcel, out: Path) -> None:
    save(parcel.rtstruct_on(parcel.cbct), out / RTSTRUCT)
    save(parcel.rtstruct_on(parcel.sct), out / "RS-sct.dcm")
    shutil.copytree(parcel.sct_files[0].parent, out / SCT)


def _write_dose(parcel: Parcel, out: Path) -> None:
    if parcel.accumulated is None:
        raise InputError("The scan has no accumulated dose yet; `interfraction status --json` says why.")
    save(parcel.accumulated.rtdose(), out / "RD-accumulated.dcm")


def _write_seg(parcel: Parcel, out: Path) -> None:
    from interfraction.dicom.write_seg import build_seg

    label = "Unapproved" if parcel.label == label_for(()) else parcel.label
    save(build_seg(parcel.structures_on(parcel.cbct), parcel.cbct, label, parcel.is_automatic), out / "SEG.dcm")


def _write_nifti(parcel: Parcel, out: Path) -> None:
    from interfraction.pipeline.nifti import write_nifti

    series, cbct = parcel.cbct, parcel.cbct.volume
    axes = cbct.grid.affine[:3, :3] / cbct.grid.spacing_mm
    if not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4):  # NIfTI's readers take no tilted gantry
        series, cbct = parcel.sct, regridded(cbct, parcel.sct.volume.grid, AIR_HU)
    write_nifti(cbct, out / "cbct.nii.gz")
    write_nifti(parcel.sct.volume, out / "sct.nii.gz")
    (out / "structures").mkdir()
    listed, taken = {}, set[str]()
    for structure in parcel.structures_on(series):
        file = None
        if structure.contours:
            stem = unique_name(re.sub(r"[^A-Za-z0-9]+", "_", structure.name).strip("_") or "ROI", taken)
            file = f"structures/{stem}.nii.gz"
            write_nifti(Volume(mask_of(structure, cbct.grid).on(cbct.grid), cbct.grid), out / file)
        listed[structure.name] = {"file": file, "note": structure.note}
    about = {"label": parcel.label, "origin": parcel.origin, "approved_by": parcel.approved_by, "structures": listed}
    (out / "structures.json").write_text(json.dumps(about, indent=1))


WRITERS: dict[str, Callable[[Parcel, Path], None]] = {
    "dicom": _write_dicom,
    "dose": _write_dose,
    "seg": _write_seg,
    "nifti": _write_nifti,
}
