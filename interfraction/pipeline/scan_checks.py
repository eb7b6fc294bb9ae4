"""Things about a scan or its plan that do not stop the work, but bear on the result."""

from collections.abc import Iterator

import numpy as np

from interfraction.formats.dicom.series import CtSeries
from interfraction.formats.dicom.slices import SHORTEST_SCAN_MM
from interfraction.pipeline.plan import PreparedPlan
from interfraction.protocols.matching import UNKNOWN_SITE
from interfraction.qa.findings import Finding, Severity
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage

METAL_HU, LARGE_METAL_CC = 2200, 4.0


def check_scan(plan: PreparedPlan, cbct: CtSeries, preprocessed: PreprocessedCbct) -> list[Finding]:
    return [Finding(code, Severity.WARNING, message) for code, message in _warnings(plan, cbct, preprocessed)]


def _warnings(plan: PreparedPlan, cbct: CtSeries, preprocessed: PreprocessedCbct) -> Iterator[tuple[str, str]]:
    if plan.protocol is UNKNOWN_SITE:
        yield "unknown_site", "No protocol fits the plan's structures, so no action levels apply."
    if cbct.position and plan.ct.position and cbct.position != plan.ct.position:
        yield "patient_position", f"The patient lies {cbct.position}, and was planned {plan.ct.position}."
    for name, series, copy in (("scan", cbct, preprocessed), ("planning CT", plan.ct, plan.preprocessed)):
        if any(item.lossy for item in series.slices):
            yield "lossy", f"The {name} has been through lossy compression."
        if (metal_cc := _metal_cc(copy)) > LARGE_METAL_CC:
            yield "metal", f"The {name} shows {metal_cc:.0f} cc of metal; check contours and HU near it."
    # Slices lost at either end leave no gap, so these two signs are all there is.
    first = min((item.number for item in cbct.slices if item.number is not None), default=1)
    length_mm = np.count_nonzero(preprocessed.field_of_view.radii_mm) * cbct.volume.grid.spacing_mm[2]
    if first > 1:
        yield "short_scan", f"The slices are numbered from {first}, so some may be missing at one end."
    elif length_mm < SHORTEST_SCAN_MM:
        yield "short_scan", f"The scan is only {length_mm:.0f} mm long, so slices may be missing at one end."


def _metal_cc(scan: PreprocessedImage) -> float:
    # Truncation leaves a bright rim at the edge of a CBCT's field.
    region = scan.body & (scan.depth_mm > 15) if isinstance(scan, PreprocessedCbct) else scan.body
    return float(((scan.hu > METAL_HU) & region).sum()) * scan.grid.voxel_cc
