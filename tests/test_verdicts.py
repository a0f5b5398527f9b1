import numpy as np
import pytest
from dotcount.experiments import statistics
from dotcount.experiments.claims import verdict_on
from dotcount.experiments.statistics import Term, estimate_gap

IMAGES, TRIALS = 30, 300


def simulated_verdicts(monkeypatch, *, seeds=(3, 3), by_seed=0.0, by_image=0.0, shared=0.0, better_by=0.0):
    """Two methods whose errors vary by seed, by image, by both, and with something that a seed does to both alike."""
    monkeypatch.setattr(statistics, "RESAMPLES", 100)
    random, verdicts = np.random.default_rng(0), []
    for _ in range(TRIALS):
        difficulty, luck, terms = random.uniform(100, 200, IMAGES), random.normal(0, shared, max(seeds)), []
        for weight, number, gain in ((-1, seeds[0], better_by), (1, seeds[1], 0)):
            errors = difficulty - gain + random.normal(0, by_image, IMAGES)
            runs = [errors + luck[n] + random.normal(0, by_seed) + random.normal(0, 1, IMAGES) for n in range(number)]
            columns = {n: {"true": np.zeros(IMAGES), "count": counts} for n, counts in enumerate(runs)}
            terms.append(Term(weight, "mae", columns, "one set"))
        verdicts.append(verdict_on(estimate_gap(terms)))
    return np.array(verdicts)


@pytest.mark.parametrize(
    "noise",
    [
        {"by_seed": 5},
        {"by_image": 20},
        {"by_seed": 2, "by_image": 10, "shared": 5},
        {"by_seed": 5, "shared": 5, "seeds": (5, 3)},
    ],
    ids=str,
)
def test_identical_methods_get_a_verdict_at_most_about_5_times_in_100(monkeypatch, noise):
    assert (simulated_verdicts(monkeypatch, **noise) != "not distinguishable").mean() <= 0.07


def test_a_real_gap_is_found_through_the_noise_that_the_runs_share(monkeypatch):
    assert (simulated_verdicts(monkeypatch, shared=20, better_by=2) == "reproduced").mean() > 0.9
