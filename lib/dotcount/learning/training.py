"""The one training loop. A method gives it a network and a function that returns the loss on a fresh batch."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from tqdm import tqdm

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
    fixed_statistics: float = 0.0  # the last share of the steps, which train with those statistics and not the batch's
    gradient_limit: float = 1.0  # the gradient is shortened to this norm


@dataclass(frozen=True)
class Scheduled:
    """A recipe that has a schedule."""

    schedule: Schedule

    def lasting(self, steps: int) -> Self:
        return replace(self, schedule=replace(self.schedule, steps=steps))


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
    start, cpu_start = time.perf_counter(), time.process_time()
    progress, done, settled = 0.0, 0, False
    bar_format = "training {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
    with tqdm(total=1.0, bar_format=bar_format, leave=False, mininterval=1) as bar:
        while progress < 1:
            if not settled and progress >= 1 - schedule.fixed_statistics:
                _settle_batch_norm(network, step, math.ceil(done * schedule.settling))
                settled = True
            ramp = min(1.0, (progress + 1 / schedule.steps) / 0.05)
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * ramp * (1 + math.cos(math.pi * progress)) / 2
            figures = step(progress)
            optimizer.zero_grad()
            figures["loss"].backward()
            nn.utils.clip_grad_norm_(parameters, schedule.gradient_limit)
            optimizer.step()
            pending.append(torch.stack([figure.detach().float() for figure in figures.values()]))

            done += 1
            elapsed = time.perf_counter() - start
            by_the_clock = (elapsed / max(seconds, 1e-3) - 0.1) / 0.9  # a slow first step is no reason to hurry
            progress = min(1.0, max(done / schedule.steps, by_the_clock))
            if progress * LOG_POINTS >= len(curve) + 1:
                means = dict(zip(figures, torch.stack(pending).mean(0).tolist()))
                if not math.isfinite(means["loss"]):
                    raise FloatingPointError(f"the loss became {means['loss']} by step {done}; lower the learning rate")
                cpu_seconds = time.process_time() - cpu_start
                curve.append({"step": done, "seconds": elapsed, "cpu_seconds": cpu_seconds, **means})
                pending.clear()
                bar.set_postfix(loss=means["loss"], refresh=False)
            bar.update(progress - bar.n - 1e-9)
    if not settled:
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
            "weight_decay": schedule.weight_decay if is_filter else 0.0,
        }
        for (in_backbone, is_filter), parameters in groups.items()
    ]
    return torch.optim.AdamW(settings, betas=(0.9, 0.99), fused=True)


@torch.no_grad()
def _settle_batch_norm(network: nn.Module, step: Step, batches: int) -> None:
    """Replace the running statistics, which lag and wander, by plain means under the present weights, and fix them.

    The means decide the scale of a density map, so their sampling error moves every count unless training goes on.
    """
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    for seen in range(batches if norms else 0):
        for norm in norms:
            norm.momentum = 1 / (seen + 1)
        step(1.0)
    for norm in norms:
        norm.eval()
