"""Choosing the processor."""

import torch

from interfraction.errors import SettingsError


def pick_device(name: str = "auto") -> torch.device:
    """The device for a setting of "auto", "cpu" or "cuda"."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise SettingsError('The device is set to "cuda", but torch finds no GPU; set it to "auto" or "cpu".')
    return torch.device(name)


def warm_up(name: str = "auto") -> None:
    """Start the device and load its libraries, which would otherwise delay the first scan."""
    values = torch.ones(8, 8, 8, device=pick_device(name))
    torch.fft.rfftn(values @ values).abs().sum().item()
