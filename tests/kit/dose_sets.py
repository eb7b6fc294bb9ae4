"""Our DVHs against those of the reference data."""

import json

import numpy as np
import pandas as pd
import SimpleITK as sitk

from interfraction.dose.dvh import dvh_of
from interfraction.dose.samples import samples_of
from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.imaging.grid import Grid, Volume
from interfraction.pipeline.dvh_files import dvh_table


def analytic_errors(folder):
    errors = []
    for case in json.loads((folder / "expected.json").read_text()):
        ours = dvh_table(folder / case["structures"], folder / case["dose"])[case["roi"]]
        errors += [ours[key] / case[key] - 1 for key in ours.keys() & case.keys()]
    return errors


def against_eclipse(folder):
    """The relative errors of mean dose and D95."""
    image, table = sitk.ReadImage(next(folder.glob("*.nrrd"))), pd.read_csv(next(folder.glob("*.csv")))
    gy, drawn = sitk.GetArrayFromImage(image), read_rtstruct(read_file(next(folder.glob("RS*")))).structures
    dose, errors = Volume(gy, Grid.axial(gy.shape, image.GetOrigin(), image.GetSpacing())), {}
    for name in ("PTV", "Bladder", "Rectum"):
        doses, percents = table.filter(regex=f"^{name}_").dropna().to_numpy().T
        ours = dvh_of(samples_of(drawn[name], 2.5), dose)
        theirs = np.trapezoid(percents, doses) / 100, np.interp(-95, -percents, doses)
        errors[name] = ours.mean_gy / theirs[0] - 1, ours.dose_to(95) / theirs[1] - 1
    return errors
