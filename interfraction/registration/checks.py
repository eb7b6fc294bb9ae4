"""Whether a deformation can be believed."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from interfraction.imaging.deformation import Deformation
from interfraction.imaging.resample import blur, dilate, resample
from interfraction.qa.findings import Finding, Message
from interfraction.registration.preprocessing import PreprocessedCbct, PreprocessedImage
from interfraction.registration.rigid import HighPassImage, similarity

LEAST_JACOBIAN = 0.05
MOST_FOLDED_FRACTION = 0.01
LEAST_SIMILARITY = 0.5
LARGEST_DISPLACEMENT_MM = 60.0


@dataclass(frozen=True)
class Quality:
    similarity: float  # of the scan's detail and the deformed plan's
    jacobian_min: float
    jacobian_max: float
    mended_share: float  # of the imaged body, where the field folded and was smoothed
    largest_displacement_mm: float


def unfold(deformation: Deformation) -> tuple[Deformation, Tensor]:
    """Smooth the field wherever it folds, until it does not. Also returns where it had folded."""
    jacobian, grid = deformation.jacobian(), deformation.grid
    folded = jacobian <= 0
    for _ in range(25):
        if jacobian.min() >= LEAST_JACOBIAN:
            break
        share = (2 * blur(dilate(jacobian < 2 * LEAST_JACOBIAN, grid, 4).float(), grid, 4)).clamp(max=1)
        deformation = replace(
            deformation, field_mm=deformation.field_mm.lerp(blur(deformation.field_mm, grid, 4), share)
        )
        jacobian = deformation.jacobian()
    return deformation, folded


def assess(
    deformation: Deformation, folded: Tensor, cbct: PreprocessedCbct, scan: HighPassImage, ct: PreprocessedImage
) -> Quality:
    imaged = resample((cbct.body & (cbct.depth_mm > 0)).float(), cbct.grid, deformation.grid) > 0.5
    jacobian = deformation.jacobian()[imaged]
    hu, body = deformation.warp(torch.stack([ct.hu, ct.body.float()]), ct.grid, scan.grid, 0)
    return Quality(
        similarity=similarity(
            scan, HighPassImage.of(PreprocessedImage(hu, body > 0.5, scan.grid)), torch.eye(4).numpy()
        ),
        jacobian_min=float(jacobian.min()),
        jacobian_max=float(jacobian.max()),
        mended_share=float(folded[imaged].float().mean()),
        largest_displacement_mm=float(deformation.field_mm.square().sum(0)[imaged].max().sqrt()),
    )


def judge(quality: Quality) -> list[Finding]:
    """A finding if the registration has failed. Each test is worded so that NaN fails it."""
    faults = []
    if not quality.jacobian_min > 0:
        faults.append("the deformation folds")
    elif not quality.mended_share <= MOST_FOLDED_FRACTION:
        faults.append(f"the deformation folded in {quality.mended_share:.0%} of the body")
    if not quality.similarity >= LEAST_SIMILARITY:
        faults.append(f"the images still disagree (similarity {quality.similarity:.2f})")
    if not quality.largest_displacement_mm <= LARGEST_DISPLACEMENT_MM:
        faults.append(f"tissue moved by up to {quality.largest_displacement_mm:.0f} mm")
    return [Message.REGISTRATION_FAILED(faults="; ".join(faults))] if faults else []
