"""A plan's site, and what each of its structures is, are recognised by their names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from interfraction.errors import InputError, Remedy
from interfraction.protocols.protocol import Organ, Protocol

LONGEST_NAME = 16  # what planning systems accept
UNKNOWN_SITE = Protocol("unknown", "Unknown site", stiffness=2.0)

_SIDES = {
    **dict.fromkeys(("left", "lt", "sx", "sin", "sinistro", "sinistra", "gauche", "links", "li", "izq"), "l"),
    **dict.fromkeys(("right", "rt", "dx", "destro", "destra", "droit", "droite", "rechts", "re", "der"), "r"),
}
_SCAN_WORDS = {"plan", "planct", "pct", "ct", "cbct", "oar"}
_AID_KINDS = {"PTV", "SUPPORT", "FIXATION", "CONTROL", "DOSE_REGION", "BOLUS", "TREATED_VOLUME", "IRRAD_VOLUME"}
_AID_NAME = re.compile(r"ptv|prv|^(opt|z[_ ]|_)|(?<![a-z])(ring|shell|couch|bolus|dose|avoid)", re.IGNORECASE)
_TARGET_NAME = re.compile(r"i?[gc]tv|itv", re.IGNORECASE)
_BODY_NAMES = {"body", "external", "outer contour", "patient"}


class Role(StrEnum):
    """A structure's role decides how it is propagated, and whether it is measured."""

    ORGAN = "organ"  # known to the protocol
    TARGET = "target"
    OTHER = "other"
    BODY = "body"
    AID = "aid"  # a PTV, ring or couch: propagated rigidly


@dataclass(frozen=True)
class Matched:
    """A match ties a planning structure to its name, role and rules under a protocol."""

    name: str  # as we write it
    planned_name: str
    role: Role
    organ: Organ

    @property
    def is_measured(self) -> bool:
        """Tell whether the structure's changes are measured, as those of the body and of planning aids are not."""
        return self.role not in (Role.BODY, Role.AID)

    @property
    def is_target(self) -> bool:
        """Tell whether the structure is a GTV, a CTV or an organ that the protocol treats."""
        return self.role is Role.TARGET or self.organ.is_target


def _key(name: str) -> str:
    """Return a name without case, accents, spacing or a scan suffix, and with its side last."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name.casefold()) if not unicodedata.combining(c))
    # A sign is kept: "Bladder-" or "Rectum+3" is a derived structure, not the organ.
    words = [_SIDES.get(word, word) for word in re.findall(r"[^\W_]+|\+|-$", plain) if word not in _SCAN_WORDS]
    return "".join(sorted(words, key=lambda word: word in ("l", "r")))


def candidates(protocol: Protocol, names: Iterable[str]) -> dict[str, list[str]]:
    """Return the names that fit each of a protocol's organs."""
    known = {_key(alias): organ for organ, rules in protocol.organs.items() for alias in (organ, *rules.aliases)}
    found: dict[str, list[str]] = {}
    for name in names:
        if organ := known.get(_key(name)):
            found.setdefault(organ, []).append(name)
    return found


def organ_names(names: Sequence[str], protocols: Iterable[Protocol]) -> dict[str, str]:
    """Map each name to its protocol's. One that no protocol knows, or that shares an organ with another, stays."""
    standard = {name: name for name in names}
    for protocol in protocols:
        standard |= {found[0]: organ for organ, found in candidates(protocol, names).items() if len(found) == 1}
    return standard


def match_structures(
    drawn: Sequence[tuple[str, str]], protocols: Iterable[Protocol], choices: Mapping[str, str] | None = None
) -> tuple[Protocol, list[Matched]]:
    """Return the protocol of a plan, and a match for each (name, ROI type) that has contours, in the same order.

    `choices` maps an organ to the planning structure that a person picked for it.
    """
    names, choices = [name for name, _ in drawn], choices or {}
    if strays := sorted(set(choices.values()) - set(names)):
        raise InputError(f"The plan has no contoured structure {strays[0]!r}; it has {', '.join(names)}.")
    protocol = _recognise([*names, *choices], protocols)
    if strays := sorted(set(choices) - set(protocol.organs)):
        raise InputError(f"{strays[0]!r} is not an organ of the {protocol.label} protocol.")
    found = candidates(protocol, (name for name in names if name not in choices.values()))
    found |= {organ: [name for name in names if name == chosen] for organ, chosen in choices.items()}
    for organ, rivals in found.items():
        if len(rivals) > 1:
            listed = " and ".join(map(repr, rivals))
            raise InputError(f"The plan has {len(rivals)} candidates for {organ}: {listed}.", Remedy.NAME_ORGAN)
    organ_of = {rivals[0]: organ for organ, rivals in found.items()}
    taken = {organ.casefold() for organ in found}
    matches = []
    for name, kind in drawn:
        if name in organ_of:
            matches.append(Matched(organ_of[name], name, Role.ORGAN, protocol.organs[organ_of[name]]))
        else:
            role = _role(name, kind)
            rules = protocol.target if role is Role.TARGET else Organ()
            matches.append(Matched(unique_name(name, taken), name, role, rules))
    return protocol, matches


def protocol_of(site: str, protocols: Iterable[Protocol]) -> Protocol:
    """Return a site's protocol, or the stand-in for an unknown site."""
    return next((protocol for protocol in protocols if protocol.site == site), UNKNOWN_SITE)


def _recognise(names: Sequence[str], protocols: Iterable[Protocol]) -> Protocol:
    def evidence(protocol: Protocol) -> tuple[float, int]:
        found = candidates(protocol, names)
        telling = len(set(found) & set(protocol.recognised_by))
        return telling, len(found)

    best, *rest = sorted(protocols, key=evidence, reverse=True)
    if not evidence(best)[0]:
        return UNKNOWN_SITE
    if rest and evidence(rest[0]) == evidence(best):
        raise InputError(
            f"The plan's structures fit the {best.label} and {rest[0].label} protocols equally.", Remedy.NAME_SITE
        )
    return best


def _role(name: str, kind: str) -> Role:
    if kind == "EXTERNAL" or name.casefold() in _BODY_NAMES:
        return Role.BODY
    if kind in _AID_KINDS or (_AID_NAME.search(name) and not name.casefold().startswith("optic")):
        return Role.AID
    return Role.TARGET if kind in ("GTV", "CTV") or _TARGET_NAME.match(name) else Role.OTHER


def unique_name(name: str, taken: set[str]) -> str:
    """Return a name that a planning system accepts and that is not yet in `taken`, to which it is added."""
    name = name.replace("\\", "/")
    short, count = name[:LONGEST_NAME].strip(), 1
    while short.casefold() in taken:
        count += 1
        short = f"{name[: LONGEST_NAME - len(str(count)) - 1]}~{count}"
    taken.add(short.casefold())
    return short
