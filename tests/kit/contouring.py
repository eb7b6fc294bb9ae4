"""Contouring a case with no database, and measuring what comes out."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from interfraction.formats.dicom.files import read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.folders import Folder
from interfraction.qa.metrics import volume_and_centroid
from tests.kit.clinic import contour


@dataclass
class Written:
    """The folder that `contour` wrote for the scan in another."""

    out: Path
    scan: Path

    @property
    def report(self):
        return json.loads((self.out / "report.json").read_text())

    @property
    def findings(self):
        return [finding["code"] for finding in self.report["findings"]]

    @property
    def volumes_cc(self):
        return volumes(self.report)

    @cached_property
    def centroids_mm(self):
        grid = Folder.read(self.scan).series().volume.grid
        drawn = read_rtstruct(read_file(self.out / "RS.dcm")).structures.contoured
        return {structure.name: volume_and_centroid(structure, grid)[1] for structure in drawn}


def by_contour(case, folder):
    """Contour a case once, for a third of the cost of `through_every_route`."""
    return Written(contour(case, folder), folder / "cbct")


def volumes(report):
    return {name: organ["volume_cc"] for name, organ in report["organs"].items()}
