"""Two structure sets on one series, organ by organ."""

from collections.abc import Sequence
from pathlib import Path

from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming, read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct, require_drawn_on
from interfraction.formats.folders import Folder
from interfraction.protocols import Protocol
from interfraction.qa.metrics import Comparison, compare
from interfraction.qa.pairing import by_organ, usable_on


def compare_files(
    first: Path, second: Path, image: Path, protocols: Sequence[Protocol]
) -> tuple[dict[str, Comparison], list[str]]:
    """Compare the first set with the second, and also return a remark on each structure that is left out."""
    series, sets, remarks = Folder.read(image).series(), [], []
    grid = series.volume.grid
    for path in (first, second):
        dataset = read_file(path)
        with naming(path):
            rtstruct = read_rtstruct(dataset, [grid.frame_uid])
            require_drawn_on(rtstruct, series, "the image")
            usable, findings = usable_on(rtstruct.structures.structures, grid)
            sets.append(by_organ(usable, protocols))
        remarks += [f"{path}: {finding.message}" for finding in (*rtstruct.findings, *findings)]
    (a, b), remarks = sets, list(dict.fromkeys(remarks))
    if not a.keys() & b.keys():
        ours, theirs = (", ".join(names) or "none" for names in sets)
        cause = f"The two have no organ in common: one has {ours}, and the other {theirs}."
        raise InputError(" ".join([cause, *remarks]))
    if unpaired := sorted(a.keys() ^ b.keys()):
        remarks.append(f"Contoured in only one of the two: {', '.join(unpaired)}")
    return {name: compare(a[name], b[name], grid) for name in a if name in b}, remarks
