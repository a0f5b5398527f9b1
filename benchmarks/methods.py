"""Benchmarks of the methods, each beside its peer."""

import time
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle

import numpy as np
import torch
import torch.nn.functional as F
from dotcount.adscnet import recipe, vary
from dotcount.adscnet.adaptive_conv import AdaptiveDilatedConv2d, adaptive_dilated_conv2d
from dotcount.adscnet.inputs import Preprocessor
from dotcount.adscnet.self_correction import SelfCorrectionLoss
from dotcount.adscnet.training import train_density_network
from dotcount.counter.adscnet_model import RECIPE as ADSCNET
from dotcount.counter.adscnet_model import AdscnetModel
from dotcount.counter.counter import Counter
from dotcount.counter.fitting import fit_samples
from dotcount.counter.stages import Recipes
from dotcount.crowd.model import CrowdModel, CrowdRecipe
from dotcount.data.sample import Sample
from dotcount.data.scenes import CROWD, Scene, draw_scene
from dotcount.detector.recipe import DetectorRecipe
from dotcount.experiments import ObjectRun
from dotcount.experiments.network_methods import FasterRcnnBaseline, OurDetector
from dotcount.experiments.statistics import evaluate
from dotcount.learning.devices import mixed_precision
from dotcount.sod.faster_rcnn import FasterRcnn
from dotcount.sod.pipeline import Settings
from dotcount.sod.saliency import superpixels
from torch import Tensor

from benchmarks.timing import process, race, seconds, times
from tests.references import deform_reference, literal_self_correction

CPU = torch.device("cpu")
Figures = dict[str, float]
SIZE = 27
SCENE = Scene(side=256, objects=(10, 20), size=SIZE)


@cache
def scenes() -> list[Sample]:
    return [draw_scene(SCENE, seed) for seed in range(4)]


@cache
def quick_counter(method: str = "detector") -> Counter:
    return fit_samples(
        scenes(), method=method, object_size=SIZE, seed=0, device=CPU, recipes=Recipes(DetectorRecipe().lasting(150))
    )


