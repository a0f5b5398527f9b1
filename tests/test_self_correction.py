import numpy as np
import pytest
import torch
from dotcount import L2Loss, SelfCorrectionLoss
from dotcount.adscnet import responsibility
from dotcount.learning.density import density_peaks, density_target, find_peaks
from hypothesis import given
from hypothesis import strategies as st
from references import literal_self_correction

fractions = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), max_size=20)


@given(fractions, st.integers(1, 30), st.integers(1, 30))
def test_targets_sum_to_the_number_of_dots_even_at_borders(dots, height, width):
    points = torch.tensor(dots).reshape(-1, 2) * torch.tensor([width, height])
    assert density_target([points], (height, width)).sum() == pytest.approx(len(dots), abs=1e-4)


def test_peaks_give_the_dots_back():
    dots = torch.tensor([[4.3, 5.6], [14.8, 11.1]])
    points, masses = density_peaks(density_target([dots], (18, 20))[0, 0])
    assert torch.allclose(points, dots, atol=0.15) and (masses > 0.85).all()


def test_a_plateau_is_one_peak():
    assert len(find_peaks(torch.nn.functional.pad(torch.ones(2, 2), (2, 2, 2, 2)), 0.5)[0]) == 1


@pytest.mark.parametrize("iterations", [1, 2, 4])
@pytest.mark.parametrize(("height", "width", "corner"), [(14, 19, 1.0), (90, 70, 1.0), (80, 80, 0.15)])
def test_value_and_gradient_equal_the_literal_form(iterations, height, width, corner):
    density = (torch.rand(3, 1, height, width) * 50 / height / width).requires_grad_()
    points = [torch.rand(k, 2) * torch.tensor([width, height]) * corner for k in (25, 0, 3)]
    ours = SelfCorrectionLoss(iterations)(density, points)
    literal = sum(literal_self_correction(d[0].double(), p.double(), iterations) for d, p in zip(density, points)) / 3
    assert ours.item() == pytest.approx(literal.item(), rel=1e-4)
    gradient, wanted = (torch.autograd.grad(loss, density)[0] for loss in (ours, literal))
    assert (gradient - wanted).norm() < 2e-3 * wanted.norm()


@given(fractions.filter(len), st.integers(1, 150), st.integers(1, 150))
def test_no_mass_is_dropped_however_far_it_lies_from_the_dots(dots, height, width):
    density = torch.rand(1, 1, height, width)
    masses = SelfCorrectionLoss().correct(density, [np.array(dots) * (width, height)]).masses
    assert masses.sum().item() == pytest.approx(density.sum().item(), rel=1e-4)


def test_far_mass_goes_to_the_nearest_dot_in_tiles_of_any_size(monkeypatch):
    monkeypatch.setattr(responsibility, "TILE", 11)
    density = torch.zeros(1, 1, 200, 200)
    density[0, 0, 190, 120] = 1  # nearer to the first along y and to the second along x, and nearest to the third
    masses = SelfCorrectionLoss(1).correct(density, [np.array([[5, 190], [120, 5], [70, 140]])]).masses
    assert masses[0].tolist() == pytest.approx([0, 0, 1], abs=1e-6)


@pytest.mark.parametrize("loss", [L2Loss, SelfCorrectionLoss])
def test_points_may_be_arrays_in_pixels_but_not_by_mistake(loss, refused):
    density, cells = torch.rand(1, 1, 12, 16), torch.tensor([[3.0, 4.0], [15.0, 11.0]])
    assert loss(stride=8)(density, [8 * cells.numpy()]) == pytest.approx(loss()(density, [cells]))
    with refused("far outside .* stride"):
        loss()(density, [8 * cells])
    with refused("far outside"):
        loss()(density, [np.array([[1.0, np.nan]])])
    with refused(r"shape \[K,2\]"):
        loss()(density, [np.ones((2, 4))])


def test_corrected_labels_are_in_the_units_of_the_points():
    estimate = density_target([torch.tensor([[8.0, 7.0]])], (16, 16), variance=1.2)
    labels = SelfCorrectionLoss(stride=4).correct(estimate, [np.array([[36, 24]])])
    assert labels.means[0, 0].tolist() == pytest.approx([32, 28], abs=0.1)


@pytest.mark.parametrize("dots", [[], [[3.0, 3.0]], [[3.0, 3.0]] * 3, [[0.0, 0.0], [8.0, 8.0]]])
@pytest.mark.parametrize("level", [0.0, 0.3])
def test_awkward_cases_are_finite(dots, level):
    density = torch.full((1, 1, 8, 8), level, requires_grad=True)
    (loss := SelfCorrectionLoss()(density, [torch.tensor(dots)])).backward()
    assert loss.isfinite() and density.grad.isfinite().all()


def test_em_moves_a_label_to_its_object():
    estimate = density_target([torch.tensor([[8.0, 7.0]])], (16, 16), variance=1.2)
    labels = SelfCorrectionLoss().correct(estimate, [torch.tensor([[9.0, 6.0]])])
    assert labels.means[0, 0].tolist() == pytest.approx([8, 7], abs=0.03)
    assert labels.variances[0, 0].tolist() == pytest.approx([1.2, 1.2], abs=0.05)


def test_autocast_does_not_change_the_loss():
    density, points = torch.rand(1, 1, 9, 9), [torch.rand(5, 2) * 9]
    with torch.autocast("cpu"):
        mixed = SelfCorrectionLoss()(density, points)
    assert mixed == SelfCorrectionLoss()(density, points)


def test_a_missing_object_costs_far_more_than_jitter():
    dots = torch.tensor([[5.0, 5.0], [14.0, 6.0], [7.0, 14.0]])
    jitter, missing = (
        SelfCorrectionLoss()(density_target([seen], (20, 20)), [dots]) for seen in (dots + 0.7, dots[:2])
    )
    assert missing > 20 * jitter
