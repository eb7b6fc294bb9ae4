"""What a structure's name says: its side, the organ that it may stand for, and its role."""

import re
import unicodedata
from enum import StrEnum

LONGEST_NAME = 16  # what planning systems accept

_LEFT = "l lt left lef sx sn sin sinistro sinistra gauche g links linke linker li izq izquierdo izquierda esquerdo esq"
_RIGHT = "r rt right rig dx destro destra droit droite d rechts rechte rechter re der derecho derecha direito dir"
_SIDES = dict.fromkeys(_LEFT.split(), "l") | dict.fromkeys(_RIGHT.split(), "r")
_JOINED_SIDE = re.compile(r"(left|right|lt|rt|l|r)(.+)"), re.compile(r"(.+?)(left|right|lt|rt|sx|dx|l|r)")
_SCAN_WORDS = {"plan", "planct", "pct", "ct", "cbct", "oar"}
# These say who drew a structure, or on what. A larger number would be a margin or a dose.
_SOURCE_WORDS = {"1", "2", "o", "ai", "dl", "mbs", "auto", "sim", "mr", "mri", "full", "empty", "whole", "only"}

_AID_KINDS = {"SUPPORT", "FIXATION", "CONTROL", "DOSE_REGION", "BOLUS", "TREATED_VOLUME", "IRRAD_VOLUME"}
_NOT_FOR_EVALUATION = re.compile(r"_|[zx][A-Z_ ]|Z[_ ]|NS_")  # TG-263's prefixes, and a common variant
_AID_WORDS = re.compile(
    r"(?<!\S)(opt(?!ic|ik| ?(nerve|nrv|n\b|chias))|ring(?! of)|shell|couch|bolus|dose|avoid|isodose|iso\b|hot\b|cold\b"
    r"|table|rail|carbon|foam|i ?beam|arti?e?fa[ck]t|override|normal ?tissue|d 2 cm)"
)
_TARGET = re.compile(r"(?<!\S)(i|p|n|hr|ir|lr)?[gc]tv|(?<!\S)itv|^(btv|tumou?r( ?bed)?|prostate ?bed)$")
_LESS_A_TARGET = re.compile(r"[a-z]{4}.*?(-|minus|sub|excl?)[ _]*i?[gci]tv")
_BODIES = {"body", "external", "externalroi", "ext", "outercontour", "outline", "patient", "patientoutline"}
_BODIES |= {"contourexterne", "korper", "aussenkontur", "corpo", "cuerpo"}


class Role(StrEnum):
    """A structure's role decides how it is propagated, and whether it is measured."""

    ORGAN = "organ"  # known to the protocol
    TARGET = "target"
    OTHER = "other"
    BODY = "body"
    AID = "aid"  # a PTV, ring or couch: propagated rigidly


def key_of(name: str, loosely: bool = False) -> str:
    """Return a name without case, accents, spacing or a scan suffix, and with its side last.

    Taken `loosely`, it also loses the words that say how it was drawn, as in `Bladder_DL` or `Bladder1`.
    """
    ignored = _SCAN_WORDS | _SOURCE_WORDS if loosely else _SCAN_WORDS
    words = [_SIDES.get(word, word) for word in _words(name, by_case=loosely) if word not in ignored]
    return re.sub("(?<=[aou])e", "", "".join(sorted(words, key=lambda word: word in ("l", "r"))))  # ue is ü


def readings(name: str) -> list[str]:
    """Return the keys of the whole organs that a name may stand for, the most literal first."""
    # TG-263 marks a partial organ with a tilde, and we mark each of two ROIs that share a name with its number.
    if re.search(r"~|#\d+$", name) or _NOT_FOR_EVALUATION.match(name):
        return []
    keys = [key_of(name), loose := key_of(name, loosely=True)]
    before, after = (pattern.fullmatch(loose) for pattern in _JOINED_SIDE)
    keys += [before[2] + _SIDES[before[1]]] if before else []
    return keys + ([after[1] + _SIDES[after[2]]] if after else [])


def role_of(name: str, kind: str) -> Role:
    """Return the role of a structure that is no organ of the protocol, from its name and its ROI type."""
    words, folded = " ".join(_words(name, by_case=True)), name.casefold()
    if kind == "EXTERNAL" or _BODIES.intersection(readings(name)[:2]):
        return Role.BODY
    if kind in _AID_KINDS or _NOT_FOR_EVALUATION.match(name) or "ptv" in folded or "prv" in folded:
        return Role.AID
    is_named_target = _TARGET.search(words) or _TARGET.search(" ".join(_words(name, by_case=False)))
    if (
        is_named_target
        and not re.search("ring|shell", words)
        and (kind in ("GTV", "CTV") or not _LESS_A_TARGET.match(folded))
    ):
        return Role.TARGET
    if kind == "PTV" or (_AID_WORDS.search(words) and not (kind in ("GTV", "CTV") and "dose" in words)):
        return Role.AID
    return Role.TARGET if kind in ("GTV", "CTV") else Role.OTHER


def is_gross_tumour(name: str, kind: str) -> bool:
    """Tell whether a target is what can be seen of a tumour. A CTV or ITV does not shrink with it."""
    folded = name.casefold()
    return not re.search("ctv|itv|igtv|bed", folded) and (kind == "GTV" or "gtv" in folded or "tumo" in folded)


def short_name(name: str, length: int = LONGEST_NAME) -> str:
    """Cut a name to a length. If that would lose its side, the side is kept as `_L` or `_R`."""
    short = name[:length].strip()
    side = _side_of(name)
    return short if side == _side_of(short) or not side else f"{name[: length - 2].rstrip(' _,(')}_{side.upper()}"


def unique_name(name: str, taken: set[str]) -> str:
    """Return a name that a planning system accepts and that is not yet in `taken`, to which it is added."""
    name = name.replace("\\", "/")
    short, count = short_name(name), 1
    while short.casefold() in taken:
        count += 1
        short = f"{short_name(name, LONGEST_NAME - len(str(count)) - 1)}~{count}"
    taken.add(short.casefold())
    return short


def _side_of(name: str) -> str | None:
    sides = {_SIDES[word] for word in _words(name, by_case=True) if word in _SIDES}
    return sides.pop() if len(sides) == 1 else None


def _words(name: str, by_case: bool) -> list[str]:
    """Split a name into words, and `by_case` also where a capital or a number begins.

    A sign is kept, since "Bladder-" or "Rectum+3" is a derived structure and not the organ.
    """
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    if by_case:
        plain = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\D)(?=\d)|(?<=\d)(?=\D)", " ", plain)
    return re.findall(r"[^\W_]+|\+|-$", plain.casefold())
