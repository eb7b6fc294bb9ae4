"""A course's dose, up to one of its scans, as an RT Dose on the planning CT."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydicom import Dataset

from interfraction.db.file_store import read_archived
from interfraction.db.models import Scan
from interfraction.dose.record import ESTIMATE
from interfraction.formats.dicom.write_rtdose import build_rtdose
from interfraction.formats.dicom.writing import as_implicit
from interfraction.formats.dose_files import load_sums, sums_path
from interfraction.settings import Home


@dataclass(frozen=True)
class Accumulated:
    """This says where to find a course's accumulated dose, and what its RT Dose must refer to."""

    home: Home
    path: Path
    ct_slice: str
    rtplan: str
    comment: str

    @classmethod
    def of(cls, home: Home, scan: Scan) -> Self | None:
        """Describe the dose up to a scan, if it has been accumulated."""
        dose = scan.result and scan.result.dose
        if not (dose and dose.is_accumulated and not dose.is_pending and dose.record and scan.plan and scan.plan_dose):
            return None
        comment = f"Accumulated estimate, {dose.record['delivered']} fx, {dose.record['scanned']} scanned"
        comment += "; not recalculated" * (dose.record.get("basis", ESTIMATE) == ESTIMATE)
        path = sums_path(home.results / dose.result.folder, dose.wanted)
        return cls(home, path, scan.plan.series.stack[0], scan.plan_dose["rtplans"][0], comment[:64])

    def rtdose(self) -> Dataset:
        """Build the RT Dose, under the same UIDs each time so that a retry leaves no second copy."""
        ct, rtplan = (read_archived(self.home, digest) for digest in (self.ct_slice, self.rtplan))
        dataset = build_rtdose(load_sums(self.path).accumulated, ct, rtplan, self.comment)
        for keyword in ("SOPInstanceUID", "SeriesInstanceUID"):
            setattr(dataset, keyword, f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'{keyword} {self.path.name}').int}")
        return as_implicit(dataset)
