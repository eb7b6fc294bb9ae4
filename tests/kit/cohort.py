"""Small contoured patients, each with a bladder of their own size, and a network trained on them."""

from functools import partial

import torch

from interfraction.learning.cohort import for_site
from interfraction.learning.dicom_cohort import dicom_sources
from interfraction.learning.fitting import Options, fit
from interfraction.protocols import load_protocols
from interfraction.settings import Node
from tests.kit.objects import HEIGHTS, cbct_series, ct_series, rtstruct, write
from tests.kit.phantom import SPHERES, organ_contours, phantom_hu, sphere_contours

CPU, PELVIS = torch.device("cpu"), load_protocols()["pelvis"]


def contoured(series, radius, organs=("Bladder", "Rectum", "Prostate")):
    drawn = organ_contours(HEIGHTS) | {"Bladder": sphere_contours(SPHERES["Bladder"][0], radius, HEIGHTS)}
    return [*series, rtstruct(series, {name: drawn[name] for name in organs})]


def write_patient(folder, number, cbcts=1):
    ct = ct_series(partial(phantom_hu, bladder_radius=24 + number), PatientID=f"P{number}")
    write(contoured(ct, 24 + number), folder / f"p{number}/plan")
    for k in range(cbcts):
        cbct = cbct_series(ct, anatomy=partial(phantom_hu, bladder_radius=20 + number + k), day=f"2026031{k}")
        write(contoured(cbct, 20 + number + k), folder / f"p{number}/fx{k}")


def fit_tiny(data, out, steps, domains=("cbct", "ct"), device=CPU, kind="unet", synthesiser=None, **more):
    sources, organs = for_site(dicom_sources(data, PELVIS, Node()), PELVIS, False)
    return fit(
        sources,
        [],
        Options(PELVIS, organs, "tiny", domains, steps, 0, device, kind, False, synthesiser),
        out.parent / "work",
        out,
        **more,
    )
