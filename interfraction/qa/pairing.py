"""The structures that can be measured on a scan are picked here, and paired by organ."""

from collections.abc import Iterable

from interfraction.errors import InputError
from interfraction.imaging.grid import Grid
from interfraction.imaging.raster import heights_on
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol, organ_names
from interfraction.qa.findings import Finding, Message


def usable_on(structures: Iterable[Structure], grid: Grid) -> tuple[list[Structure], list[Finding]]:
    """Return the contoured structures that can be rasterised on a grid, and a finding for each of the others."""
    usable, findings = [], []
    for structure in (structure for structure in structures if structure.contours):
        try:
            heights_on(structure, grid)
        except InputError as error:
            findings.append(Message.ROI_LEFT_OUT(cause=error))
        else:
            usable.append(structure)
    return usable, findings


def by_name(structures: Iterable[Structure]) -> dict[str, Structure]:
    """Return the contoured structures under their own names. Refuses a name that two of them have."""
    drawn = [structure for structure in structures if structure.contours]
    names = [structure.name for structure in drawn]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The structure set has two structures named {twice[0]!r}; rename one.")
    return dict(zip(names, drawn, strict=True))


def by_organ(structures: Iterable[Structure], protocols: Iterable[Protocol]) -> dict[str, Structure]:
    """Return the contoured structures, under their protocol names where they have one."""
    drawn = by_name(structures)
    standard = organ_names(list(drawn), protocols)
    return {standard[name]: structure for name, structure in drawn.items()}
