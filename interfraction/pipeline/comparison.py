"""Two structure sets on one series, organ by organ."""

from collections.abc import Sequence
from pathlib import Path

from interfraction.errors import InputError
from interfraction.formats.dicom.files import naming, read_file
from interfraction.formats.dicom.rtstruct import read_rtstruct, require_drawn_on
from interfraction.formats.folders import Folder
from interfraction.protocols import Protocol
from interfraction.qa.metrics import Comparison, compare
from interfraction.qa.pairing import by_organ


def compare_files(
    first: Path, second: Path, image: Path, protocols: Sequence[Protocol]
) -> tuple[dict[str, Comparison], list[str]]:
    """Compare the first set with the second, and also return the names of the structures that only one has."""
    series, sets = Folder.read(image).series(), []
    for path in (first, second):
        dataset = read_file(path)
        with naming(path):
            rtstruct = read_rtstruct(dataset)
            require_drawn_on(rtstruct, series, "the image")
            sets.append(by_organ(rtstruct.structures.structures, protocols))
    a, b = sets
    if not a.keys() & b.keys():
        raise InputError(f"The two have no organ in common: one has {', '.join(a)}, and the other {', '.join(b)}.")
    return {name: compare(a[name], b[name], series.volume.grid) for name in a if name in b}, sorted(a.keys() ^ b.keys())