def mosaic(megapixels: float) -> np.ndarray:
    side = round(1000 * megapixels**0.5)
    return np.tile(scenes()[0].image, (side // 256 + 1, side // 256 + 1, 1))[:side, :side].copy()


def convolution(batch: int, channels: int, height: int, width: int, mixed: bool, device: str = "cpu") -> Figures:
    """Forward and backward. The peer runs in fp32, its fastest on a CPU; on a GPU, in the faster of that and fp16."""
    shapes = (batch, channels, height, width), (channels, channels, 3, 3), (batch, 1, height, width)
    x, weight, dilation = (torch.rand(shape, device=device).to(memory_format=torch.channels_last) for shape in shapes)

    def both_ways(
        layer: Callable[..., Tensor], mixed: bool, dtype: torch.dtype = torch.float32
    ) -> Callable[[], object]:
        inputs = [tensor.to(dtype).requires_grad_() for tensor in (x.clone(), weight.clone(), 4 * dilation)]

        def work() -> object:
            with mixed_precision(x.device) if mixed else torch.enable_grad():
                y = layer(*inputs)
            return torch.autograd.grad(y, inputs, torch.ones_like(y), allow_unused=True)

        return work

    ours = seconds(both_ways(adaptive_dilated_conv2d, mixed))
    precisions = [torch.float32, torch.float16] if x.is_cuda else [torch.float32]
    peer = min(seconds(both_ways(deform_reference, False, dtype)) for dtype in precisions)
    static = seconds(both_ways(lambda x, w, _: F.conv2d(x, w, padding=2, dilation=2), mixed))
    return {"ms": 1000 * ours, "peer_ms": 1000 * peer, "speedup": peer / ours, "times_static": ours / static}


def self_correction(dots: int, height: int, width: int) -> Figures:
    density = (torch.rand(1, 1, height, width) * 2 * dots / height / width).requires_grad_()
    points = torch.rand(dots, 2) * torch.tensor([width, height])
    return race(
        lambda: SelfCorrectionLoss()(density, [points]).backward(),
        lambda: literal_self_correction(density[0, 0], points).backward(),
    )


@times(SelfCorrectionLoss)
def self_correction_memory() -> Figures:
    start = "import torch, dotcount; loss = dotcount.SelfCorrectionLoss(); "
    work = "loss(torch.rand(1, 1, 500, 750, requires_grad=True), [torch.rand(12000, 2) * 500]).backward()"
    figures = process("-c", start + work)
    return figures | {"added_gb": figures["peak_gb"] - process("-c", start)["peak_gb"]}


def crowd_training(device: str = "cuda", steps: int = 100, batch: int = 32) -> Figures:
    """ADSCNet on 256 px crops, beside a plain fp32 loop with a DataLoader, `deform_conv2d` and the literal loss."""
    place, samples = torch.device(device), [draw_scene(CROWD, seed).zoomed(2) for seed in range(8)]
    inputs = Preprocessor(None, place).table([sample.image for sample in samples], fit=True)
    short = vary(recipe("full"), steps=steps, batch=batch)
    network, curve = train_density_network(short, inputs, 1, [sample.points for sample in samples], seed=0)
    middle = curve[(len(curve) - 1) // 2]
    ours = (curve[-1]["seconds"] - middle["seconds"]) / (steps - middle["step"])

    network.train().to(memory_format=torch.contiguous_format)
    for layer in network.modules():
        if isinstance(layer, AdaptiveDilatedConv2d):
            layer.forward = partial(
                lambda adaptive, x: deform_reference(x, adaptive.conv.weight, adaptive.dilation(x)), layer
            )
    cuts = [sample.cut(64, 64, 320, 320) for sample in samples]
    pairs = [(torch.tensor(cut.image).permute(2, 0, 1) / 255, torch.tensor(cut.points / 8).float()) for cut in cuts]
    batches = cycle(torch.utils.data.DataLoader(pairs * batch, batch, collate_fn=list))
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5)

    def plain_step() -> None:
        images, points = zip(*next(batches))
        density = network(torch.stack(images).to(place))
        optimizer.zero_grad()
        torch.stack([literal_self_correction(d[0], p.to(place)) for d, p in zip(density, points)]).mean().backward()
        optimizer.step()

    peer = seconds(plain_step)
    return {"ms": 1000 * ours, "peer_ms": 1000 * peer, "speedup": peer / ours, "crops_per_s": batch / ours}


@times(ObjectRun.measure)
def detector_fit(dataset: str, peer_steps: int) -> Figures:
    """Faster R-CNN's whole training, then the detector's with a tenth of the steps."""
    figures = {}
    quick_counter()  # warms up what a first fit would pay for
    for side, output, method in (
        ("peer_", "3000", FasterRcnnBaseline(DetectorRecipe().lasting(peer_steps))),
        ("", "", OurDetector(DetectorRecipe().lasting(peer_steps // 10))),
    ):
        record = ObjectRun(dataset, method).execute(CPU)
        columns = {name: np.array(column) for name, column in record["images"][output].items()}
        figures[f"{side}ms"] = 1000 * record["figures"]["fit_seconds"]
        figures[f"{side}f1@0.5"] = float(evaluate("f1@0.5", columns))
    return figures | {"speedup": figures["peer_ms"] / figures["ms"]}


@times(ObjectRun.measure)
def detector_default_fit(dataset: str) -> Figures:
    return {"seconds": ObjectRun(dataset, OurDetector(unaided=True)).execute(CPU)["figures"]["fit_seconds"]}


@cache
def _quick_faster_rcnn() -> FasterRcnn:
    return FasterRcnnBaseline(DetectorRecipe().lasting(60)).trained(scenes(), SIZE, 0, CPU)


def detector_predict(megapixels: float, proposals: int) -> Figures:
    image, counter, peer = mosaic(megapixels), quick_counter(), _quick_faster_rcnn()
    figures = race(lambda: counter.predict(image), lambda: peer.detect(Sample("", image, np.zeros((0, 2))), proposals))
    return figures | {"megapixels_per_s": 1000 * megapixels / figures["ms"]}


def crowd_predict(megapixels: float, token_px: int) -> Figures:
    """Beside ADSCNet on VGG-16. The weights are random, since the networks take as long with any."""
    image = mosaic(megapixels)
    ours = Counter(CrowdModel(CrowdRecipe(), token_px, CPU, pretrained=False))
    preprocessor = Preprocessor(ADSCNET.features, CPU, pretrained=False)
    peer = Counter(AdscnetModel(ADSCNET.network, preprocessor, ADSCNET.network(preprocessor.channels).eval()))
    figures = race(lambda: ours.predict(image), lambda: peer.predict(image))
    return figures | {"megapixels_per_s": 1000 * megapixels / figures["ms"]}


def superpixel_predict(megapixels: float) -> Figures:
    image = mosaic(megapixels)
    start = time.perf_counter()
    counter = fit_samples(scenes(), method="superpixel", object_size=SIZE, seed=0, device=CPU)
    fitting, unit = time.perf_counter() - start, image.astype(np.float32) / 255
    figures = race(
        lambda: counter.predict(image), lambda: superpixels(unit, Settings.superpixel_side * SIZE, Settings.compactness)
    )
    return figures | {
        "times_slic": 1 / figures["speedup"],
        "s_per_megapixel": figures["ms"] / 1000 / megapixels,
        "fit_seconds": fitting,
    }
