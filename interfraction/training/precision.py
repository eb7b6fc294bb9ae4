"""Networks use half-precision arithmetic wherever the processor has it."""

from contextlib import AbstractContextManager
from functools import cache

import torch


@cache
def fast_type(device: torch.device) -> torch.dtype:
    """Return a device's fastest float type. A CPU without bfloat16 instructions is faster in float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    has = torch.cpu.get_capabilities()
    return torch.bfloat16 if has.get("avx512_bf16") or has.get("amx_bf16") else torch.float32


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which a network's layers run in the device's fastest float type."""
    kind = fast_type(device)
    return torch.autocast(device.type, kind, enabled=kind != torch.float32)
