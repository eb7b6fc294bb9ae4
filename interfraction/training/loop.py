"""One loop trains any networks, with a budget in steps or time, mixed precision, and checkpoints."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from interfraction.errors import InputError
from interfraction.training.bundles import load_tensors, save_tensors
from interfraction.training.precision import fast_type

CHECKPOINT_SECONDS = 60.0
WARM_UP = 0.02  # of the budget


@dataclass(frozen=True, eq=False)
class Objective:
    """An objective is one network with its optimiser, loss and schedule. A step takes each objective in turn."""

    name: str
    network: nn.Module
    optimiser: torch.optim.Optimizer
    loss: Callable[[int], Tensor]  # at a step
    rate: Callable[[float], float]  # at a share of the budget
    # From this share on, batch normalisation uses its running statistics, as it will on a scan. For a batch of one.
    norm_frozen_from: float = 1.0


def cosine_rate(highest: float) -> Callable[[float], float]:
    """Return a learning-rate schedule that warms up briefly and then decays as a cosine."""
    return lambda at: highest * min(0.1 + at / WARM_UP, 1) * (0.01 + math.cos(at * math.pi / 2)) / 1.01


@dataclass
class Run:
    """A run records how far training has come, and each objective's loss at each step."""

    steps: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    losses: dict[str, list[float]] = field(default_factory=dict)


def train(
    objectives: Sequence[Objective],
    checkpoint: Path,
    steps: int | None,
    deadline: float | None,
    report: Callable[[Run], object] = str,
) -> Run:
    """Train for `steps` or until `deadline` on the monotonic clock, whichever comes first, going on from a checkpoint.

    The learning rate follows whichever runs out sooner, so a run that is cut short still cools down.
    """
    device = next(objectives[0].network.parameters()).device
    run = _resume(objectives, checkpoint) if checkpoint.exists() else Run(losses={o.name: [] for o in objectives})
    scalers = [torch.GradScaler(device.type, enabled=fast_type(device) == torch.float16) for _ in objectives]
    started = saved = time.monotonic()
    resumed_at, seconds_before = run.progress, run.seconds
    while run.progress < 1:
        for objective, scaler in zip(objectives, scalers, strict=True):
            run.losses[objective.name].append(_step(objective, scaler, run))
        run.steps += 1
        now = time.monotonic()
        by_time = (now - started) / max(deadline - started, 1e-9) if deadline else 0
        run.progress = min(max(run.steps / (steps or math.inf), resumed_at + (1 - resumed_at) * by_time), 1)
        run.seconds = seconds_before + now - started
        if now - saved > CHECKPOINT_SECONDS or run.progress == 1:
            _save(objectives, run, checkpoint)
            saved = now
        report(run)
    return run


def _step(objective: Objective, scaler: torch.GradScaler, run: Run) -> float:
    for group in objective.optimiser.param_groups:
        group["lr"] = objective.rate(run.progress)
    objective.network.train(run.progress < objective.norm_frozen_from)
    objective.optimiser.zero_grad()
    loss = objective.loss(run.steps)
    if not math.isfinite(value := loss.item()):
        raise InputError(f"Training broke down at step {run.steps}: the {objective.name} loss is not a number.")
    scaler.scale(loss).backward()
    scaler.step(objective.optimiser)
    scaler.update()
    return value


def _save(objectives: Sequence[Objective], run: Run, path: Path) -> None:
    tensors: dict[str, Tensor] = {}
    for objective in objectives:
        tensors |= {f"{objective.name}/weights/{key}": value for key, value in objective.network.state_dict().items()}
        for index, state in objective.optimiser.state_dict()["state"].items():
            tensors |= {f"{objective.name}/{index}/{key}": value for key, value in state.items()}
    save_tensors(tensors, path, "run", asdict(run))


def _resume(objectives: Sequence[Objective], path: Path) -> Run:
    parts: dict[str, dict[str, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
    try:
        tensors, run = load_tensors(path, "run")
    except SafetensorError as error:
        raise InputError(f"The checkpoint {path} is damaged; delete it to start again.") from error
    for key, value in tensors.items():
        name, part, item = key.split("/")
        parts[name][part][item] = value.clone()
    for objective in objectives:
        saved, parameters = parts[objective.name], objective.optimiser.param_groups[0]["params"]
        objective.network.load_state_dict(saved.pop("weights"))
        # A fused optimiser needs its state laid out in memory as the weights are.
        state = {
            int(index): {
                key: torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
                for key, value in values.items()
            }
            for index, values in saved.items()
        }
        objective.optimiser.load_state_dict(objective.optimiser.state_dict() | {"state": state})
    return Run(**run)
