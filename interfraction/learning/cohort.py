"""The scans that a network is trained or tested on, from any source. Only headers are read until one is needed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypeVar

from interfraction.errors import InputError
from interfraction.formats.dicom.reg import Reg
from interfraction.formats.dicom.rtstruct import RtStruct
from interfraction.formats.dicom.series import CtSeries
from interfraction.imaging.grid import Volume
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol


@dataclass(frozen=True, eq=False)
class ScanWithPlan:
    """This holds a CBCT and all that its registration needs."""

    cbct: CtSeries
    ct: CtSeries
    rtstruct: RtStruct | None
    regs: Sequence[Reg]
    same_patient: bool = False  # a person has vouched for it


@dataclass(frozen=True, eq=False)
class ContouredScan:
    """This describes a CT or CBCT with trusted contours, and loads it on demand."""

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
    """This describes a CBCT and its planning CT, contoured or not, and loads them on demand."""

    patient: str
    key: str  # changes if either scan does
    where: str  # for a message
    load: Callable[[], ScanWithPlan]
    is_cbct = True


@dataclass(frozen=True, eq=False)
class Trial:
    """A trial is a reviewed CBCT on which the whole engine is tested."""

    source: ContouredScan
    edited: frozenset[str]  # the organs that a person drew or changed
    organ_choices: dict[str, str]
    patient_model: Path | None  # the one trained on its plan alone


Scan = TypeVar("Scan", ContouredScan, Paired)


def turns(scans: Iterable[Scan], group: Callable[[Scan], Hashable] = lambda scan: scan.patient) -> dict[Scan, int]:
    """Number each patient's scans from 0. Sorted by it, every patient's first scan comes before anyone's second."""
    counters = defaultdict[Hashable, Iterator[int]](count)
    return {scan: next(counters[group(scan)]) for scan in scans}


def key_of(*parts: object) -> str:
    """Return a short hash of some values, which can name a file without naming a patient."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def stamps(files: Iterable[Path]) -> list[tuple[int, int]]:
    """Return each file's size and modification time, which stand for its content in a key."""
    return [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def for_site(
    sources: Iterable[ContouredScan], protocol: Protocol, mobile_only: bool
) -> tuple[list[ContouredScan], tuple[str, ...]]:
    """Return the distinct scans of a site, and the organs to learn from them. Refuses data that has none."""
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
