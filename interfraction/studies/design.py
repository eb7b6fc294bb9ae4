"""Who trains and who is tested, in each fold and at each point of a study's grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from interfraction.errors import InputError
from interfraction.learning.cohort import ContouredScan, key_of, turns


@dataclass(frozen=True)
class Setting:
    """This is one point of a study's grid: how many scans of each kind a network is trained on."""

    n_cbct: int
    n_ct: int
    pseudo: bool  # the CTs are also used as pseudo-CBCTs

    @property
    def label(self) -> str:
        """Return the name of this network in a study's tables."""
        return f"U-Net ({self.n_cbct} CBCT, {self.n_ct} CT{' + pseudo' if self.pseudo else ''})"


@dataclass(frozen=True)
class Fold:
    """A fold holds the scans to test on, and the other patients' CBCTs and CTs to train on."""

    test: Sequence[ContouredScan]
    cbcts: Sequence[ContouredScan]
    cts: Sequence[ContouredScan]

    def training(self, setting: Setting) -> list[ContouredScan]:
        """Return the first few scans of each kind, so that a larger training set holds every smaller one."""
        return [*self.cbcts[: setting.n_cbct], *self.cts[: setting.n_ct]]


def split_patients(patients: set[str], count: int | None, seed: int, having: str) -> list[set[str]]:
    """Split patients into `count` folds, or one each. `having` says what they must have, for the refusal."""
    ordered, count = sorted(patients, key=lambda patient: key_of(seed, patient)), count or max(len(patients), 2)
    if len(ordered) < count:
        raise InputError(f"{count} folds need {count} patients with {having}, and the data has {len(ordered)}.")
    return [set(ordered[k::count]) for k in range(count)]


def make_folds(sources: Sequence[ContouredScan], count: int | None, seed: int) -> list[Fold]:
    """Split the patients with a contoured CBCT into folds. Not even the CT of a tested patient is trained on."""
    scanned = {s.patient for s in sources if s.is_cbct}
    turn, folds = turns(sources, lambda source: (source.patient, source.is_cbct)), []
    # Within each turn the CT-only patients lead, since they suit every fold.
    ordered = sorted(sources, key=lambda s: (turn[s], s.patient in scanned, key_of(seed, s.patient)))
    for tested in split_patients(scanned, count, seed, "a contoured CBCT"):
        others = [source for source in ordered if source.patient not in tested]
        test = [source for source in ordered if source.is_cbct and source.patient in tested]
        folds.append(Fold(test, [s for s in others if s.is_cbct], [s for s in others if not s.is_cbct]))
    return folds


def make_grid(
    folds: Sequence[Fold], n_cbct: Sequence[int] | None, n_ct: Sequence[int] | None, pseudo: bool
) -> list[Setting]:
    """Return the training sets to try. By default they have none, half and all of the CBCTs, with no CT and all."""
    cbcts, cts = min(len(fold.cbcts) for fold in folds), min(len(fold.cts) for fold in folds)
    n_cbct, n_ct = sorted(set(n_cbct or (0, cbcts // 2, cbcts))), sorted(set(n_ct or (0, cts)))
    for option, wanted, most in (("--n-cbct", n_cbct, cbcts), ("--n-ct", n_ct, cts)):
        if wanted[-1] > most:
            raise InputError(f"{option} asks for {wanted[-1]} scans, and a fold has only {most} to train on.")
    grid = [
        Setting(a, b, c) for b, c, a in product(n_ct, (False, True)[: 1 + pseudo], n_cbct) if a + b and (b or not c)
    ]
    if not grid:
        raise InputError("--n-cbct and --n-ct leave nothing to train on.")
    return grid
