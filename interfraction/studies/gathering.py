"""From the folders that a person names to cached cases."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from interfraction.errors import InputError
from interfraction.protocols import Protocol
from interfraction.settings import Home
from interfraction.studies.cohort import Source, key_of
from interfraction.studies.dicom_cohort import dicom_sources
from interfraction.training.cases import Case


def gather(folders: Sequence[Path], reviewed: bool, protocol: Protocol, home: Home) -> list[Source]:
    if not folders and not reviewed:
        raise InputError("Give --data DIR, or --reviewed for the scans in the database.")
    sources = []
    for folder in folders:
        if (folder / "dataset.json").is_file():
            from interfraction.studies.nifti_cohort import nifti_sources  # SimpleITK is slow to import

            sources += nifti_sources(folder, protocol)
        else:
            sources += dicom_sources(folder, protocol, home.settings.node)
    if reviewed:
        from interfraction.db import Database
        from interfraction.studies.reviewed_cohort import reviewed_sources

        sources += reviewed_sources(Database(home), protocol)
    return sources


@contextmanager
def working_beside(out: Path) -> Iterator[Path]:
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
    source: Source, organs: Sequence[str], spacing_mm: Sequence[float], folder: Path, device: torch.device
) -> Path:
    path = folder / f"{key_of(source.key, tuple(organs), tuple(spacing_mm))}.safetensors"
    if not path.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            scan, structures = source.load()
            Case.of(scan, {name: structures[name] for name in organs if name in structures}, spacing_mm, device).save(
                path
            )
        except InputError as error:
            raise InputError(f"{source.where}: {error}") from error
    return path
