"""Finding the same organ in two structure sets."""

from collections.abc import Iterable

from interfraction.errors import InputError
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol, organ_names


def by_organ(structures: Iterable[Structure], protocols: Iterable[Protocol]) -> dict[str, Structure]:
    """The contoured structures, under their protocol names where they have one."""
    drawn = [structure for structure in structures if structure.contours]
    names = [structure.name for structure in drawn]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The structure set has two structures named {twice[0]!r}; rename one.")
    standard = organ_names(names, protocols)
    return {standard[structure.name]: structure for structure in drawn}
