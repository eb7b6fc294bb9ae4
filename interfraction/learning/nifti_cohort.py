"""A cohort laid out as for nnU-Net: dataset.json, imagesTr/NAME_0000.nii.gz and labelsTr/NAME.nii.gz."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np

from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming
from interfraction.formats.nifti import label_names, read_labels, read_nifti
from interfraction.imaging.grid import Volume
from interfraction.imaging.structures import Structure
from interfraction.imaging.trace import trace
from interfraction.learning.cohort import ContouredScan, key_of, stamps
from interfraction.protocols import Protocol, organ_names

DESCRIPTION = "dataset.json"
_SCAN_WORD = re.compile(r"[_.-](cbct|fx|fraction|day|p?ct|plan)(?:[_-]?\d+)?(?=$|[_.-])", re.IGNORECASE)


def nifti_sources(folder: Path, protocol: Protocol) -> list[ContouredScan]:
    """List the labelled scans of an nnU-Net folder. A file's name gives its patient, and says if it is a CBCT."""
    names = label_names(folder / DESCRIPTION)
    standard = organ_names(list(names.values()), [protocol])
    organs = {value: standard[name] for value, name in names.items() if standard[name] in protocol.organs}
    about = json.loads((folder / DESCRIPTION).read_bytes())
    all_cbct = "cbct" in str(about.get("channel_names") or about.get("modality")).casefold()
    sources = []
    for labels in sorted((folder / "labelsTr").glob("[!.]*")):
        name, ending = re.fullmatch(r"(.*?)(\.nii\.gz|\.\w+)?", labels.name).groups("")  # type: ignore[union-attr]
        image = next(filter(Path.exists, (folder / "imagesTr" / f"{name}{end}{ending}" for end in ("_0000", ""))), None)
        if image is None:
            raise InputError(f"{labels} has no image: imagesTr/{name}_0000{ending} is missing.")
        # `P07_cbct2` and `P07_plan` are two scans of one patient.
        word = _SCAN_WORD.search(name)
        patient = name[: word.start()] if word else name
        is_cbct = not word[1].casefold().startswith(("p", "ct")) if word else all_cbct
        present = np.unique(read_labels(labels).array)
        drawn = tuple(organ for value, organ in organs.items() if value in present)
        key = key_of(name, organs, stamps([image, labels]))
        sources.append(ContouredScan(patient, is_cbct, drawn, key, str(labels), partial(_load, image, labels, organs)))
    return sources


def _load(image: Path, labels_path: Path, organs: dict[int, str]) -> tuple[Volume, dict[str, Structure]]:
    scan, labels = read_nifti(image), read_labels(labels_path)
    with naming(labels_path):
        if scan.grid.shape != labels.grid.shape or not np.allclose(
            scan.grid.corners_mm, labels.grid.corners_mm, 0, 0.5
        ):
            raise InputError("The labels lie on another grid than their image.")
        if not -5000 < scan.array.min() < -400:
            raise InputError("The image is not in HU: it has no air near -1000.")
    traced = (trace(Volume(labels.array == value, scan.grid), Structure(name, ())) for value, name in organs.items())
    return Volume(scan.array.clip(-1024, 32767).round().astype(np.int16), scan.grid), {
        item.name: item for item in traced if item.contours
    }
