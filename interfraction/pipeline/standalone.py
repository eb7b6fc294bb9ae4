"""One fraction from folders to a folder, with no services."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from interfraction.dicom.files import read_file
from interfraction.dicom.header import read_header, referenced_uids
from interfraction.errors import InputError
from interfraction.pipeline.folders import Folder
from interfraction.pipeline.layout import REPORT, RTSTRUCT, SCT
from interfraction.pipeline.outputs import write_result
from interfraction.pipeline.plan import prepare_plan
from interfraction.pipeline.stages import align, contour
from interfraction.protocols import Protocol

STEPS = ("Reading the scan", "Reading the plan", "Registering", "Contouring", "Writing the synthetic CT")


def contour_folder(
    cbct_path: Path,
    plan_path: Path,
    out: Path,
    protocols: Iterable[Protocol],
    device: torch.device,
    choices: Mapping[str, str] | None = None,
    announce: Callable[[str], object] = str,
) -> dict[str, Any]:
    """Write RS.dcm, sct/ and report.json into `out`, and return the report. `announce` is told each of STEPS."""
    _require_free(out)
    steps = iter(STEPS)
    announce(next(steps))
    folder = Folder.read(cbct_path)
    cbct, regs = folder.series(), folder.regs()
    announce(next(steps))
    folder = Folder.read(plan_path)
    rtstruct, regs = folder.rtstruct(), regs + folder.regs()
    plan = prepare_plan(folder.series(rtstruct.series_uids), rtstruct, protocols, device, choices)
    plan_dose = folder.plan_dose(rtstruct, referenced_uids(cbct.attributes, "ReferencedInstanceSequence"))
    del folder
    announce(next(steps))
    aligned = align(plan, cbct, regs)
    announce(next(steps))
    contoured = contour(aligned)
    announce(next(steps))
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        report = write_result(aligned, contoured, Path(scratch), plan_dose=plan_dose)
        if (out / SCT).exists():
            shutil.rmtree(out / SCT)
        for name in (SCT, RTSTRUCT, REPORT):
            (Path(scratch) / name).replace(out / name)
    return report


def _require_free(out: Path) -> None:
    """An earlier result may be replaced, but nothing that another program wrote or a person edited."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give a folder.")
    for file in (out / RTSTRUCT, *(out / SCT).glob("*")):
        if file.exists() and not _is_ours(file):
            raise InputError(f"{file} was not written by Interfraction and would be replaced; choose another --out.")


def _is_ours(file: Path) -> bool:
    try:
        return read_header(read_file(file)).is_ours
    except (InputError, OSError):
        return False
