"""Gathering scans from folders and the database, and caching them as training cases."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.learning.cohort import ContouredScan, Paired, key_of
from interfraction.learning.dicom_cohort import dicom_pairs, dicom_sources
from interfraction.learning.nifti_cohort import DESCRIPTION, nifti_sources
from interfraction.protocols import Protocol, load_protocols
from interfraction.settings import Home
from interfraction.synthesis.cyclegan import Synthesiser
from interfraction.training.cases import Case


def gather(folders: Sequence[Path], reviewed: bool, protocol: Protocol, home: Home) -> list[ContouredScan]:
    """List the contoured scans in some DICOM or nnU-Net folders, and those in the database if `reviewed`."""
    _require_some(folders, reviewed)
    sources = []
    for folder in folders:
        if (folder / DESCRIPTION).is_file():
            sources += nifti_sources(folder, protocol)
        else:
            sources += dicom_sources(folder, protocol, home.settings.node)
    if reviewed:
        from interfraction.db import Database
        from interfraction.learning.reviewed_cohort import reviewed_sources

        sources += reviewed_sources(Database(home), protocol)
    return sources


def gather_pairs(folders: Sequence[Path], stored: bool, protocol: Protocol, home: Home) -> list[Paired]:
    """List the distinct CBCTs with a planning CT in some DICOM folders, and those in the database if `stored`."""
    _require_some(folders, stored)
    protocols = list(load_protocols(home.protocols).values())
    pairs = [pair for folder in folders for pair in dicom_pairs(folder, protocol, protocols, home.settings.node)]
    if stored:
        from interfraction.db import Database
        from interfraction.learning.reviewed_cohort import stored_pairs

        pairs += stored_pairs(Database(home), protocol)
    if not pairs:
        raise InputError(
            f"The data holds no CBCT of the {protocol.site} site with a planning CT under the same patient ID, "
            "both as DICOM. Check --data and --site."
        )
    return list({pair.key: pair for pair in pairs}.values())


def _require_some(folders: Sequence[Path], stored: bool) -> None:
    if not folders and not stored:
        raise InputError("Give --data DIR, or --reviewed for the scans in the database.")


@contextmanager
def scratch_beside(out: Path) -> Iterator[Path]:
    """Yield a folder for cases and checkpoints. It holds patients' images, so it outlives only an interrupted run."""
    work = out.resolve().with_name(f".{out.resolve().name}.training")
    work.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", blocking=False):
            yield work
    except Timeout:
        raise InputError(f"Another command is already working on {out}.") from None
    except InputError:
        shutil.rmtree(work)
        raise
    shutil.rmtree(work)


def cached_case(
    source: ContouredScan,
    organs: Sequence[str],
    spacing_mm: Sequence[float],
    folder: Path,
    device: torch.device,
    synthesiser: Synthesiser | None = None,
) -> Path:
    """Return the file of a scan's training case, which is made once. A `synthesiser` converts a CBCT first."""
    through = synthesiser if source.is_cbct else None
    path = folder / f"{key_of(source.key, tuple(organs), tuple(spacing_mm), through and through.label)}.safetensors"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with naming(Path(source.where)):
            scan, structures = source.load()
            scan = through.synthesise(scan, find_field_of_view(scan)) if through else scan
            wanted = {name: structures[name] for name in organs if name in structures}
            Case.of(scan, wanted, spacing_mm, device).save(path)
    return path
