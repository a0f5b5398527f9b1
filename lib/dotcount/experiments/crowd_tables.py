"""The runs behind the tables of the ADSCNet paper. A scale changes their settings and nothing else."""

import math
from typing import Any

from dotcount.adscnet.model import CrowdRecipe
from dotcount.adscnet.recipes import ADSCNET_CPU, ADSCNET_GPU, vary
from dotcount.experiments.crowd_runs import CrowdRun
from dotcount.experiments.table import Row

BATCH_SIZES = (1, 4, 8, 16, 32)
NOISY_SHARES = (0.0, 0.25, 0.5, 1.0)


def adscnet_recipe(scale: str) -> CrowdRecipe:
    if scale == "demo":
        small = {"backbone": "resnet18.tv_in1k", "neck": 24, "widths": (24, 24, 16), "adaptation": 0.03}
        return vary(ADSCNET_CPU, **small, steps=120, batch=8, crop_px=96)
    return ADSCNET_CPU if scale == "cpu" else ADSCNET_GPU


def headline_recipes(scale: str) -> dict[str, CrowdRecipe]:
    adscnet = adscnet_recipe(scale)
    adnet = vary(adscnet, em_iterations=0)
    return {"Baseline": vary(adnet, convolution="dilation-1"), "ADNet": adnet, "ADSCNet": adscnet}


def crowd_row(name: str, scale: str, recipe: CrowdRecipe, dataset: str = "shanghaitech_a", **how: Any) -> Row:
    """A row on one benchmark. `how` holds further settings of its run, or of the row."""
    row = {key: how.pop(key) for key in ("metrics", "seeds", "note") if key in how}
    if dataset == "shanghaitech_a":
        how["keep_maps"] = not any(how.values()) and recipe in headline_recipes(scale).values()
    how["full_scale"] = scale == "full"
    if dataset == "shanghaitech_b" and scale == "cpu":
        how["zoom"], row["note"] = 0.5, "images at half size"
    if dataset == "ucf_cc_50":
        return Row(name, tuple(CrowdRun(dataset, recipe, f"fold{n}", **how) for n in range(5)), **row)
    return Row(name, (CrowdRun("generated_crowds" if scale == "demo" else dataset, recipe, **how),), **row)


def benchmark_sets(scale: str) -> tuple[str, ...]:
    return ("shanghaitech_a", "shanghaitech_b", "ucf_cc_50", "ucf_qnrf", "trancos")[: 1 if scale == "demo" else 5]


def adscnet(scale: str) -> list[Row]:
    seeds = 1 if scale == "demo" else 3
    return [crowd_row(name, scale, recipe, seeds=seeds) for name, recipe in headline_recipes(scale).items()]


def batch_size(scale: str) -> list[Row]:
    starred = vary(headline_recipes(scale)["ADNet"], convolution="dilation-2")
    original = vary(starred, batch_norm=False, fixed_patches=True, zoom=0.0, gain=0.0, tint=0.0)
    usual, rows = starred.schedule, []
    for name, recipe, caution in (("CSRNet", original, 0.2), ("CSRNet*", starred, 1.0)):  # no batch norm, smaller steps
        for batch in BATCH_SIZES:
            rate = float(f"{caution * usual.learning_rate * math.sqrt(batch / usual.batch):.3g}")
            steps = math.ceil(usual.steps * usual.batch / 4 / batch)
            rows.append(
                crowd_row(f"{name}, batch {batch}", scale, vary(recipe, batch=batch, steps=steps, learning_rate=rate))
            )
    return rows


def em_iterations(scale: str) -> list[Row]:
    recipe = adscnet_recipe(scale)
    return [crowd_row(f"SC, {n} EM" if n else "ADNet", scale, vary(recipe, em_iterations=n)) for n in range(5)]


def label_noise(scale: str) -> list[Row]:
    return [
        crowd_row(f"{loss}, {share:.0%} moved", scale, headline_recipes(scale)[method], noisy_share=share)
        for loss, method in (("L2", "ADNet"), ("SC", "ADSCNet"))
        for share in NOISY_SHARES
    ]


def sc_across_models(scale: str) -> list[Row]:
    recipe = adscnet_recipe(scale)
    if scale != "full":  # MCNN has no frozen part, so on a CPU it sets the budget for all
        recipe = vary(recipe, steps=recipe.schedule.steps // 2, batch=recipe.schedule.batch // 2)
    models = {
        "MCNN*": vary(recipe, backbone="mcnn", frozen=False, convolution="dilation-1", learning_rate=2e-3),
        "CSRNet*": vary(recipe, convolution="dilation-2"),
        "VGG": vary(recipe, convolution="dilation-1"),
    }
    return [
        crowd_row(f"{name}, {loss}", scale, vary(model, em_iterations=iterations))
        for name, model in models.items()
        for loss, iterations in (("L2", 0), ("SC", 2))
    ]


def dilation(scale: str) -> list[Row]:
    kinds = {f"Dilation {n}": f"dilation-{n}" for n in (1, 2, 3)}
    kinds |= {"Multi-branch": "multi", "DADNet-style": "dadnet", "Deformable": "deformable", "Adaptive": "adaptive"}
    adnet, metrics = headline_recipes(scale)["ADNet"], ("mae", "rmse", "parameters", "ms_per_step")
    return [crowd_row(name, scale, vary(adnet, convolution=kind), metrics=metrics) for name, kind in kinds.items()]


def counting_benchmarks(scale: str) -> list[Row]:
    return [
        crowd_row(name, scale, recipe, dataset)
        for dataset in benchmark_sets(scale)
        for name, recipe in headline_recipes(scale).items()
    ]
