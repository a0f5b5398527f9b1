"""Which device to compute on, and in which precision."""

import platform

import numpy as np
import torch
from torch import Tensor, nn

from dotcount.errors import InputError


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else CUDA, MPS or the CPU, whichever is there first."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"device {name} is not available here; try cpu") from error


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that it has queued."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware computes in it. Elsewhere it is emulated, and slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        allowed = torch.ops.mkldnn._is_mkldnn_bf16_supported  # ONEDNN_MAX_CPU_ISA may rule it out
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and allowed()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)


def forward(network: nn.Module, inputs: Tensor) -> Tensor:
    """The network's output in fp32, computed in the device's fast precision."""
    with mixed_precision(inputs.device):
        return network(inputs).float()


def describe_device(device: torch.device) -> str:
    precision = "bf16" if fast_dtype(device) == torch.bfloat16 else "fp32"
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, {precision}"
    if device.type == "cpu":
        kind = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
        return f"CPU ({kind}), {torch.get_num_threads()} thread(s), {precision}"
    return f"{device.type}, {precision}"
