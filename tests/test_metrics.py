import numpy as np
import pytest
import torch
from dotcount.data.metrics import count_error, f1, hits, mae, match_boxes, match_points, rmse, suppress
from hypothesis import given
from hypothesis import strategies as st
from references import dense_box_matches
from torchvision.ops import nms


def random_boxes(seed, number):
    corners, sides = np.random.default_rng(seed).uniform((0, 2), (25, 30), (number, 2, 2)).transpose(2, 0, 1)
    return np.hstack([corners, corners + sides])


@given(st.integers(0, 999), st.integers(0, 40), st.integers(0, 40), st.sampled_from([0.1, 0.3, 0.5, 0.7]))
def test_box_matches_equal_the_hungarian_method(seed, found, true, overlap):
    a, b = random_boxes(seed, found), random_boxes(seed + 1, true)
    assert hits(match_boxes(a, b, overlap)) == dense_box_matches(a, b, overlap)


@given(st.integers(0, 999), st.integers(0, 40))
def test_suppression_equals_torchvisions(seed, number):
    boxes, scores = random_boxes(seed, number), np.random.default_rng(seed).random(number)
    assert set(np.flatnonzero(suppress(boxes, scores, 0.3))) == set(
        nms(torch.tensor(boxes), torch.tensor(scores), 0.3).tolist()
    )


def test_points_match_one_to_one_and_not_greedily():
    true = np.array([[0.0, 0], [3, 0]])
    assert match_points(np.array([[1.0, 0], [-1.5, 0]]), true, 2).tolist() == [1, 0]
    assert hits(match_points(np.zeros((3, 2)), true, 1)) == 1
    assert hits(match_points(np.zeros((0, 2)), true, 1)) == 0


def test_summary_figures():
    assert (mae([1, 8], [4, 4]), count_error([1, 8], [4, 4]), f1(3, 4, 6), f1(0, 0, 0)) == (3.5, 87.5, 60, 100)
    assert rmse([1, 8], [4, 4]) == pytest.approx(12.5**0.5)
