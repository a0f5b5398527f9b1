"""Adaptive dilated convolution (Bai et al., CVPR 2020, eq. 14): a 3 x 3 kernel with its own dilation at each pixel.

The nine taps of every pixel are gathered side by side, channels last, and one 1 x 1 convolution does the rest.
"""

from functools import cache
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dotcount.adscnet.taps_torch import TorchTaps
from dotcount.errors import say

CHUNK_BYTES = 24 << 20  # the allocator reuses blocks up to 32 MB; larger ones come back as fresh, slow pages


def adaptive_dilated_conv2d(x: Tensor, weight: Tensor, dilation: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve x [B,C,H,W] with weight [O,C,3,3] at the rates in dilation [B,1,H,W]. Outside the map is zero."""
    if x.ndim != 4 or weight.shape[1:] != (x.shape[1], 3, 3) or dilation.shape != (len(x), 1, *x.shape[2:]):
        raise ValueError(
            "expected x [B,C,H,W], weight [O,C,3,3] and dilation [B,1,H,W], "
            f"got {list(x.shape)}, {list(weight.shape)} and {list(dilation.shape)}"
        )
    if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
        x = x.to(torch.get_autocast_dtype(x.device.type))
    if x.is_cpu and 9 * x.nbytes > CHUNK_BYTES:
        if len(x) > 1:
            return torch.cat(
                [adaptive_dilated_conv2d(a, weight, d, bias) for a, d in zip(x.chunk(2), dilation.chunk(2))]
            )
        if x.shape[1] >= 128:  # with fewer channels, working out the positions twice would cost more than it saves
            first, second = zip(x.chunk(2, 1), weight.chunk(2, 1))
            return adaptive_dilated_conv2d(*first, dilation, bias) + adaptive_dilated_conv2d(*second, dilation)
    pixels = x.permute(0, 2, 3, 1).contiguous()
    rates = dilation[:, 0].to(torch.promote_types(x.dtype, torch.float32)).contiguous()  # positions need fp32
    taps = (_gather_on(x.device) if x.is_cuda and x.dtype != torch.float64 else TorchTaps).apply(pixels, rates)
    # A dilation means nothing to a 1 x 1 kernel, but keeps torch's fp32 from a slow fallback on a single thread.
    unused_dilation = 2 if x.is_cpu and x.dtype == torch.float32 else 1
    kernel = weight.permute(0, 2, 3, 1).reshape(len(weight), -1, 1, 1)
    return F.conv2d(taps.permute(0, 3, 1, 2), kernel, bias, dilation=unused_dilation)


@cache
def _gather_on(device: torch.device) -> Any:
    """The Triton kernels if they build and run on this GPU, and else the torch path."""
    try:
        from dotcount.adscnet.taps_triton import TritonTaps

        TritonTaps.apply(torch.zeros(1, 2, 2, 16, device=device), torch.ones(1, 2, 2, device=device))
    except Exception as error:  # Triton is missing, or lacks a C compiler or support for this GPU
        say(f"The adaptive convolution runs in plain torch, which is slower, as Triton does not work here: {error}")
        return TorchTaps
    return TritonTaps


class AdaptiveDilatedConv2d(nn.Module):
    """A 3 x 3 convolution that predicts its dilation from its input, with a 3 x 3 convolution and a ReLU.

    The dilation starts at `start` everywhere. `rate` scales the predictor's output and so how fast it learns: too
    fast and the ReLU dies at 0, too slow and nothing moves.
    """

    def __init__(
        self, in_channels: int, out_channels: int, bias: bool = True, start: float = 2.0, rate: float = 0.15
    ) -> None:
        super().__init__()
        self.start, self.rate = start, rate
        self.conv = nn.Conv2d(in_channels, out_channels, 3, bias=bias)
        self.predictor = nn.Conv2d(in_channels, 1, 3, padding=1)
        for parameter in self.predictor.parameters():
            nn.init.zeros_(parameter)

    @classmethod
    def from_conv2d(cls, conv: nn.Conv2d, rate: float = 0.15) -> Self:
        """A layer that starts as a copy of a 3 x 3 convolution, with its weights and at its dilation."""
        start = conv.dilation[0]
        keeps_size = conv.padding in ("same", (start, start)) and conv.stride == (1, 1)
        plain = conv.groups == 1 and conv.padding_mode == "zeros" and conv.dilation == (start, start)
        if conv.kernel_size != (3, 3) or not keeps_size or not plain:
            raise ValueError(f"expected a 3 x 3 convolution of stride 1 and one group, zero-padded to its size: {conv}")
        layer = cls(conv.in_channels, conv.out_channels, conv.bias is not None, float(start), rate).to(conv.weight)
        layer.conv.load_state_dict(conv.state_dict())
        return layer

    def dilation(self, x: Tensor) -> Tensor:
        """The rates [B,1,H,W] that this layer uses on x."""
        change = self.predictor(x)
        return F.relu(self.start + self.rate * change.to(torch.promote_types(change.dtype, torch.float32)))

    def forward(self, x: Tensor) -> Tensor:
        return adaptive_dilated_conv2d(x, self.conv.weight, self.dilation(x), self.conv.bias)
