"""The rows of the speed table. Both sides of a row are timed in one run, after warm-up."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dotcount.experiments import speed_interfaces, speed_methods
from dotcount.experiments.records import Record, Run
from dotcount.experiments.table import Row

RACE, PROCESS = ("ms", "peer_ms", "speedup"), ("seconds", "peak_gb")


@dataclass(frozen=True)
class SpeedRun(Run):
    benchmark: str  # a function of `speed_methods` or `speed_interfaces`
    arguments: tuple[Any, ...] = ()

    @property
    def version(self) -> int:
        return 1

    @property
    def label(self) -> str:
        return f"speed-{self.benchmark}"

    @property
    def needs_gpu(self) -> bool:
        return "cuda" in self.arguments

    def measure(self, device: torch.device) -> Record:
        torch.manual_seed(self.seed)
        if hasattr(speed_methods, self.benchmark):
            return {"figures": getattr(speed_methods, self.benchmark)(*self.arguments)}
        with tempfile.TemporaryDirectory() as folder:
            return {"figures": getattr(speed_interfaces, self.benchmark)(Path(folder), *self.arguments)}


def speed(scale: str) -> list[Row]:
    rows = []

    def add(
        name: str, metrics: tuple[str, ...], benchmark: str, *arguments: Any, peer: str = "", demo: bool = False
    ) -> None:
        if demo or scale != "demo":
            dataset = arguments[0] if benchmark.endswith("_fit") else "generated_objects"
            rows.append(Row(name, (SpeedRun(dataset, benchmark, arguments),), metrics, note=peer and f"beside {peer}"))

    layer, deform = (*RACE, "times_static"), "deform_conv2d in fp32"
    add(
        "Adaptive convolution, GPU, 32x512x32x32",
        layer,
        "convolution",
        32,
        512,
        32,
        32,
        True,
        "cuda",
        peer="deform_conv2d",
    )
    for shape in ((8, 48, 40, 56), (1, 200, 57, 91), (2, 512, 32, 32)):
        for precision, mixed in (("fp32", False), ("default precision", True)):
            name = f"Adaptive convolution, CPU, {'x'.join(map(str, shape))}, {precision}"
            add(name, layer, "convolution", *shape, mixed, peer=deform, demo=shape[1] == 48 and mixed)
    literal = "the literal K x N form; both in fp32"
    add("SC loss, 150 dots, 32x32", RACE, "self_correction", 150, 32, 32, peer=literal, demo=True)
    add("SC loss, 1,500 dots, 96x128", RACE, "self_correction", 1500, 96, 128, peer=literal)
    add("SC loss, 12,000 dots, 500x750", ("peak_gb", "added_gb"), "self_correction_memory")
    add("ADSCNet training, GPU", (*RACE, "crops_per_s"), "crowd_training", "cuda", peer="a plain fp32 loop")
    rcnn = "Faster R-CNN, whose backbone has our precision"
    add("Detector, short fit", (*RACE, "f1@0.5", "peer_f1@0.5"), "detector_fit", "nuclei_histology", 1500, peer=rcnn)
    add("Detector, default fit", ("seconds",), "detector_default_fit", "nuclei_fluorescence")
    for size, proposals in ((0.3, 300), (4, 3000)):
        name, peer = f"Detector, predict {size} MP", f"{rcnn} ({proposals} proposals)"
        add(name, (*RACE, "megapixels_per_s"), "detector_predict", size, proposals, peer=peer, demo=size < 1)
        paper = ("ms", "peer_ms", "times_slic", "s_per_megapixel", "fit_seconds")
        add(f"SOD pipeline, predict {size} MP", paper, "superpixel_predict", size, peer="its SLIC call", demo=size < 1)
    add("Start-up, --help", PROCESS, "start_up", demo=True)
    for dots in (100_000, 1_000_000):
        add(
            f"Read {dots:,} dots, Python",
            RACE,
            "read_dots",
            dots,
            "Python",
            peer="pandas.read_csv, which checks nothing",
        )
    for dots in (100, 1_000_000):
        add(f"Read {dots:,} dots, command line", PROCESS, "read_dots", dots, "command line")
    add("Match 2,000 boxes", RACE, "match", 2000, peer="box_iou and the Hungarian method", demo=True)
    for boxes in (20_000, 200_000):
        add(f"Match {boxes:,} boxes", ("ms",), "match", boxes)
    for images in (200, 2000):
        for interface in ("Python", "command line", "notebook"):
            metrics = PROCESS if interface == "command line" else PROCESS[:1]
            add(f"Count {images:,} small images, {interface}", metrics, "count_folder", images, interface)
    for megapixels in (100, 1000):
        add(f"Count a {megapixels:,} MP tiled TIFF, command line", PROCESS, "count_huge", megapixels)
    for megapixels in (1, 10):
        add(f"Overlay, {megapixels} MP", ("ms",), "overlay", megapixels)
    add("Redraw the crowd tables", PROCESS, "redraw")
    return rows
