"""From ADSCNet to our crowd counter, one change at a time on validation images; then one score on each test set."""

from dotcount.adscnet.recipes import improved, vary
from dotcount.experiments.crowd_tables import adscnet_recipe, benchmark_sets, crowd_row
from dotcount.experiments.table import Row

ON_VALIDATION = ("mae", "rmse", "bias", "training_seconds")
ON_TEST = ("mae", "rmse", "f1@4px", "f1@8px")


def best_counter(scale: str) -> list[Row]:
    adscnet = adscnet_recipe(scale)
    static = vary(adscnet, convolution="dilation-2")
    balanced = vary(static, balance=0.5)
    steps, batch = adscnet.schedule.steps, adscnet.schedule.batch
    fine_tuned = {"backbone": "resnet18.tv_in1k", "frozen": False, "learning_rate": 3e-3, "backbone_rate": 0.3}
    fine_tuned |= {
        "widths": (64, 64, 32),
        "zoom": 0.35,
        "gain": 0.2,
        "tint": 0.03,
        "steps": 2 * steps,
        "batch": batch // 2,
    }
    trials = {
        "0 ADSCNet": adscnet,
        "1 fixed dilation": static,
        "2 weight crops by sqrt(K)": balanced,
        "2a by K instead": vary(balanced, balance=1.0),
        "2b add L1 on blocks": vary(balanced, block_l1=1.0),
        "2c add Poisson on blocks": vary(balanced, block_poisson=2.0),
        "2d enlarge small images": vary(balanced, least_side=4 * adscnet.crop_px),
        "2e more context": vary(
            balanced, crop_px=adscnet.crop_px // 96 * 160, batch=batch // 2, convolution="dilation-3"
        ),
        "2f wider, shallower decoder": vary(balanced, neck=128, widths=(128, 64, 32)),
        "2g root of the features": vary(balanced, root=True),
        "2h dropout": vary(balanced, dropout=0.2),
        "2i average with the mirror": vary(balanced, mirror_average=True),
        "2j fine-tune ResNet-18": vary(balanced, **fine_tuned),
        "3 drop faint ground": vary(balanced, faint_floor=0.1),
        "4 three times the steps": improved(adscnet),
    }
    if not adscnet.network.frozen:
        del trials["2g root of the features"]
    how = {"score_on": "validation", "metrics": ON_VALIDATION, "note": "validation images"}
    rows = [crowd_row(name, scale, recipe, "shanghaitech_a", **how) for name, recipe in trials.items()]
    for dataset in benchmark_sets(scale)[:3]:
        seeds = 3 if dataset == "shanghaitech_a" and scale != "demo" else 1
        for name, recipe in (("ADSCNet", adscnet), ("Best", improved(adscnet))):
            rows.append(crowd_row(name, scale, recipe, dataset, metrics=ON_TEST, seeds=seeds))
    return rows
