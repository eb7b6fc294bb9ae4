"""What makes a result: a method of registration, and perhaps trained networks for the organs and the synthetic CT."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import torch

from interfraction.errors import InputError, SettingsError
from interfraction.pipeline.hybrid import SegmentationPrior, SitePrior
from interfraction.protocols import Protocol, load_protocols
from interfraction.segmentation import patient_specific
from interfraction.segmentation.segmenter import Segmenter
from interfraction.settings import Home
from interfraction.synthesis import cyclegan
from interfraction.synthesis.cyclegan import Synthesiser
from interfraction.training.bundles import read_bundle


class Method(StrEnum):
    DEFORMABLE = "deformable"
    RIGID = "rigid"
    MORPHONS = "morphons"


@dataclass(frozen=True)
class Engine:
    method: Method = Method.DEFORMABLE
    segmenter: Segmenter | None = None
    synthesiser: Synthesiser | None = None
    priors: tuple[SegmentationPrior, ...] = ()  # they steer the deformation, where a segmenter would draw

    @property
    def name(self) -> str:
        contours = [self.segmenter.label] if self.segmenter else []
        contours += ["hybrid", *(prior.label for prior in self.priors)] * bool(self.priors)
        if self.method is not Method.DEFORMABLE or not contours:
            contours.append("plan-only" if self.method is Method.DEFORMABLE else self.method.value)
        return "+".join([*contours, self.synthesiser.label] if self.synthesiser else contours)

    def require_for(self, protocol: Protocol, what: str) -> None:
        advising = (prior.segmenter for prior in self.priors if isinstance(prior, SitePrior))
        for model in (self.segmenter, self.synthesiser, *advising):
            if model and model.site != protocol.site:
                raise InputError(
                    f"The bundle is for another site: it was trained on the {model.site}, "
                    f"and {what} is of the {protocol.site} site."
                )


def engine_of(method: str, paths: Sequence[Path], device: torch.device, hybrid: bool = False) -> Engine:
    """Beside a personal model, or if `hybrid`, a cohort's network advises. Otherwise it draws."""
    segmenters, synthesisers, personals = [], [], list[SegmentationPrior]()
    for bundle in map(read_bundle, paths):
        if bundle.manifest.get("kind") == cyclegan.KIND:
            synthesisers.append(Synthesiser.of(bundle, device))
        elif bundle.manifest.get("kind") == patient_specific.KIND:
            personals.append(patient_specific.PatientNetwork.of(bundle, device))
        else:
            segmenters.append(Segmenter.of(bundle, device))
    if max(len(segmenters), len(synthesisers), len(personals)) > 1:
        raise InputError("Give one --model of each kind (personal, cohort, cycleGAN): two cannot do one job.")
    segmenter, synthesiser = next(iter(segmenters), None), next(iter(synthesisers), None)
    if personals or (hybrid and segmenter):
        if method != Method.DEFORMABLE or (segmenter and segmenter.needs_synthesis):
            raise InputError("The hybrid engine takes no other --method, and no network that needs a synthetic CT.")
        return Engine(Method.DEFORMABLE, None, synthesiser, (*personals, *map(SitePrior, segmenters)))
    if segmenter and segmenter.needs_synthesis and not synthesiser:
        raise InputError(f"The bundle {segmenter.label} learnt from synthetic CTs; give its cycleGAN as well.")
    if segmenter and synthesiser and segmenter.site != synthesiser.site:
        raise InputError(f"The bundles are for two sites: the {segmenter.site} and the {synthesiser.site}.")
    return Engine(Method(method), segmenter, synthesiser)


def site_engines(home: Home, device: torch.device) -> dict[str, Engine]:
    """Those that the settings give to sites in the daily flow."""
    protocols, engines = load_protocols(home.protocols), {}
    for site, choice in home.settings.engines.items():
        parts = [choice] if isinstance(choice, str) else choice
        methods = [part for part in parts if part in list(Method)] or [Method.DEFORMABLE]
        try:
            if site not in protocols:
                raise InputError(f"There is no such site; the sites are {', '.join(protocols)}.")
            if len(methods) > 1:
                raise InputError("Name one method of registration, at most.")
            engines[site] = engine_of(methods[0], [home.path / part for part in parts if part not in methods], device)
            if engines[site].priors:
                raise InputError("A personal model cannot serve a whole site.")
            engines[site].require_for(protocols[site], "this setting")
        except InputError as error:
            raise SettingsError(f"engines.{site}: {error}") from error
    return engines
