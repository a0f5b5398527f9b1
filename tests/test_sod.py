import numpy as np
import pytest
import torch
from dotcount.data.metrics import f1, hits, iou, match_boxes, match_points
from dotcount.data.sample import mean_size
from dotcount.data.scenes import Scene, draw_scene
from dotcount.detector.outlines import estimate_size, fit_outlines, outline_boxes
from dotcount.detector.recipe import DetectorRecipe
from dotcount.experiments.network_methods import FasterRcnnBaseline
from dotcount.learning.density import density_target
from dotcount.sod import edme, saliency
from dotcount.sod.hog import HogSvm
from dotcount.sod.integer_programming import integer_programming
from dotcount.sod.localisation import local_maxima, prelocalise, sliding_windows, window_counts
from dotcount.sod.merging import merge_by_density
from dotcount.sod.methods import Pipeline
from dotcount.sod.pipeline import Settings, SuperpixelModel, Superpixels, boxes_from_density
from dotcount.sod.tuning import choose_settings

CLEAR = Scene(objects=(15, 25), gap=1.4, clutter=0, click_error=0)
DOTS = np.array([[8.5, 9.5], [25.2, 20.7]])
DENSITY = density_target([torch.tensor(DOTS)], (32, 36), 1.2**2)[0, 0].numpy()


def test_a_window_on_an_object_counts_one():
    assert window_counts(DENSITY, 6)[9, 8] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("locate", [local_maxima, prelocalise, sliding_windows])
def test_localisers_find_each_object_once(locate):
    points, scores = locate(DENSITY, 6)
    assert hits(match_points(points[scores > 0.7], DOTS, 1.5)) == (scores > 0.7).sum() == 2


def test_integer_programming_finds_two_objects_under_one_peak():
    dots = np.array([[10.0, 10.5], [12.0, 10.5], [25.5, 20.5]])
    density = density_target([dots], (32, 36), 1.2**2)[0, 0].numpy()
    found = integer_programming(density, 6)
    assert len(local_maxima(density, 6)[0]) == 2 and hits(match_points(found, dots, 3)) == len(found) == 3


def test_both_forms_of_edme_estimate_the_density():
    model, (*training, new) = SuperpixelModel(16), [draw_scene(CLEAR, seed) for seed in range(4)]
    *images, image = (model.shrunk(s.image, s.levels) for s in (*training, new))
    examples = edme.training_patches(images, [s.points / model.cell for s in training], 0)
    true = density_target([torch.tensor(new.points / model.cell)], image.shape[1:], edme.SIGMA**2)
    for estimate in (
        edme.anchored_density(image, *edme.fit_anchors(*examples, 0)),
        edme.exact_density(image, *examples),
    ):
        assert np.corrcoef(estimate.flatten(), true.flatten())[0, 1] > 0.85
        assert estimate.sum().item() == pytest.approx(len(new.points), rel=0.2)


def test_superpixel_colours_seeds_and_boxes():
    labels = np.array([[0, 0, 1], [2, 2, 1]])
    colours = saliency.mean_colours(np.repeat(labels[..., None] / 2, 3, 2), labels)
    assert colours[[0, 2], 0].tolist() == [0, 1] and not colours[:, 1:].any()  # grey has no colour to stretch
    assert saliency.seed_superpixels(labels, np.array([[2.5, 0.5], [3, 2]])).tolist() == [1]
    assert saliency.superpixel_boxes(labels).tolist() == [[0, 0, 2, 1], [2, 0, 3, 2], [0, 1, 2, 2]]


def test_saliency_selects_what_resembles_the_seeds():
    colours = np.array([[0.1, 0, 0], [0.12, 0, 0], [0.2, 0, 0], [0.11, 0, 0], [0.9, 0, 0], [0.5, 1, 0]])
    maps = saliency.gcd_maps(colours, [np.arange(3)])
    assert maps[0, 4] == pytest.approx(np.mean(1 / (np.exp(-np.array([0.8, 0.78, 0.7]) / 0.08) + 10)))
    assert {3} <= set(saliency.select_salient(maps, [np.arange(3)])) <= {0, 1, 2, 3}
    assert sorted(map(len, saliency.cluster_seeds(colours, np.array([0, 3, 4, 5])))) == [1, 1, 2]


