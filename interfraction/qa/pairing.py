"""Finding the same organ in two structure sets."""

from collections.abc import Iterable

from interfraction.errors import InputError
from interfraction.imaging.structures import Structure
from interfraction.protocols import Protocol, organ_names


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
