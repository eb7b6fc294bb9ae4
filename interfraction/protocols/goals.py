"""Dose goals are written one to a line, by protocols and by people."""

import re
from dataclasses import dataclass

TARGET = "target"  # stands for every GTV, CTV or target organ
DEFAULT = "Target: D95% within 3% 5%"
_NUMBER = r"\d{1,5}(?:\.\d+)?"
_LINE = re.compile(
    rf"(?P<organs>.+):\s*(?:(?P<mean>Dmean)|D(?P<d>{_NUMBER})\s*(?P<of>%|cc)|V(?P<v>{_NUMBER})\s*Gy)\s*"
    rf"(?:(?P<relation><=|>=|≤|≥)\s*(?P<limit>{_NUMBER})\s*(?P<unit>Gy|%|cc)"
    rf"|within\s+(?P<warning>{_NUMBER})\s*%\s+(?P<action>{_NUMBER})\s*%)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Metric:
    """A metric is one figure of a DVH, such as Dmean, D95%, D0.5cc or V40Gy."""

    kind: str  # "mean"; "%" or "cc" for the dose to a volume; "V" for the volume at a dose
    at: float
    unit: str

    @property
    def name(self) -> str:
        """Return the metric as a goal writes it."""
        return {"mean": "Dmean", "V": f"V{self.at:g}Gy"}.get(self.kind, f"D{self.at:g}{self.kind}")

    @property
    def is_absolute(self) -> bool:
        """Tell whether the metric is independent of the structure's whole volume."""
        return "cc" in (self.kind, self.unit)


@dataclass(frozen=True)
class Goal:
    """A goal limits one DVH metric of some organs."""

    organs: tuple[str, ...]
    metric: Metric
    relation: str  # "<=", ">=", or "within" two percentages below the plan: warning and action
    limits: tuple[float, ...]

    def applies_to(self, name: str, is_target: bool) -> bool:
        """Tell whether the goal names a structure, or is for targets and the structure is one."""
        return any(organ.casefold() in (name.casefold(), TARGET if is_target else None) for organ in self.organs)

    @property
    def demand(self) -> str:
        """Return the relation and its limits as text, such as "<= 33 Gy"."""
        if self.relation == "within":
            return "within {:g}% {:g}%".format(*self.limits)
        return f"{self.relation} {self.limits[0]:g} {self.metric.unit}"

    def __str__(self) -> str:
        return f"{', '.join(self.organs)}: {self.metric.name} {self.demand}"


def parse_goal(line: str) -> Goal:
    """Parse a line such as "Rectum: V40Gy <= 60%", raising ValueError with examples if it is no goal."""
    found = _LINE.fullmatch(" ".join(line.split())) if len(line) <= 400 else None
    if found:
        kind = "mean" if found["mean"] else "V" if found["v"] else found["of"].lower()
        unit = (found["unit"] or "Gy").lower().replace("gy", "Gy")
        metric = Metric(kind, float(found["d"] or found["v"] or 0), unit)
        limits = tuple(float(found[key]) for key in ("limit", "warning", "action") if found[key])
        relation = {"≤": "<=", "≥": ">=", None: "within"}.get(found["relation"], found["relation"])
        percents = [metric.at] * (kind == "%") + [*limits] * (unit == "%" or relation == "within")
        doses = [metric.at] * (kind == "V") + [*limits] * (unit == "Gy")
        is_possible = limits[0] <= limits[-1] and max([0, *percents]) <= 100 and max([0, *doses]) <= 300
        if is_possible and (kind == "V") != (unit == "Gy"):
            return Goal(tuple(name.strip() for name in found["organs"].split(",")), metric, relation, limits)
    raise ValueError(
        f"{line[:80]!r} is not a goal such as 'Rectum: V40Gy <= 60%', 'Stomach: D0.5cc <= 33 Gy', "
        f"'Liver: Dmean <= 15 Gy' or {DEFAULT!r}"
    )
