"""Plans and engines, made ready before their scans need them."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import torch

from interfraction.clinic.contouring.claims import PlanInputs
from interfraction.db.file_store import read_archived
from interfraction.errors import InputError
from interfraction.formats.dicom.rtstruct import read_rtstruct
from interfraction.formats.dicom.series import read_series
from interfraction.imaging.device import pick_device
from interfraction.pipeline.engines import Engine, Method, engine_of, site_engines
from interfraction.pipeline.hybrid import shapes_to_propagate
from interfraction.pipeline.plan import PreparedPlan, prepare_plan
from interfraction.pipeline.stages import PLAN_ONLY
from interfraction.protocols import load_protocols
from interfraction.qa.findings import Finding, Severity
from interfraction.settings import Home


@lru_cache(maxsize=3)
def prepared(home: Home, inputs: PlanInputs, device: torch.device) -> PreparedPlan:
    series = read_series(read_archived(home, digest) for digest in inputs.ct)
    rtstruct = read_rtstruct(read_archived(home, inputs.structure_set))
    return prepare_plan(series, rtstruct, load_protocols(home.protocols).values(), device, dict(inputs.organ_choices))


def engine_for(home: Home, plan: PreparedPlan, models: tuple[Path, ...]) -> tuple[Engine, tuple[Finding, ...]]:
    if engine := engines(home, plan.device).get(plan.protocol.site):
        return engine, ()
    try:
        engine = _hybrid(models, plan.device)
        shapes_to_propagate(plan, engine.priors)
    except InputError as error:  # a scan never waits for a model
        return PLAN_ONLY, (Finding("model_unusable", Severity.WARNING, f"The plan alone was used. {error}"),)
    return engine, ()


def make_ready(home: Home, inputs: PlanInputs, models: tuple[Path, ...]) -> None:
    """What cannot be prepared is reported by the scan that needs it."""
    with suppress(InputError, OSError, torch.OutOfMemoryError):
        engine_for(home, prepared(home, inputs, pick_device(home.settings.device)).warmed(), models)


@lru_cache(maxsize=2)
def engines(home: Home, device: torch.device) -> dict[str, Engine]:
    return site_engines(home, device)


@lru_cache(maxsize=3)
def _hybrid(models: tuple[Path, ...], device: torch.device) -> Engine:
    return engine_of(Method.DEFORMABLE, models, device, hybrid=True)
