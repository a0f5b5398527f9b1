"""The adaptive convolution's gather as Triton kernels. A program handles a block of pixels and of channels."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

PIXELS, CHANNELS = 16, 128


@triton.jit
def _sample(
    position: tl.tensor, whole: tl.tensor, part: tl.tensor, length: tl.tensor, SIDE: tl.constexpr, FAR: tl.constexpr
) -> tuple:
    """One of the two samples round position + SIDE * dilation: index, weight, slope in the dilation, validity."""
    index = position + SIDE * (whole + FAR)
    if SIDE == 0:
        weight, slope = part * 0 + 1, part * 0
    elif FAR == 1:
        weight, slope = part, part * 0 + 1
    else:
        weight, slope = 1 - part, part * 0 - 1
    return index, weight, slope, (index >= 0) & (index < length)


@triton.jit(do_not_specialize=["pixels", "height", "width"])  # or each new image size could compile it again
def _taps_kernel(
    x: tl.tensor,
    dilation: tl.tensor,
    taps: tl.tensor,  # written going forward; holds their gradient going backward
    grad_x: tl.tensor,
    grad_dilation: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    BACKWARD: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    pixel = tl.program_id(0).to(tl.int64) * PIXELS + tl.arange(0, PIXELS)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    live = (pixel < pixels)[:, None] & (channel < channels)[None, :]
    rate = tl.load(dilation + pixel, mask=pixel < pixels, other=0.0)
    whole = tl.floor(rate).to(tl.int64)
    part = rate - tl.floor(rate)
    row, column = pixel // width % height, pixel % width
    origin = pixel - row * width - column
    change = tl.zeros((PIXELS, CHANNELS), tl.float32)
    for i in tl.static_range(3):
        for j in tl.static_range(3):
            tap_at = taps + (pixel[:, None] * 9 + 3 * i + j) * channels + channel[None, :]
            tap = tl.zeros((PIXELS, CHANNELS), tl.float32)
            if BACKWARD:
                tap = tl.load(tap_at, mask=live, other=0.0).to(tl.float32)
            for far_y in tl.static_range(2 - i % 2):  # the middle row and column need one sample, not two
                ys, wy, sy, inside_y = _sample(row, whole, part, height, i - 1, far_y)
                for far_x in tl.static_range(2 - j % 2):
                    xs, wx, sx, inside_x = _sample(column, whole, part, width, j - 1, far_x)
                    at = (origin + ys * width + xs)[:, None] * channels + channel[None, :]
                    inside = live & (inside_y & inside_x)[:, None]
                    value = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
                    if BACKWARD:
                        tl.atomic_add(grad_x + at, tap * (wy * wx)[:, None], mask=inside, sem="relaxed")
                        change += tap * value * (sy * wx + wy * sx)[:, None]
                    else:
                        tap += value * (wy * wx)[:, None]
            if not BACKWARD:
                tl.store(tap_at, tap.to(taps.dtype.element_ty), mask=live)
    if BACKWARD:
        tl.atomic_add(grad_dilation + pixel, tl.sum(change, 1), mask=pixel < pixels, sem="relaxed")


def _launch(x: Tensor, dilation: Tensor, taps: Tensor, grads: tuple[Tensor, Tensor] | None) -> None:
    pixels, block = dilation.numel(), min(CHANNELS, triton.next_power_of_2(x.shape[3]))
    grid = (triton.cdiv(pixels, PIXELS), triton.cdiv(x.shape[3], block))
    with torch.cuda.device_of(x):
        _taps_kernel[grid](
            x, dilation, taps, *(grads or (dilation, dilation)), pixels, *x.shape[1:], grads is not None, PIXELS, block
        )


class TritonTaps(torch.autograd.Function):
    """x [B,H,W,C] and dilation [B,H,W] to taps [B,H,W,9C]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dilation: Tensor) -> Tensor:
        taps = x.new_empty(*x.shape[:3], 9 * x.shape[3])
        _launch(x, dilation, taps, None)
        ctx.save_for_backward(x, dilation)
        return taps

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, dilation = ctx.saved_tensors
        grad_x, grad_dilation = torch.zeros_like(x, dtype=torch.float32), torch.zeros_like(dilation)
        _launch(x, dilation, grad.contiguous(), (grad_x, grad_dilation))
        return grad_x.to(x.dtype), grad_dilation
