import pytest
import torch
from dotcount import SelfCorrectionLoss
from dotcount.adscnet.count_losses import block_l1, block_poisson
from dotcount.experiments import figure3
from dotcount.experiments.references import literal_self_correction
from dotcount.learning.density import density_peaks, density_target, find_peaks
from hypothesis import given
from hypothesis import strategies as st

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
def test_value_and_gradient_equal_the_literal_form(iterations):
    density = (torch.rand(3, 1, 14, 19) * 0.2).requires_grad_()
    points = [torch.rand(k, 2) * torch.tensor([19, 14]) for k in (25, 0, 3)]
    ours = SelfCorrectionLoss(iterations)(density, points)
    literal = sum(literal_self_correction(d[0].double(), p.double(), iterations) for d, p in zip(density, points)) / 3
    assert ours.item() == pytest.approx(literal.item(), rel=1e-4)
    assert torch.allclose(*(torch.autograd.grad(loss, density)[0] for loss in (ours, literal)), atol=2e-5)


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


def test_figure_3_holds():
    assert figure3.verdict()[1] == "reproduced"


@pytest.mark.parametrize("loss", [block_l1, block_poisson])
def test_block_losses_see_counts_and_not_positions_within_a_block(loss):
    target = torch.zeros(1, 1, 8, 8)
    target[..., 0, 0] = 1
    assert loss(target.roll(1, 3), target, 2) == pytest.approx(0, abs=1e-6)
    assert loss(target.roll(4, 3), target, 2) > 1
