import pytest
import torch
import torch.nn.functional as F
from dotcount.crowd.fine_tuned import FineTunedDesign

TINY = FineTunedDesign("vit_small_patch14_dinov2.lvd142m", blocks=(1,), window_px=64, width=8)


@pytest.fixture(scope="module")
def network():
    return TINY(3, pretrained=False)


def test_training_reaches_the_backbone(network):
    density = network.train()(torch.randn(2, 3, 64, 64))
    density.sum().backward()
    assert density.shape == (2, 1, 16, 16) and network.backbone.patch_embed.proj.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("size", [(64, 64), (40, 200), (136, 72)])
def test_blended_windows_put_every_cell_in_its_place(network, size, monkeypatch):
    monkeypatch.setattr(network, "_density", lambda windows: F.avg_pool2d(windows[:, :1], 4))
    image = torch.rand(1, 3, *size)
    assert torch.allclose(network.eval()(image), F.avg_pool2d(image[:, :1], 4), atol=1e-5)
