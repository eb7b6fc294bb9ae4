"""Who trains and who is tested, in each fold and at each point of a study's grid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from interfraction.errors import InputError
from interfraction.learning.cohort import ContouredScan, key_of


@dataclass(frozen=True)
class Setting:
    n_cbct: int
    n_ct: int
    pseudo: bool  # the CTs are also used as pseudo-CBCTs

    @property
    def label(self) -> str:
        return f"U-Net ({self.n_cbct} CBCT, {self.n_ct} CT{' + pseudo' if self.pseudo else ''})"


@dataclass(frozen=True)
class Fold:
    test: Sequence[ContouredScan]
    cbcts: Sequence[ContouredScan]
    cts: Sequence[ContouredScan]

    def training(self, setting: Setting) -> list[ContouredScan]:
        """The first few of each, so that a larger set holds every smaller one."""
        return [*self.cbcts[: setting.n_cbct], *self.cts[: setting.n_ct]]


def deal(patients: set[str], count: int | None, seed: int, having: str) -> list[set[str]]:
    """Into `count` folds, or one each."""
    ordered, count = sorted(patients, key=lambda patient: key_of(seed, patient)), count or max(len(patients), 2)
    if len(ordered) < count:
        raise InputError(f"{count} folds need {count} patients with {having}, and the data has {len(ordered)}.")
    return [set(ordered[k::count]) for k in range(count)]


def make_folds(sources: Sequence[ContouredScan], count: int | None, seed: int) -> list[Fold]:
    """Patients with a contoured CBCT are dealt into folds. Not even the CT of a tested patient is trained on."""
    scanned = {s.patient for s in sources if s.is_cbct}
    earlier, rank = Counter[tuple[str, bool]](), {}
    for source in sources:
        # Every patient's first scan comes before anyone's second, and CT-only patients, who suit every fold, lead.
        rank[source] = earlier[source.patient, source.is_cbct], source.patient in scanned, key_of(seed, source.patient)
        earlier[source.patient, source.is_cbct] += 1
    ordered, folds = sorted(sources, key=rank.__getitem__), []
    for tested in deal(scanned, count, seed, "a contoured CBCT"):
        others = [source for source in ordered if source.patient not in tested]
        test = [source for source in ordered if source.is_cbct and source.patient in tested]
        folds.append(Fold(test, [s for s in others if s.is_cbct], [s for s in others if not s.is_cbct]))
    return folds


def make_grid(
    folds: Sequence[Fold], n_cbct: Sequence[int] | None, n_ct: Sequence[int] | None, pseudo: bool
) -> list[Setting]:
    """By default: no CBCT, half and all; no CT and all."""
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
