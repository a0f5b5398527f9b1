"""ImageNet backbones by timm name, cut off at the layers that are used."""

import copy
import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from dotcount.errors import InputError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LONGEST_HUB_WAIT_SECONDS = 86_400

# Behind a mirror of the hub this is often set to decades, on which its client (httpcore2 2.19) fails to connect.
if float(os.environ.get("HF_HUB_ETAG_TIMEOUT") or 0) > LONGEST_HUB_WAIT_SECONDS:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(LONGEST_HUB_WAIT_SECONDS)


def make_backbone(name: str, strides: Sequence[int], pretrained: bool) -> tuple[nn.Module, list[int]]:
    """A network that returns its last map at each of `strides`, and the channels of those maps."""
    # VGG alone has a stage at stride 1, and ConvNeXt none at stride 2.
    first = 0 if name.startswith("vgg") else 2 if name.startswith("convnext") else 1
    stages = tuple(stride.bit_length() - 1 - first for stride in strides)
    backbone = timm_model(name, pretrained=pretrained, features_only=True, out_indices=stages)
    if backbone.feature_info.reduction() != list(strides):
        raise InputError(f"the backbone {name} has no stages at strides {list(strides)}")
    return backbone, backbone.feature_info.channels()


def timm_model(name: str, **options: Any) -> Any:
    """`timm.create_model`, with a plain message if the weights cannot be fetched."""
    import timm

    try:
        return timm.create_model(name, **options)
    except (OSError, RuntimeError) as error:
        raise InputError(f"could not get the backbone {name}; its first use needs huggingface.co ({error})") from error


def insert_batch_norm(backbone: nn.Module) -> None:
    """Give each convolution of a backbone that has no normalisation (VGG) a batch norm."""
    if any("Norm" in type(module).__name__ for module in backbone.modules()):
        return
    for name, layer in list(backbone.named_children()):
        if isinstance(layer, nn.Conv2d):
            setattr(backbone, name, _NormedConv(layer, nn.BatchNorm2d(layer.out_channels)))


@torch.no_grad()
def calibrate_batch_norm(backbone: nn.Module, images: Tensor) -> None:
    """Set the inserted batch norms to undo themselves on `images`, so that the pretrained function is kept."""
    if not any(isinstance(layer, _NormedConv) for layer in backbone.children()):
        return
    for layer in backbone.children():
        if isinstance(layer, _NormedConv):
            convolution, norm = layer[0], cast(nn.BatchNorm2d, layer[1])
            variance, mean = torch.var_mean(convolution(images), (0, 2, 3), correction=0)
            norm.weight.copy_((variance + norm.eps).sqrt())
            norm.bias.copy_(mean)
        images = layer(images)


def streamlined[Network: nn.Module](network: Network, dtype: torch.dtype) -> Network:
    """A copy of a trained network that predicts faster: each batch norm is merged into the convolution before it."""
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        for (first, convolution), (second, norm) in pairwise(list(parent.named_children())):
            if isinstance(convolution, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, nn.utils.fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())
    return network.to(dtype)


class _NormedConv(nn.Sequential):
    pass
