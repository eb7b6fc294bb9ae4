"""Other registration programs on a reference fraction, all given the same images and scored alike."""

import time
from importlib import import_module
from unittest.mock import patch

import numpy as np
import SimpleITK as sitk
import torch

from benchmarks.pair import reference_tool


def run_peers(day, names):
    """Return each peer's seconds and scores. `convexadam` needs `pip install --no-deps convexAdam`."""
    peers = reference_tool("peers")
    others = peers.register
    with patch.object(
        peers, "register", lambda name, work: _convex_adam(work) if name == "convexadam" else others(name, work)
    ):
        return peers.compare(day, names)


def _convex_adam(work):
    """Its published defaults, on the images that elastix gets, with the plan cut to the scan's field of view."""
    register = import_module("convexAdam.convex_adam_MIND").convex_adam_pt
    image = sitk.ReadImage(work / "fixed.mha")
    fixed, moving = sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(sitk.ReadImage(work / "moving.mha"))
    imaged = fixed > -990
    moving = np.where(imaged.any(0) & imaged.any((1, 2), keepdims=True), moving, fixed)
    started = time.perf_counter()
    voxels = register(torch.tensor(fixed), torch.tensor(moving), dtype=torch.float32, device=torch.device("cpu"))
    seconds = time.perf_counter() - started
    field = sitk.GetImageFromArray(voxels[..., ::-1] * np.array(image.GetSpacing()), isVector=True)
    field.CopyInformation(image)
    return seconds, sitk.DisplacementFieldTransform(field)
