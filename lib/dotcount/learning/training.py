"""The one training loop. A method gives it a network and a function that returns the loss on a fresh batch."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from tqdm import tqdm

from dotcount.errors import say

Step = Callable[[float], dict[str, Tensor]]  # progress from 0 to 1 -> "loss", and any other figures to log
Curve = list[dict[str, float]]
LOG_POINTS = 25  # the device is waited for only when logging


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float
    backbone_rate: float = 1.0  # the backbone's learning rate, as a share of the rest's
    weight_decay: float = 0.05
    settling: float = 0.2  # batches, per training step, over which the final batch-norm statistics are measured


def train(network: nn.Module, step: Step, schedule: Schedule, seconds: float = math.inf) -> Curve:
    """AdamW with a short ramp and cosine decay; the last weights are kept. Returns the learning curve.

    If the steps will not fit into `seconds`, the schedule is hurried so that it still ends in its decay. Otherwise
    the clock has no influence, and a seed gives the same weights each time on the same CPU.
    """
    optimizer = _optimizer(network, schedule)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    network.train()
    curve: Curve = []
    pending: list[Tensor] = []
    start, progress, done = time.perf_counter(), 0.0, 0
    bar_format = "training {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
    with tqdm(total=1.0, bar_format=bar_format, leave=False, mininterval=1) as bar:
        while progress < 1:
            ramp = min(1.0, (progress + 1 / schedule.steps) / 0.05)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * ramp * (1 + math.cos(math.pi * progress)) / 2
            figures = step(progress)
            optimizer.zero_grad()
            figures["loss"].backward()
            nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True if parameters[0].device.type != "mps" else None)
            optimizer.step()
            pending.append(torch.stack([figure.detach().float() for figure in figures.values()]))

            done += 1
            elapsed = time.perf_counter() - start
            late = (elapsed / max(seconds, 1e-3) - 0.1) / 0.9  # a slow first step is no reason to hurry
            progress = min(1.0, max(done / schedule.steps, late))
            if progress * LOG_POINTS >= len(curve) + 1:
                means = dict(zip(figures, torch.stack(pending).mean(0).tolist()))
                if not math.isfinite(means["loss"]):
                    raise FloatingPointError(f"the loss became {means['loss']} by step {done}; lower the learning rate")
                curve.append({"step": done, "seconds": elapsed, **means})
                pending.clear()
                bar.set_postfix(loss=means["loss"], refresh=False)
            bar.update(progress - bar.n - 1e-9)
    if done < min(100, schedule.steps // 4):
        say(f"Time allowed only {done} training steps, which is too few to count well; give it more minutes.")
    _settle_batch_norm(network, step, math.ceil(done * schedule.settling))
    network.eval()
    return curve


def _optimizer(network: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            groups.setdefault((name.startswith("backbone"), parameter.ndim > 1), []).append(parameter)
    settings = [
        {
            "params": parameters,
            "peak": schedule.learning_rate * (schedule.backbone_rate if in_backbone else 1),
            "weight_decay": schedule.weight_decay * is_filter,
        }
        for (in_backbone, is_filter), parameters in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)


@torch.no_grad()
def _settle_batch_norm(network: nn.Module, step: Step, batches: int) -> None:
    """Replace the running statistics, which lag and wander, by plain means under the final weights.

    It takes many batches: the means decide the scale of a density map, and 160 crops can leave counts 20% off.
    """
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for seen in range(batches if norms else 0):
        for norm in norms:
            norm.momentum = 1 / (seen + 1)
        step(1.0)
