"""The adaptive convolution's gather in plain torch, for every device without Triton.

Bilinear sampling is a sparse matrix with 25 entries per pixel: one for the middle tap, two for each tap on an axis and
four for each corner. `embedding_bag` multiplies by such a matrix in one pass, and by its transpose going backward.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dotcount.learning.devices import to_device

# Along one axis a pixel needs five samples: two round -d, itself, and two round +d.
_SAMPLES = ((0, 1), (2,), (3, 4))
_TAP, _Y, _X = zip(*[(3 * i + j, y, x) for i in range(3) for j in range(3) for y in _SAMPLES[i] for x in _SAMPLES[j]])
_STARTS = [_TAP.index(tap) for tap in range(9)]


class TorchTaps(torch.autograd.Function):
    """x [B,H,W,C] and dilation [B,H,W] to taps [B,H,W,9C]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dilation: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        pixels = dilation.numel()
        pixel = torch.arange(pixels, device=x.device, dtype=torch.int32)
        row, column = pixel // width % height, pixel % width
        ys, wy, sy = _axis(row, dilation.flatten(), height)
        xs, wx, sx = _axis(column, dilation.flatten(), width)
        source = _pairs(torch.add, ys * width + (pixel - row * width - column), xs)
        weights = _pairs(torch.mul, wy, wx).to(x.dtype)
        starts = (25 * pixel[:, None] + to_device(np.array(_STARTS, np.int32), x.device)).flatten()
        ctx.save_for_backward(x, source, weights, starts, wy, sy, wx, sx)
        return _bag(x.view(pixels, channels), source, starts, weights).view(batch, height, width, 9 * channels)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, source, weights, starts, wy, sy, wx, sx = ctx.saved_tensors
        pixels, channels = wy.shape[1], x.shape[3]
        grad = grad.contiguous().view(9 * pixels, channels)
        grad_x = grad_dilation = None
        if ctx.needs_input_grad[0]:
            readers = 9 * torch.arange(pixels, device=x.device, dtype=torch.int32)[:, None] + to_device(
                np.array(_TAP, np.int32), x.device
            )
            order = source.sort(stable=True).indices
            uses = torch.bincount(source, minlength=pixels)
            first = (uses.cumsum(0) - uses).int()
            grad_x = _bag(grad, readers.flatten().index_select(0, order), first, weights.index_select(0, order))
            grad_x = grad_x.view_as(x)
        if ctx.needs_input_grad[1]:
            slopes = _pairs(torch.mul, sy, wx).add_(_pairs(torch.mul, wy, sx)).to(x.dtype)
            change = _bag(x.view(pixels, channels), source, starts, slopes).mul_(grad)
            grad_dilation = change.view(*x.shape[:3], -1).sum(-1).to(wy.dtype)
        return grad_x, grad_dilation


def _axis(position: Tensor, dilation: Tensor, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Five samples [5,N] along one axis: their index, their weight, and the weight's slope in the dilation."""
    dilation = dilation.clamp(-length - 1, length + 1)
    whole = dilation.floor()
    part, step, one = dilation - whole, whole.nan_to_num().int(), torch.ones_like(dilation)
    index = position + torch.stack([-step - 1, -step, 0 * step, step, step + 1])
    clamped = index.clamp(0, length - 1)
    inside = (clamped == index).to(dilation.dtype)
    weight = torch.stack([part, 1 - part, one, 1 - part, part]) * inside
    return clamped, weight, inside * to_device(np.array([1, -1, 0, -1, 1], np.float32), dilation.device)[:, None]


def _pairs(combine: Any, along_y: Tensor, along_x: Tensor) -> Tensor:
    """Combine the samples of two axes into the 25 entries of each pixel, [25N], in the order of the taps."""
    entries = along_y.new_empty(25, along_y.shape[1])
    for entry, y, x in zip(entries, _Y, _X):
        combine(along_y[y], along_x[x], out=entry)
    return entries.T.flatten()


def _bag(rows: Tensor, index: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(index, rows.detach(), starts, mode="sum", per_sample_weights=weights)
