"""From the folders that a person names to cached cases."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from interfraction.errors import InputError
from interfraction.imaging.field_of_view import find_field_of_view
from interfraction.learning.cohort import ContouredScan, Paired, key_of
from interfraction.learning.dicom_cohort import dicom_pairs, dicom_sources
from interfraction.protocols import Protocol, load_protocols
from interfraction.settings import Home
from interfraction.synthesis.cyclegan import Synthesiser
from interfraction.training.cases import Case


def gather(folders: Sequence[Path], reviewed: bool, protocol: Protocol, home: Home) -> list[ContouredScan]:
    _require_some(folders, reviewed)
    sources = []
    for folder in folders:
        if (folder / "dataset.json").is_file():
            from interfraction.learning.nifti_cohort import nifti_sources  # SimpleITK is slow to import

            sources += nifti_sources(folder, protocol)
        else:
            sources += dicom_sources(folder, protocol, home.settings.node)
    if reviewed:
        from interfraction.db import Database
        from interfraction.learning.reviewed_cohort import reviewed_sources

        sources += reviewed_sources(Database(home), protocol)
    return sources


def gather_pairs(folders: Sequence[Path], stored: bool, protocol: Protocol, home: Home) -> list[Paired]:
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
    """A folder for cases and checkpoints. It holds patients' images, so it outlives only a run that is interrupted."""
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


def cached(
    source: ContouredScan,
    organs: Sequence[str],
    spacing_mm: Sequence[float],
    folder: Path,
    device: torch.device,
    synthesiser: Synthesiser | None = None,
) -> Path:
    """With a `synthesiser`, a CBCT is kept as its synthetic CT."""
    through = synthesiser if source.is_cbct else None
    path = folder / f"{key_of(source.key, tuple(organs), tuple(spacing_mm), through and through.label)}.safetensors"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            scan, structures = source.load()
            scan = through.synthesise(scan, find_field_of_view(scan)) if through else scan
            Case.of(scan, {name: structures[name] for name in organs if name in structures}, spacing_mm, device).save(
                path
            )
        except InputError as error:
            raise InputError(f"{source.where}: {error}") from error
    return path
