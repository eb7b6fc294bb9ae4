"""What the two studies share: a folder of models and scores from which an interrupted study resumes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from interfraction.errors import InputError
from interfraction.formats.layout import SIMULATED
from interfraction.learning.cohort import ContouredScan, Paired, key_of
from interfraction.learning.fitting import Options, Progress
from interfraction.learning.scoring import Row


@dataclass(frozen=True)
class StudyRun:
    """A run trains its networks alike, and stores each bundle and score under a hash of its inputs."""

    options: Options
    minutes: float | None  # for each network
    out: Path
    progress: Progress

    def path(self, folder: str, name: str) -> Path:
        """Return a path in the study's `models` or `scores` folder."""
        for made in ("scores", "models"):
            (self.out / made).mkdir(parents=True, exist_ok=True)
        return self.out / folder / name

    def trained(
        self,
        fit: Callable[..., object],
        scans: Sequence[object],
        options: Options,
        key: str,
        work: Path,
        progress: Progress,
    ) -> Path:
        """Return the bundle with this key, which is trained first if the study does not have it."""
        if not (path := self.path("models", key)).exists():
            deadline = time.monotonic() + 60 * self.minutes if self.minutes else None
            fit(scans, [], options, work, path, deadline, progress)
        return path

    def caption(self, folds: int, first: int | None, rows: Sequence[Row], patients: set[str]) -> str:
        """Say for the report what was trained and tested. Only the `first` folds were run, if that is given."""
        options, limits = self.options, ((self.options.steps, "steps"), (self.minutes, "minutes"))
        budget = " or ".join(f"{value:g} {unit}" for value, unit in limits if value) or "its usual steps"
        scans, tested = (len({row[key] for row in rows}) for key in ("scan", "patient"))
        return (
            f"{options.protocol.label}: {min(first or folds, folds)} of {folds} folds by patient, {scans} test CBCTs "
            f"of {tested} patients. Preset {options.preset}, {budget} for each network, on {options.device.type}."
        ) + " The scans are simulated." * all(patient.startswith(SIMULATED) for patient in patients)


def row_labels(fold: int, scan: ContouredScan | Paired) -> Row:
    """Return the columns that identify a test scan without naming its patient."""
    return {"fold": fold, "patient": key_of(scan.patient)[:8], "scan": scan.key[:8]}


def require_study_folder(out: Path) -> None:
    """Refuse an output folder that is not new, empty or an earlier study's."""
    if out.exists() and not (out / "scores").is_dir() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} holds something other than a study; choose another --out.")
