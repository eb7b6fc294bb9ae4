"""What draws the contours: a method of registration, and perhaps a trained network for the organs that it knows."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import torch

from interfraction.errors import InputError, SettingsError
from interfraction.protocols import Protocol, load_protocols
from interfraction.segmentation.segmenter import Segmenter
from interfraction.settings import Home
from interfraction.training.bundles import read_bundle


class Method(StrEnum):
    DEFORMABLE = "deformable"
    RIGID = "rigid"
    MORPHONS = "morphons"


@dataclass(frozen=True)
class Engine:
    method: Method = Method.DEFORMABLE
    segmenter: Segmenter | None = None

    @property
    def name(self) -> str:
        registration = "plan-only" if self.method is Method.DEFORMABLE else self.method.value
        if not self.segmenter:
            return registration
        return self.segmenter.label if self.method is Method.DEFORMABLE else f"{self.segmenter.label}+{registration}"

    def require_for(self, protocol: Protocol, what: str) -> None:
        if self.segmenter and self.segmenter.site != protocol.site:
            raise InputError(
                f"The bundle is for another site: it was trained on the {self.segmenter.site}, "
                f"and {what} is of the {protocol.site} site."
            )


def engine_of(method: str, bundles: Sequence[Path], device: torch.device) -> Engine:
    if len(bundles) > 1:
        raise InputError("Give one --model: two networks cannot both draw the contours.")
    return Engine(Method(method), Segmenter.of(read_bundle(bundles[0]), device) if bundles else None)


def site_engines(home: Home, device: torch.device) -> dict[str, Engine]:
    """Those that the settings give to sites in the daily flow."""
    protocols, engines = load_protocols(home.protocols), {}
    for site, choice in home.settings.engines.items():
        try:
            if site not in protocols:
                raise InputError(f"There is no such site; the sites are {', '.join(protocols)}.")
            engines[site] = (
                Engine(Method(choice))
                if choice in list(Method)
                else engine_of(Method.DEFORMABLE, [home.path / choice], device)
            )
            engines[site].require_for(protocols[site], "this setting")
        except InputError as error:
            raise SettingsError(f"engines.{site}: {error}") from error
    return engines
