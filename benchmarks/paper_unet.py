"""The paper's U-Net at 160 x 160 x 128: our inference beside plain eager mode, and a training step."""

import argparse
import resource
import time
from collections.abc import Callable
from statistics import median

import torch

from interfraction.imaging.device import pick_device
from interfraction.segmentation.losses import segmentation_loss
from interfraction.segmentation.presets import PRESETS
from interfraction.segmentation.segmenter import Runner
from interfraction.training.precision import fast_type, mixed_precision


def timed(work: Callable[[], torch.Tensor], repeats: int) -> float:
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work().flatten()[0].item()  # waits for a GPU
        seconds.append(time.perf_counter() - started)
    return median(seconds[1:])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--preset", choices=list(PRESETS["unet"]), default="paper")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args(arguments)
    device, recipe = pick_device(options.device), PRESETS["unet"][options.preset].organs
    network = recipe.design.build(3).to(device)
    hu = torch.randn(recipe.design.shape, device=device)
    print(f"{device.type}, {fast_type(device)}, {sum(p.numel() for p in network.parameters()):,} parameters")
    runner = Runner(recipe.design, 3, network.state_dict(), device)
    plain = recipe.design.build(3).to(device, memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    plain.eval().load_state_dict(network.state_dict())

    @torch.no_grad()
    def eager() -> torch.Tensor:
        return plain(recipe.design.channels(hu[None]).contiguous())[0].softmax(0)

    theirs, ours = timed(eager, options.repeats), timed(lambda: runner.probabilities(hu), options.repeats)
    apart = float((eager() - runner.probabilities(hu)).abs().mean())
    print(f"Inference: {ours:.3f} s, eager {theirs:.3f} s, ratio {ours / theirs:.2f}; mean difference {apart:.4f}")
    optimiser = torch.optim.Adam(network.parameters(), recipe.rate, fused=True)
    images, shares = hu.expand(recipe.batch, -1, -1, -1), torch.rand(recipe.batch, 3, *hu.shape, device=device) ** 8

    def step() -> torch.Tensor:
        optimiser.zero_grad()
        with mixed_precision(device):
            logits = network(recipe.design.channels(images))
        loss = segmentation_loss(logits, shares, torch.ones(recipe.batch, 3, device=device), as_in_paper=True)
        loss.backward()
        optimiser.step()
        return loss

    print(f"A training step with a batch of {recipe.batch}: {timed(step, 1):.2f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")


def trial(_):
    main(["--preset", "tiny", "--repeats", "1"])


if __name__ == "__main__":
    main()
