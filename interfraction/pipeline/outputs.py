"""A result as files: RS.dcm, sct/*.dcm and report.json."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from interfraction import __version__
from interfraction.dicom.write_rtstruct import build_rtstruct
from interfraction.dicom.write_series import write_synthetic_ct
from interfraction.dicom.writing import save
from interfraction.pipeline.layout import REPORT, RTSTRUCT, SCT, label_for
from interfraction.pipeline.stages import ENGINE, Aligned, Contoured, synthetic_ct
from interfraction.qa.action_levels import Measured


def write_result(aligned: Aligned, contoured: Contoured, folder: Path, **more: Any) -> dict[str, Any]:
    """Write the three outputs into a new or empty folder, and return the report."""
    folder.mkdir(parents=True, exist_ok=True)
    label = label_for(finding.code for finding in contoured.findings)
    origin = f"Automatic contours, {ENGINE} engine {__version__}"
    rtstruct = build_rtstruct(contoured.structures, aligned.cbct, label, origin)
    save(rtstruct, folder / RTSTRUCT)
    position = aligned.cbct.position or aligned.plan.ct.position
    sct_uid = write_synthetic_ct(synthetic_ct(aligned), aligned.cbct, position, folder / SCT)
    report = {
        "version": __version__,
        "engine": ENGINE,
        "device": aligned.plan.device.type,
        "site": aligned.plan.protocol.site,
        "series_uid": aligned.cbct.header.series_uid,
        "rtstruct_uid": rtstruct.SOPInstanceUID,
        "sct_series_uid": sct_uid,
        "match": {
            "source": aligned.match.source,
            "scan_to_plan": aligned.match.matrix.tolist(),
            "similarity": aligned.match.similarity,
        },
        "deformation": asdict(aligned.quality),
        "organs": {measured.name: _organ(measured) for measured in contoured.measured},
        "not_contoured_in_plan": aligned.plan.not_contoured,
        "findings": [asdict(item) | {"severity": item.severity.name.lower()} for item in contoured.findings],
        **more,
    }
    (folder / REPORT).write_text(json.dumps(report, indent=1))
    return report


def _organ(measured: Measured) -> dict[str, Any]:
    return {
        "role": measured.role,
        "volume_cc": measured.volume_cc,
        "planned_volume_cc": measured.planned_volume_cc,
        "truncated": measured.truncated,
        "change_from_plan": asdict(measured.change) if measured.change else None,
    }
