"""One reference fraction with its plan and truth, and the ways in which a scan is disturbed."""

import json
import sys
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from unittest.mock import patch

import numpy as np
import torch
from scipy import ndimage

from interfraction.formats.folders import Folder
from interfraction.imaging.deformation import Deformation
from interfraction.imaging.grid import Grid, Volume, transform_points
from interfraction.imaging.raster import mask_of
from interfraction.imaging.resample import sample_at
from interfraction.pipeline import stages
from interfraction.pipeline.contour_engine import RegistrationInputs
from interfraction.pipeline.hybrid import deform
from interfraction.pipeline.plan import prepare_plan
from interfraction.protocols import load_protocols
from interfraction.registration.match import MatchSource
from tests.kit.reference import FOLDER, PELVIC_DAYS, unpacked

REAL = "pancreas/fx1", "pancreas/fx2", "breath-a/fx1"
PAIRS = (*REAL, *PELVIC_DAYS, "neck-a/fx1", "neck-a/fx2", "lung-a/fx1", "lung-a/fx2", "breast-a/fx1")
MOVES_MM = {f"start {axis}{sign}": np.eye(3)[k] * int(f"{sign}10") for k, axis in enumerate("xyz") for sign in "+-"}
PERTURBATIONS = (*MOVES_MM, "noise", "shading", "short")


def reference_tool(name):
    """Import the independent scorer, or the script that runs the peers."""
    sys.path.append(str(FOLDER / "tools"))
    return import_module(name)


@cache
def plan_in(folder, device):
    found = Folder.read(folder)
    return prepare_plan(found.series(), found.rtstruct(), load_protocols().values(), device).warmed()


@dataclass(frozen=True)
class Pair:
    name: str
    device: torch.device

    @cached_property
    def day(self):
        return unpacked(self.name)

    @cached_property
    def plan(self):
        return plan_in(self.day.parent / "plan", self.device)

    @cached_property
    def rules(self):
        return json.loads((self.day / "scoring.json").read_text())

    @cached_property
    def scan(self):
        found = Folder.read(self.day / "cbct")
        return found.series(), found.regs()

    @cached_property
    def truth(self):
        """Each scored organ's mask, the region in which the masks hold, and their grid."""
        scorer = reference_tool("score")
        image = scorer.read_series(self.day / "cbct")
        return *scorer.truth_of(self.day, image), Grid.axial(
            image.GetSize()[::-1], image.GetOrigin(), image.GetSpacing()
        )

    @cached_property
    def organs(self):
        """The plan's structure for each scored organ. The lungs of a breathing pair are thresholded, and not scored."""
        names = {name: self.rules.get("planned", {}).get(name, name) for name in self.rules["organs"]}
        by_name = {matched.planned_name: matched for matched, _ in self.plan.structures}
        return {} if "landmarks" in self.rules else {name: by_name[planned] for name, planned in names.items()}

    def align(self, perturbation=None, plan=None):
        cbct, regs = self.scan
        if perturbation in MOVES_MM:  # the real scans share the plan's frame
            match = np.eye(4)
            match[:3, 3] = MOVES_MM[perturbation]
            with patch.object(stages, "_treatment_match", return_value=(match, MatchSource.REG)):
                return stages.align(plan or self.plan, cbct)
        if perturbation:
            cbct = replace(cbct, volume=perturbed(cbct.volume, perturbation))
        return stages.align(plan or self.plan, cbct, regs)

    def realign(self, aligned, plan):
        """Register again with another plan's parameters, keeping the match and the shading correction."""
        start = Deformation.none(aligned.match.on_bone, aligned.deformation.grid, self.device)
        images = aligned.cbct.volume, plan, aligned.preprocessed
        found = deform(RegistrationInputs(*images, aligned.match, start, aligned.shapes, (), str))
        deformation = found.deformation.rebased(aligned.match.matrix)
        return replace(aligned, deformation=deformation, uncertainty=found.uncertainty)

    def rows(self, aligned, with_surface=False):
        """Yield each scored organ's Dice, and perhaps its mean surface error, with what the engine says of it."""
        masks, region, grid = self.truth
        for name, matched in self.organs.items():
            today, rating, doubts = stages.propagate_and_rate(aligned, matched)
            found, truth = mask_of(today.structure, grid).on(grid).astype(bool) & region, masks[name]
            scores = {"dice": 2 * np.count_nonzero(found & truth) / (np.count_nonzero(found) + np.count_nonzero(truth))}
            scores |= reference_tool("score").agreement(found, truth, tuple(grid.spacing_mm)) if with_surface else {}
            said = {"uncertainty_mm": rating.uncertainty_mm, "confidence": rating.iou} if rating else {}
            yield {
                "pair": self.name,
                "organ": name,
                **scores,
                **said,
                "flagged": any(item.code == "doubtful_contour" for item in doubts),
            }

    def landmark_errors_mm(self, deformation):
        scan_mm, plan_mm = (np.array(self.rules["landmarks"][key]) for key in ("scan_mm", "plan_mm"))
        moved_mm = scan_mm + sample_at(deformation.field_mm, deformation.grid, scan_mm).T.cpu().numpy()
        return np.linalg.norm(transform_points(deformation.rigid, moved_mm) - plan_mm, axis=1)

    def figures(self, aligned):
        """The Dice of each organ, or else the mean landmark error."""
        if self.organs:
            return {row["organ"]: row["dice"] for row in self.rows(aligned)}
        return {"landmarks (mm)": float(self.landmark_errors_mm(aligned.deformation).mean())}


def perturbed(scan, kind):
    """Add 30 HU of noise, or a gain of up to a fifth, or blank an eighth of the slices at each end."""
    hu, least = scan.array.astype(np.float32), scan.array.min()
    if kind == "noise":
        white = np.random.default_rng(1).standard_normal(hu.shape, np.float32)
        noise = ndimage.gaussian_filter(white, (0, *(0.8 / scan.grid.spacing_mm[:2])))
        hu += (hu > least) * noise * (30 / noise.std())
    elif kind == "shading":
        z, y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in hu.shape), indexing="ij", sparse=True)
        hu = (hu + 1000) * (1 + 0.1 * x + 0.08 * np.cos(3 * np.hypot(x, y - 0.3)) + 0.05 * z) - 1000
    else:
        imaged = np.flatnonzero((hu > -500).mean((1, 2)) > 0.05)
        hu[: imaged[len(imaged) // 8]] = hu[imaged[-len(imaged) // 8] :] = least
    return Volume(np.where(scan.array > least, hu.clip(least), least).round().astype(np.int16), scan.grid)
