"""Making a pretrained ResNet narrower, so that a CPU trains and runs it several times as fast.

Of each layer, the channels that best predict the others on the user's own crops are kept, and the layers that read it
are rewritten to use that prediction (an interpolative decomposition; Chee et al., NeurIPS 2022).
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import scipy.linalg
import torch
from torch import Tensor, nn

MOST_CELLS = 4000  # of each map, that the channels are compared on


class Channels(NamedTuple):
    """Channels that are kept or dropped together, with the layers that make them, give them out and read them."""

    width: int  # how many to keep
    makers: list[tuple[nn.Conv2d, nn.BatchNorm2d]]
    outputs: list[nn.Module]
    readers: list[nn.Conv2d]


@torch.no_grad()
def prune(resnet: nn.Module, widths: Sequence[int], crops: Tensor | None = None) -> None:
    """Narrow each stage of a timm ResNet of basic blocks, in place. Without `crops`, only the shapes will be right."""
    groups = list(_channel_groups(resnet, widths))
    maps = {} if crops is None else _maps(resnet, [layer for group in groups for layer in group.outputs], crops)
    for group in groups:
        kept = torch.arange(group.width)
        mixing = torch.eye(group.width, group.makers[0][0].out_channels)
        if maps:
            kept, mixing = _best_channels(torch.cat([maps[layer] for layer in group.outputs]), group.width)
        for convolution, norm in group.makers:
            convolution.weight = nn.Parameter(convolution.weight[kept])
            norm.weight, norm.bias = nn.Parameter(norm.weight[kept]), nn.Parameter(norm.bias[kept])
            norm.running_mean, norm.running_var = norm.running_mean[kept], norm.running_var[kept]  # type: ignore[index]
            convolution.out_channels = norm.num_features = group.width
        for reader in group.readers:  # a batch norm follows each, and takes up the change in the mean
            reader.weight = nn.Parameter(torch.einsum("oihw,ki->okhw", reader.weight, mixing.to(reader.weight)))
            reader.in_channels = group.width


def _channel_groups(resnet: Any, widths: Sequence[int]) -> Iterator[Channels]:
    """A block's inner channels are its own. Those on the shortcuts are shared by a whole stage."""
    shared = Channels(widths[0], [(resnet.conv1, resnet.bn1)], [resnet.maxpool], [])
    for stage, width in enumerate(widths, 1):
        for block in getattr(resnet, f"layer{stage}"):
            yield Channels(width, [(block.conv1, block.bn1)], [block.act1], [block.conv2])
            shared.readers.append(block.conv1)
            if block.downsample is not None:
                shared.readers.append(block.downsample[0])
                yield shared
                shared = Channels(width, [tuple(block.downsample)], [], [])
            shared.makers.append((block.conv2, block.bn2))
            shared.outputs.append(block)
    yield shared


def _maps(resnet: nn.Module, layers: Sequence[nn.Module], crops: Tensor) -> dict[nn.Module, Tensor]:
    """Each layer's output [N,C] at some cells of the crops, less its mean."""
    maps: dict[nn.Module, Tensor] = {}

    def keep(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        cells = output.permute(0, 2, 3, 1).flatten(0, 2)
        cells = cells[torch.randperm(len(cells))[:MOST_CELLS]].cpu().double()
        maps[layer] = cells - cells.mean(0)

    hooks = [layer.register_forward_hook(keep) for layer in layers]
    resnet.train()(crops)
    for hook in hooks:
        hook.remove()
    return maps


def _best_channels(cells: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """The channels to keep, and the matrix [width,C] that predicts all channels from them."""
    order = scipy.linalg.qr(cells.numpy(), mode="r", pivoting=True)[1]
    kept = torch.from_numpy(order[:width]).long()
    products = cells[:, kept].T @ cells
    ridge = (1e-4 * products[:, kept].trace() / width + 1e-9) * torch.eye(width)
    return kept, torch.linalg.solve(products[:, kept] + ridge, products)
