import itertools

import pytest
import torch

from mpplanner.simulation.quant.beam import Beam
from mpplanner.simulation.quant.compensation import Feedback, Targets
from mpplanner.simulation.quant.covariance import Covariance


def related(count, groups=1, share=0.8):
    """Neighbours go together, as a picture's pixels do."""
    places, sizes = torch.arange(count), 0.8 + 0.4 * torch.rand(groups, count, 1)
    return share ** (places - places[:, None]).abs() * sizes * sizes.mT


def losses(targets, steps, covariance):
    errors = targets.weight - steps * targets.scale
    return (covariance.times(errors) * errors).sum(2)


def problem(groups, outputs, columns, reach):
    weight = torch.randn(groups, outputs, columns) * min(reach, 8) / 2
    ends = torch.full((groups, outputs, 1), float(reach))
    return Targets(weight, 0.8 + 0.4 * torch.rand(weight.shape), -ends, ends)


def test_with_paths_enough_it_finds_the_best_codes_by_enumeration():
    covariance, targets = Covariance(torch.ones(3, 1, 1), related(4, 3)), problem(3, 50, 4, 2)
    every = torch.tensor(list(itertools.product(range(-2, 3), repeat=4)))
    best = torch.stack([losses(targets, codes, covariance) for codes in every]).amin(0)
    found = losses(targets, Beam.of(covariance, 2, 16).steps(targets), covariance)
    greedy = losses(targets, Feedback.of(covariance).steps(targets), covariance)
    # It tries only the two codes next to each goal, and very rarely a third is better.
    assert found.isclose(best).float().mean() > 0.97 > 0.8 > greedy.isclose(best).float().mean()


@pytest.mark.parametrize(("taps", "channels"), [(1, 1), (1, 300), (4, 7)])
def test_one_path_is_plain_compensation(taps, channels):
    covariance = Covariance(related(taps, 2).double(), related(channels, 2).double())
    targets = Targets(*(x.double() for x in vars(problem(2, 5, taps * channels, 3)).values()))
    assert Beam.of(covariance, 1, 1).steps(targets).equal(Feedback.of(covariance).steps(targets))


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_kernel_errs_a_tenth_less_on_the_same_grid(is_whole):
    taps, channels = torch.kron(related(3), related(3)), related(20, share=0.3)
    factors = (torch.ones(1, 1, 1), torch.kron(taps, channels)) if is_whole else (taps, channels)
    covariance, targets = Covariance(*factors), problem(1, 1100, 180, 127)
    sweeps = Beam.of(covariance, 9, 8), Feedback.of(covariance)
    found, greedy = (losses(targets, x.steps(targets), covariance).sum() for x in sweeps)
    assert found < 0.9 * greedy


@pytest.mark.parametrize("size", [1, 1e25])
def test_codes_stay_on_their_grid_and_pruned_weights_stay_zero(size):
    covariance, targets = Covariance(related(3), related(5)), problem(1, 40, 15, 1)
    is_free = torch.rand(1, 40, 15) < 0.7
    weight, scale = 4 * size * targets.weight * is_free, size * targets.scale
    steps = Beam.of(covariance, 3, 8).steps(Targets(weight, scale, -2.0 * is_free, 1.0 * is_free))
    assert set(steps[is_free].tolist()) == {-2, -1, 0, 1} and not steps[~is_free].any()
