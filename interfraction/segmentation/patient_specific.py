"""A patient-specific model is one patient's own network, with shape priors from their reviewed scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from interfraction.imaging.grid import AIR_HU, Array, Grid, Volume
from interfraction.imaging.resample import resample
from interfraction.registration.preprocessing import PreprocessedCbct
from interfraction.segmentation.presets import PRESETS, SegmenterDesign, SegmenterRecipe
from interfraction.segmentation.segmenter import Runner, main_pieces
from interfraction.training.bundles import Bundle, opening
from interfraction.training.patches import Augmentation

KIND, NETWORK, PRIORS = "personal", "unet", "priors"
MARGIN_MM = 35.0  # around the planned organs
HEAD = "head.1."


def recipe_for(preset: str) -> SegmenterRecipe:
    """Return the site U-Net's recipe, so that it can start from one, with milder augmentation for corrected scans."""
    recipe = PRESETS["unet"][preset].organs
    intensity: dict[str, Any] = {"shading_hu": 15, "contrast": 0.2, "noise_hu": 25, "tint_hu": 6, "lean": False}
    return replace(recipe, changes=Augmentation(5, recipe.changes.shift_voxels, 0.04, 0.16, 7, **intensity))


def can_start_from(bundle: Bundle, preset: str) -> bool:
    """Tell whether a bundle holds a U-Net of the design that a preset's patient-specific model has."""
    with opening(bundle.path):
        theirs = bundle.manifest["networks"].get(NETWORK)
        return bool(theirs) and SegmenterDesign.from_manifest(theirs) == recipe_for(preset).design


def start_from(network: nn.Module, organs: Sequence[str], bundle: Bundle) -> None:
    """Take over the weights of a U-Net of the same design. An organ that it does not know starts afresh."""
    with opening(bundle.path):
        weights, known = dict(bundle.weights[NETWORK]), [None, *bundle.manifest["organs"]]
        for key in (f"{HEAD}weight", f"{HEAD}bias"):
            ours = network.state_dict()[key].cpu().clone().unflatten(0, (8, -1))
            for k, name in enumerate([None, *organs]):
                if name in known:
                    ours[:, k] = weights[key].unflatten(0, (8, -1))[:, known.index(name)]
            weights[key] = ours.flatten(0, 1)
        network.load_state_dict(weights)


@dataclass(frozen=True, eq=False)
class PatientNetwork:
    """A patient's network is a loaded patient-specific model, which serves as a segmentation prior."""

    label: str
    keys: tuple[str, ...]  # of its plan
    organs: tuple[str, ...]
    box_mm: Array  # opposite corners around them, in the plan
    runner: Runner
    priors: Mapping[str, tuple[Tensor, Grid]]
    is_vetted: ClassVar[bool] = False

    @classmethod
    def of(cls, bundle: Bundle, device: torch.device) -> Self:
        """Load the network and the shape priors from a bundle."""
        with opening(bundle.path):
            manifest, priors = bundle.manifest, {}
            organs = tuple(map(str, manifest["organs"]))
            runner = Runner.of(bundle, NETWORK, device)
            for name, affine in manifest[PRIORS].items():
                share = bundle.weights[PRIORS][name].to(device) / 255
                priors[name] = share, Grid((share.shape[0], share.shape[1], share.shape[2]), np.reshape(affine, (4, 4)))
            box_mm = np.reshape(manifest["box_mm"], (2, 3)).astype(float)
            return cls(bundle.label, tuple(manifest["plan"]), organs, box_mm, runner, priors)

    def probabilities(self, scan: Volume, cbct: PreprocessedCbct, rigid: Array, grid: Grid) -> dict[str, Tensor]:
        """Return the probability of each organ, on a grid in the scan."""
        lattice = Grid.axial((1, 1, 1), self.box_mm[0], self.runner.design.spacing_mm)
        window = self.runner.padded(lattice.around(self.box_mm, MARGIN_MM)).moved(np.linalg.inv(rigid))
        probabilities = self.runner.probabilities(resample(cbct.hu, cbct.grid, window, AIR_HU)).clone()
        labels = probabilities.max(0).indices.byte().cpu().numpy()
        for k in range(1, len(probabilities)):
            specks = (labels == k) & ~main_pieces(labels == k)
            probabilities[k] = probabilities[k].masked_fill(torch.as_tensor(specks, device=probabilities.device), 0)
        return dict(zip(self.organs, resample(probabilities[1:], window, grid, 0), strict=True))
