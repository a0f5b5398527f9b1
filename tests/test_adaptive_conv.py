from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from dotcount import AdaptiveDilatedConv2d, adaptive_dilated_conv2d
from dotcount.adscnet import adaptive_conv
from dotcount.adscnet.rival_layers import Deformable
from dotcount.adscnet.taps_torch import TorchTaps
from hypothesis import given
from hypothesis import strategies as st
from references import deform_reference
from torchvision.ops import deform_conv2d

HAS_TRITON = find_spec("triton") is not None


def value_and_gradients(layer, inputs):
    y = layer(*inputs).to(inputs[0].dtype)
    return y, *torch.autograd.grad(y, inputs, torch.arange(y.numel(), device=y.device).view(y.shape).sin().to(y))


def inputs_of(batch, channels, height, width, **kind):
    x, weight = torch.randn(batch, channels, height, width, **kind), torch.randn(4, channels, 3, 3, **kind)
    return [t.requires_grad_() for t in (x, weight, 5 * torch.rand(batch, 1, height, width, **kind))]


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 11), st.integers(1, 11))
def test_equals_deform_conv2d_in_value_and_all_gradients(batch, channels, height, width):
    inputs = inputs_of(batch, channels, height, width, dtype=torch.float64)
    for ours, theirs in zip(*(value_and_gradients(f, inputs) for f in (adaptive_dilated_conv2d, deform_reference))):
        assert torch.allclose(ours, theirs, atol=1e-9)


@pytest.mark.parametrize("device", ["cpu", "cuda"][: 1 + torch.cuda.is_available()])
def test_works_under_autocast(device):
    inputs = inputs_of(2, 16, 12, 9, device=device)
    with torch.autocast(device, torch.bfloat16):
        mixed = value_and_gradients(adaptive_dilated_conv2d, inputs)
    for ours, theirs in zip(mixed, value_and_gradients(deform_reference, inputs)):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_a_new_layer_is_a_convolution_of_dilation_2_whose_dilation_can_learn():
    layer, x = AdaptiveDilatedConv2d(3, 5), torch.randn(2, 3, 9, 9)
    assert torch.allclose(layer(x), F.conv2d(x, layer.conv.weight, layer.conv.bias, padding=2, dilation=2), atol=1e-5)
    layer(x).square().sum().backward()
    assert layer.predictor.weight.grad.abs().min() > 0


@pytest.mark.parametrize(("dilation", "bias"), [(1, True), (3, False)])
def test_a_plain_convolution_converts_with_its_weights(dilation, bias):
    conv, x = torch.nn.Conv2d(3, 5, 3, padding=dilation, dilation=dilation, bias=bias), torch.randn(2, 3, 9, 9)
    assert torch.allclose(AdaptiveDilatedConv2d.from_conv2d(conv)(x), conv(x), atol=1e-5)


@pytest.mark.parametrize("settings", [{"padding": 0}, {"stride": 2}, {"groups": 2}, {"padding_mode": "reflect"}])
def test_a_convolution_that_would_change_is_not_converted(settings):
    with pytest.raises(ValueError, match="3 x 3 convolution"):
        AdaptiveDilatedConv2d.from_conv2d(torch.nn.Conv2d(4, 4, 3, **{"padding": 1} | settings))


def test_the_torch_path_serves_where_triton_does_not_work(capsys):
    assert adaptive_conv._gather_on.__wrapped__(torch.device("meta")) is TorchTaps
    assert "Triton does not work here" in capsys.readouterr().err


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"dilation \[B,1,H,W\]"):
        adaptive_dilated_conv2d(torch.ones(1, 2, 5, 5), torch.ones(3, 2, 3, 3), torch.ones(1, 5, 5))


def test_our_deformable_layer_equals_torchvisions():
    layer, x = Deformable(3, 4, rate=1.0), torch.randn(2, 3, 7, 9)
    torch.nn.init.normal_(layer.offsets.weight, std=0.2)
    theirs = deform_conv2d(x, layer.offsets(x), layer.conv.weight, layer.conv.bias, padding=2, dilation=2)
    assert torch.allclose(layer(x), theirs, atol=1e-4)


INTERPRETED = """
import torch
from dotcount.adscnet.taps_torch import TorchTaps
from dotcount.adscnet.taps_triton import TritonTaps
torch.manual_seed(0)
for shape, dtype, slack in ((2, 5, 7, 6), torch.float32, 1e-5), ((1, 3, 4, 130), torch.float16, 5e-3):
    inputs = torch.randn(shape, dtype=dtype, requires_grad=True), (4 * torch.rand(shape[:3])).requires_grad_()
    grad = torch.randn(*shape[:3], 9 * shape[3], dtype=dtype)
    both = [(y := taps.apply(*inputs), *torch.autograd.grad(y, inputs, grad)) for taps in (TritonTaps, TorchTaps)]
    assert all((a - b).norm() < slack * b.norm() for a, b in zip(*both))
"""


@pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")
def test_triton_kernels_equal_the_torch_path(python):
    done = python("-c", INTERPRETED, TRITON_INTERPRET="1")
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not HAS_TRITON, reason="needs Triton")
@pytest.mark.parametrize("backward", [False, True])
def test_triton_kernels_compile_for_an_h100(backward):
    import triton
    from dotcount.adscnet.taps_triton import _taps_kernel
    from triton.backends.compiler import GPUTarget

    constants = {"BACKWARD": backward, "PIXELS": 16, "CHANNELS": 128}
    types = ["*bf16", "*fp32", "*bf16", "*fp32", "*fp32", *["i32"] * 4, *["constexpr"] * 3]
    source = triton.compiler.ASTSource(_taps_kernel, dict(zip(_taps_kernel.arg_names, types)), constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]


def test_large_inputs_are_split_without_changing_the_result(monkeypatch):
    inputs = [*inputs_of(3, 131, 4, 5, dtype=torch.float64), torch.randn(4, dtype=torch.float64, requires_grad=True)]
    whole = value_and_gradients(adaptive_dilated_conv2d, inputs)
    monkeypatch.setattr("dotcount.adscnet.adaptive_conv.CHUNK_BYTES", 1)
    assert all(map(torch.allclose, value_and_gradients(adaptive_dilated_conv2d, inputs), whole))
