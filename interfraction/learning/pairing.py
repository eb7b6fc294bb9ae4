"""A planning CT registered to a CBCT, for a cycleGAN to learn from."""

from pathlib import Path

import torch

from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming
from interfraction.imaging.body import tissue_hu
from interfraction.imaging.resample import dilate, regrid, resample, shrunk
from interfraction.learning.cohort import Paired, key_of
from interfraction.pipeline.plan import bare_plan, prepare_plan
from interfraction.pipeline.stages import Aligned, align, plan_guided_ct
from interfraction.protocols import Protocol
from interfraction.qa.findings import Severity
from interfraction.registration.checks import judge
from interfraction.synthesis.pairs import Pair


def aligned_pair(source: Paired, protocol: Protocol, device: torch.device) -> Aligned:
    """Register a pair with the plan-only engine. Refuses it if a finding about the registration calls for action."""
    planned = source.load()
    ct, rtstruct = planned.ct, planned.rtstruct
    plan = prepare_plan(ct, rtstruct, [protocol], device) if rtstruct else bare_plan(ct, protocol, device)
    aligned = align(plan, planned.cbct, planned.regs, planned.same_patient)
    for finding in (*judge(aligned.quality), *aligned.match.findings):
        if finding.severity is Severity.ACTION:
            raise InputError(finding.message)
    return aligned


def cached_pair(
    source: Paired, protocol: Protocol, spacing_mm: tuple[float, ...], folder: Path, device: torch.device
) -> Path:
    """Return the file of a registered pair at the given spacing, which is made once."""
    path = folder / f"{key_of('pair', source.key, spacing_mm)}.safetensors"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with naming(Path(source.where)):
            _pair(source, protocol, spacing_mm, device).save(path)
    return path


def _pair(source: Paired, protocol: Protocol, spacing_mm: tuple[float, ...], device: torch.device) -> Pair:
    """The CT is the plan-guided synthetic CT. It has the day's gas and outline, which a generator must not change."""
    aligned = aligned_pair(source, protocol, device)
    cbct_hu, whole = shrunk(aligned.cbct.volume, spacing_mm, device)
    body = resample(aligned.changes.body.float(), aligned.changes.grid, whole, 0) > 0.5
    depth_mm = aligned.preprocessed.field_of_view.depth_mm(whole, device)
    body = dilate(body, whole, 6) & (depth_mm > max(spacing_mm) / 2)
    ct_hu = regrid(plan_guided_ct(aligned), whole, device)
    # A couch stays as the CBCT shows it: the synthetic CT has none.
    ct_hu = torch.where(dilate(body, whole, 3) & (depth_mm > 0), ct_hu, cbct_hu)
    part = whole.slices_of(whole.overlap(whole.around_mask(body.cpu().numpy(), 10)))
    return Pair(cbct_hu[part].round().short(), ct_hu[part].round().short(), body[part], tissue_hu(cbct_hu))