def test_halves_of_one_object_merge_and_two_objects_do_not():
    boxes = np.array([[6, 7, 8.5, 12], [8.5, 7, 11, 12], [22, 18, 28, 24]])
    assert merge_by_density(boxes, DENSITY, 1, 30).tolist() == [[6, 7, 11, 12], [22, 18, 28, 24]]


def test_any_density_map_can_feed_the_pipeline():
    scene = draw_scene(CLEAR, 0)
    density = density_target([torch.tensor(scene.points / 4)], (48, 48))[0, 0].numpy()
    parts = Superpixels.of(scene.image / 255, 16, Settings())
    boxes = boxes_from_density(parts, density, 4, 16, Settings()).boxes
    assert f1(hits(match_boxes(boxes, scene.boxes, 0.5)), len(boxes), len(scene.boxes)) > 50
    assert not len(boxes_from_density(parts, 0 * density, 4, 16, Settings()).boxes)


def test_settings_are_chosen_by_the_validation_boxes():
    def boxes(sample, shift, keep):
        return sample.boxes[:keep] + shift

    chosen = choose_settings(boxes, {"keep": (1, 5, 99), "shift": (30, 0, 6)}, [draw_scene(CLEAR, 0)])
    assert chosen == {"keep": 99, "shift": 0}


def test_no_selection_beats_the_best_boxes_of_the_superpixels():
    training, validation, new = (draw_scene(CLEAR, seed) for seed in range(3))
    predict, _ = Pipeline().fit([training.dots_only()], ([training.dots_only()], [validation]), 16, 0, None)
    matched = {name: hits(match_boxes(boxes, new.boxes, 0.5)) for name, boxes in predict(new).items()}
    assert matched["best superpixels"] == max(matched.values()) and matched[""] > 0.5 * len(new.boxes)


def test_hog_svm_finds_clear_objects():
    new = draw_scene(CLEAR, 9)
    points, scores = HogSvm([draw_scene(CLEAR, seed) for seed in range(3)], 16, 0).locate(new)
    found = points[scores > 0.5]
    assert f1(hits(match_points(found, new.points, 8)), len(found), len(new.points)) > 75


@pytest.mark.parametrize(
    "scene",
    [
        Scene(size=8, contrast=70, click_error=0.07),
        Scene(side=400, objects=(10, 14), size=60, click_error=0.07),
        Scene(gap=0.7, grey=True, click_error=0.07),
        Scene(contrast=-8, click_error=0.07),
    ],
)
def test_outlines_fit_unseen_kinds_of_object_with_no_size_given(scene):
    samples = [draw_scene(scene, seed) for seed in range(2)]
    true, size = np.concatenate([s.boxes for s in samples]), estimate_size([s.dots_only() for s in samples])
    assert size == pytest.approx(mean_size(true), rel=0.2)
    assert (iou(outline_boxes(np.concatenate(fit_outlines(samples, size))), true) > 0.5).mean() > 0.85


def test_outlines_with_nothing_to_see_fall_back_to_the_typical_size():
    sample = draw_scene(Scene(contrast=0, clutter=0, gap=2), 0)
    assert mean_size(outline_boxes(fit_outlines([sample], 16)[0])) == pytest.approx(16, rel=0.25)


def test_outlines_fit_an_image_whose_objects_are_far_larger_than_the_others():
    usual, large = draw_scene(Scene(size=16), 0), draw_scene(Scene(side=400, objects=(10, 14), size=42), 1)
    boxes = outline_boxes(fit_outlines([usual, large], 16)[1])
    assert (iou(boxes, large.boxes) > 0.7).mean() > 0.8


def test_faster_rcnn_finds_clear_objects_at_their_size():
    training, new = [draw_scene(CLEAR, seed) for seed in range(3)], draw_scene(CLEAR, 9)
    network = FasterRcnnBaseline(DetectorRecipe().lasting(80)).trained(training, 16, 0, torch.device("cpu"))
    boxes, scores = network.detect(new, 300)
    assert hits(match_boxes(boxes[scores > 0.5], new.boxes, 0.5)) > 0.6 * len(new.boxes)
