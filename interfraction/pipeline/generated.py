"""Generated courses as the DICOM objects that a planning system and a linac would send."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np
import torch
from pydicom import Dataset, uid
from scipy.spatial.transform import Rotation
from torch import Tensor

from interfraction.dicom.files import read_file
from interfraction.dicom.series import Series, read_series
from interfraction.dicom.write_rtstruct import build_rtstruct
from interfraction.dicom.write_series import ct_template, write_series
from interfraction.dicom.writing import decimals, derived_from, item, new_uid, save, stamp
from interfraction.imaging.grid import Array, Grid, Volume
from interfraction.imaging.resample import blur, resample
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace
from interfraction.simulation.days import another_day, generate_patient, with_gas
from interfraction.simulation.scanners import scan_cbct, scan_ct

MAKER = "Interfraction simulation"
TARGETS = {"pelvis": "Prostate", "pancreas": "GTV"}
ISOCENTRES_MM = {"pelvis": (0, 0, 20), "pancreas": (0, 0, 0)}
SLICES = {"pelvis": 80, "pancreas": 96}
KINDS = {"BODY": "EXTERNAL", "PTV": "PTV", "GTV": "GTV"}


@dataclass(frozen=True, eq=False)
class GeneratedDay:
    cbct: Path
    truth: Path
    scan_to_plan: Array


class GeneratedCourse:
    """Writes `plan/` at once, and a folder with `cbct/` and `truth.dcm` for each day asked for."""

    def __init__(
        self, site: str, patient_id: str, seed: int, planned_at: datetime, folder: Path, pixel_mm: float = 1.6
    ) -> None:
        self.site, self.folder, self.pixel_mm = site, folder, pixel_mm
        self.plan = folder / "plan"
        self._random = np.random.default_rng(seed)
        self._anatomy = generate_patient(site, self._random, torch.device("cpu"), pixel_mm)
        self._patient = item(
            PatientID=patient_id,
            PatientName=f"Simulated^{site.capitalize()}",
            PatientSex="M",
            StudyInstanceUID=new_uid(),
            StudyID="1",
            BodyPartExamined="PELVIS" if site == "pelvis" else "ABDOMEN",
        )
        stamp(self._patient, "Study", planned_at)
        scan = scan_ct(with_gas(self._anatomy, self._random), self._random)
        self._ct = self._write_scan(scan, "Simulated CT", planned_at, self.plan)
        grid, shares = self._anatomy.grid, self._anatomy.structures
        ptv = (blur(shares[TARGETS[site]], grid, 4) * 6).clamp(max=1)
        self._write_contours(shares | {"PTV": ptv}, grid, self._ct, "Plan", self.plan / "RS.dcm")

    def day(
        self, name: str, acquired_at: datetime, fillings: Mapping[str, float], with_reg: bool = True
    ) -> GeneratedDay:
        random, folder = self._random, self.folder / name
        anatomy = with_gas(another_day(self._anatomy, fillings, random), random)
        width = round(410 / self.pixel_mm)
        grid = Grid.centred((SLICES[self.site], width, width), (self.pixel_mm, self.pixel_mm, 2.25))
        scan_to_plan = np.eye(4)
        scan_to_plan[:3, :3] = Rotation.from_euler("xyz", random.normal(0, 0.8, 3), degrees=True).as_matrix()
        scan_to_plan[:3, 3] = random.normal(ISOCENTRES_MM[self.site], 3)
        scan = scan_cbct(anatomy, grid, scan_to_plan, random)
        cbct = self._write_scan(scan, "Patient Verification", acquired_at, folder / "cbct")
        if with_reg:
            save(self._reg(cbct, scan_to_plan, acquired_at), folder / "cbct" / "RE.dcm")
        organs = {organ: share for organ, share in anatomy.structures.items() if organ != "BODY"}
        placed = resample(torch.stack(list(organs.values())), anatomy.grid, grid.moved(scan_to_plan), 0)
        self._write_contours(dict(zip(organs, placed, strict=True)), grid, cbct, "Truth", folder / "truth.dcm")
        return GeneratedDay(folder / "cbct", folder / "truth.dcm", scan_to_plan)

    def _write_scan(self, scan: Volume, model: str, acquired_at: datetime, folder: Path) -> Series:
        template = ct_template(self._patient, "Simulated", "HFS")
        template.update(item(Manufacturer=MAKER, ManufacturerModelName=model, FrameOfReferenceUID=new_uid()))
        template.StationName = "SIMULATED"
        stamp(template, "Acquisition", acquired_at)
        write_series(scan, template, folder)
        return read_series(map(read_file, folder.glob("CT*.dcm")))

    def _write_contours(self, shares: Mapping[str, Tensor], grid: Grid, series: Series, label: str, path: Path) -> None:
        grid = replace(grid, frame_uid=series.volume.grid.frame_uid)
        structures = [
            trace(
                Volume(share.numpy(), grid),
                Structure(name, (), KINDS.get(name, "ORGAN"), (255, 80, 80) if name == "GTV" else (150, 160, 255)),
            )
            for name, share in shares.items()
        ]
        dataset = build_rtstruct(structures, series, label, "Simulated")
        dataset.Manufacturer = dataset.ManufacturerModelName = MAKER
        save(dataset, path)

    def _reg(self, cbct: Series, scan_to_plan: Array, made_at: datetime) -> Dataset:
        def registration(series: Series, matrix: Array) -> Dataset:
            step = item(
                FrameOfReferenceTransformationMatrixType="RIGID",
                FrameOfReferenceTransformationMatrix=decimals(matrix.ravel()),
            )
            return item(
                FrameOfReferenceUID=series.volume.grid.frame_uid,
                ReferencedImageSequence=[
                    item(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID=image.uid)
                    for image in series.slices
                ],
                MatrixRegistrationSequence=[item(MatrixSequence=[step], RegistrationTypeCodeSequence=[])],
            )

        dataset = derived_from(self._ct.attributes, uid.SpatialRegistrationStorage, "REG", "Simulated")
        dataset.update(
            item(Manufacturer=MAKER, ContentLabel="ONLINEMATCH", ContentDescription="", ContentCreatorName="")
        )
        dataset.RegistrationSequence = [registration(self._ct, np.eye(4)), registration(cbct, scan_to_plan)]
        stamp(dataset, "Content", made_at)
        return dataset
