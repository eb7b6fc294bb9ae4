"""Valid bundles of untrained networks, and a fake that sees the phantom's organs, for tests that are not of learning.

Each bundle takes a fraction of a second to write. An untrained U-Net or patient-specific network finds no organ, an
untrained R-CNN finds nonsense, and an untrained cycleGAN only normalises the scan's HU. Within `seeing_the_phantom()`,
the segmentation networks of this process find the phantom's organs, whatever their weights.
"""

from dataclasses import asdict
from unittest.mock import patch

import numpy as np
import torch
from scipy import ndimage

from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.dicom.series import read_series
from interfraction.pipeline.plan import prepare_plan
from interfraction.segmentation import patient_specific, presets
from interfraction.segmentation.msrcnn import MaskScoringRCNN
from interfraction.segmentation.segmenter import Runner
from interfraction.synthesis.presets import PRESETS as CYCLEGANS
from interfraction.training.bundles import read_bundle, write_bundle
from tests.kit.cohort import CPU, PELVIS
from tests.kit.phantom import VOLUMES_CC

FAT_HU, ORGAN_HU = -90, {"Bladder": 10, "Rectum": 30, "Prostate": 50}
PREDICTED_IOU = 0.85  # of each mask that an R-CNN draws while it sees the phantom


def segmenter_bundle(out, kind="unet", behind=None, seed=0, **manifest):
    """Write a site's "unet", "msrcnn" or "dafcn". `behind` is the bundle of a cycleGAN whose images it needs."""
    preset = presets.PRESETS[kind]["tiny"]
    designs = {kind: preset.organs.design, "locator": preset.locator.design}
    usual = {
        "organs": list(ORGAN_HU),
        "volumes_cc": {name: (0.8 * VOLUMES_CC[name], VOLUMES_CC[name]) for name in ORGAN_HU},
        "data": {"simulated": False, "cbct": 2, "ct": 2, "synthesis": behind and read_bundle(behind).label},
        "scores": {"on": "training scans", "scans": 2, "dice": dict.fromkeys(ORGAN_HU, 0.9)},
    }
    return _write(out, kind, designs, seed, usual | manifest, len(ORGAN_HU))


def cyclegan_bundle(out, seed=0, **manifest):
    """Write a site's cycleGAN."""
    usual = {"data": {"simulated": False, "pairs": 2}, "scores": {"on": "training scans", "scans": 2, "mae_hu": {}}}
    return _write(
        out, "cyclegan", dict.fromkeys(("to_ct", "to_cbct"), CYCLEGANS["tiny"].design), seed, usual | manifest
    )


def patient_bundle(out, ct, structure_set, seed=0):
    """Write a patient-specific model of the pelvic plan in these DICOM objects."""
    plan = prepare_plan(read_series(ct), read_rtstruct(structure_set), [PELVIS], CPU)
    corners_mm = np.concatenate([shape.grid.corners_mm for _, shape in plan.structures])
    manifest = {
        "plan": plan.keys,
        "organs": list(ORGAN_HU),
        "box_mm": [corners_mm.min(0).tolist(), corners_mm.max(0).tolist()],
        "data": {"reviewed": 0, "started_from": None},
        patient_specific.PRIORS: {},
    }
    designs = {patient_specific.NETWORK: patient_specific.recipe_for("tiny").design}
    return _write(out, patient_specific.KIND, designs, seed, manifest, len(ORGAN_HU))


def _write(out, kind, designs, seed, manifest, *sizes):
    """Bundles of different seeds have different labels."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        networks = {name: design.build(*sizes) for name, design in designs.items()}
    usual = {"kind": kind, "preset": "tiny", "site": "pelvis", "training": {"steps": 0, "seconds": 0, "seed": seed}}
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bundle(out, usual | {"networks": {name: asdict(d) for name, d in designs.items()}} | manifest, networks, {})
    return out


def seeing_the_phantom(sureness=1.0):
    """Return a context in which a network of the three pelvic organs finds them by their HU, in an unshaded scan.

    `sureness` scales its probabilities and predicted IoU, and leaves its contours where they are.
    """
    return patch.object(Runner, "predict", lambda runner, hu: _by_hu(runner, hu, sureness))


def _by_hu(runner, normalised, sureness):
    hu = normalised.cpu().numpy() + 1000
    hu = hu * (FAT_HU + 1000) / np.median(hu[hu > 500]) - 1000
    cores = np.zeros(hu.shape, int)
    # An organ's HU also occur in thin shells around whatever is brighter. The locator's voxels are too large to tell.
    solid = np.ones((2, 2, 2) if runner.design.spacing_mm[0] < 6 else (1, 1, 1))
    for k, value in enumerate(ORGAN_HU.values(), start=1):
        cores[ndimage.binary_opening(abs(hu - value) < 7, solid)] = k
    away, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
    labels = cores[tuple(nearest)] * (away < 2.5)
    shares = [(labels == k) * (hu - FAT_HU) / (value - FAT_HU) for k, value in enumerate(ORGAN_HU.values(), start=1)]
    shares = torch.tensor(np.clip(shares, 0, 1), dtype=torch.float32, device=normalised.device)
    scores = [PREDICTED_IOU * sureness] * len(ORGAN_HU) if isinstance(runner.network, MaskScoringRCNN) else None
    return sureness * torch.cat([1 - shares.sum(0, keepdim=True), shares]) + (1 - sureness) / 4, scores
