"""Contoured scans, wherever they are kept. Only headers are read until a scan is needed."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from interfraction.errors import InputError
from interfraction.formats.dicom.reg import Reg
from interfraction.formats.dicom.rtstruct import RtStruct
from interfraction.formats.dicom.series import CtSeries
from interfraction.imaging.grid import Volume
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol


@dataclass(frozen=True, eq=False)
class ScanWithPlan:
    """A CBCT with all that a registration needs."""

    cbct: CtSeries
    ct: CtSeries
    rtstruct: RtStruct | None
    regs: Sequence[Reg]
    same_patient: bool = False  # a person has vouched for it


@dataclass(frozen=True, eq=False)
class ContouredScan:
    """One contoured scan."""

    patient: str
    is_cbct: bool
    organs: tuple[str, ...]  # under their protocol names
    key: str  # changes if the scan or its contours do
    where: str  # for a message
    load: Callable[[], tuple[Volume, dict[str, Structure]]]
    with_plan: Callable[[], ScanWithPlan] | None = None
    plan_problem: str | None = None  # why its plan cannot be chosen, although the data may hold it


@dataclass(frozen=True, eq=False)
class Paired:
    """One CBCT and its planning CT, contoured or not."""

    patient: str
    key: str  # changes if either scan does
    where: str  # for a message
    load: Callable[[], ScanWithPlan]
    is_cbct = True


@dataclass(frozen=True, eq=False)
class Trial:
    """A reviewed CBCT, as a test of the whole engine."""

    source: ContouredScan
    edited: frozenset[str]  # the organs that a person drew or changed
    organ_choices: dict[str, str]
    personal: Path | None  # the model from its plan alone


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def stamps(files: Iterable[Path]) -> list[tuple[int, int]]:
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def for_site(
    sources: Iterable[ContouredScan], protocol: Protocol, mobile_only: bool
) -> tuple[list[ContouredScan], tuple[str, ...]]:
    """The scans that are of a site, each once, and the organs to learn from them."""
    distinct = list({source.key: source for source in sources}.values())
    counts = Counter(
        name for source in distinct if set(source.organs) & set(protocol.recognised_by) for name in source.organs
    )
    wanted = {name for name, organ in protocol.organs.items() if counts[name] and (organ.mobile or not mobile_only)}
    # One network cannot learn both a whole and its parts, so it learns whichever is drawn more often.
    for name, organ in protocol.organs.items():
        if name in wanted and (parts := wanted & set(organ.parts)):
            wanted -= parts if counts[name] > max(counts[part] for part in parts) else {name}
    chosen = [source for source in distinct if wanted & set(source.organs) & set(protocol.recognised_by)]
    if not chosen:
        raise InputError(
            f"The data holds no contoured scan of the {protocol.site} site: none with "
            f"{' or '.join(protocol.recognised_by)}. Check --data, --site and the structures' names."
        )
    return chosen, tuple(name for name in protocol.organs if name in wanted)
