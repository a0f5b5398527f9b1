"""The forward path on a GPU that need not be there: fake tensors have shapes and devices, and refuse to mix them.

They have no values either, so anything that would make the host wait for the GPU fails here too.
"""

import numpy as np
import pytest
import torch
from dotcount.adscnet import Architecture, L2Loss, SelfCorrectionLoss, adaptive_conv, recipe
from dotcount.adscnet.inputs import Preprocessor
from dotcount.adscnet.taps_torch import TorchTaps
from dotcount.crowd.network import CountLoss, Decoder
from dotcount.detector.clutter import Clutter
from dotcount.detector.network import centre_loss
from dotcount.learning.crops import Crops
from torch._subclasses.fake_tensor import FakeTensorMode

CUDA = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def fake_gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(adaptive_conv, "_gather_on", lambda device: TorchTaps)
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        yield


def test_a_mix_up_is_noticed():
    with pytest.raises(RuntimeError, match="device"):
        torch.ones(2, device=CUDA) + torch.ones(2)


def test_crops_are_cut_on_the_gpu():
    inputs = Preprocessor(None, CUDA).table([np.zeros((50, 70, 3), np.uint8)] * 2, fit=True)
    crops, _ = Crops(inputs, [np.full((3, 1, 2), 20.0)] * 2, 32, recipe("full").augmentation, 0).draw(4)
    assert crops.device == CUDA and crops.shape == (4, 3, 32, 32)


@pytest.mark.parametrize("convolution", ["adaptive", "dilation-2", "multi", "dadnet", "deformable"])
def test_every_decoder_stays_on_the_gpu(convolution):
    with CUDA:
        network = Architecture(None, widths=(8, 4), convolution=convolution)(8)
    density = network(torch.ones(2, 8, 6, 5, device=CUDA))
    assert density.device == CUDA and density.shape == (2, 1, 6, 5)


def test_the_detectors_clutter_and_loss_stay_on_the_gpu():
    crops, outlines = torch.ones(4, 3, 32, 32, device=CUDA), [np.full((n, 33, 2), 9, np.float32) for n in range(4)]
    Clutter(32, 20, 0, CUDA).add_to(crops, outlines, covered=1, littered=2)
    assert centre_loss(torch.ones(4, 6, 16, 16, device=CUDA), outlines, 20).device == CUDA


@pytest.mark.parametrize("loss", [L2Loss(), SelfCorrectionLoss(balance=0.5)])
def test_the_losses_stay_on_the_gpu(loss):
    assert loss(torch.ones(2, 1, 32, 32, device=CUDA), [np.ones((3, 2)), np.zeros((0, 2))]).device == CUDA


def test_the_crowd_decoder_and_its_loss_stay_on_the_gpu():
    with CUDA:
        decoder = Decoder(8, 4)
    density = decoder(torch.ones(2, 8, 12, 12, device=CUDA))
    assert CountLoss()(density, [np.ones((3, 2)), np.zeros((0, 2))]).device == CUDA
