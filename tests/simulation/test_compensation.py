import pytest
import torch

from mpplanner.simulation.quant.compensation import Feedback, Targets
from mpplanner.simulation.quant.covariance import Covariance


@pytest.mark.parametrize(("taps", "channels"), [(1, 1), (1, 33), (1, 150), (3, 5), (4, 70)])
def test_each_column_is_the_best_one_given_those_that_are_rounded(taps, channels):
    """By the normal equations, solved afresh for every column."""
    generator = torch.Generator().manual_seed(0)
    roots = [torch.randn(n, 3 * n, generator=generator).double() for n in (taps, channels)]
    factors = [root @ root.T for root in roots]
    orders = [factor.diag().argsort() for factor in factors]
    order, whole = (orders[0][:, None] * channels + orders[1]).flatten(), torch.kron(*factors)
    weight = 3 * torch.randn(1, 2, len(order), generator=generator).double()
    scale, end = 0.5 + torch.rand(weight.shape, generator=generator).double(), torch.ones(1, 2, 1)
    feedback = Feedback.of(Covariance(*(factor[None] for factor in factors)))
    steps = feedback.steps(Targets(weight, scale, -4 * end, 5 * end))
    errors = (weight - steps * scale)[0]
    for count in range(1, len(order) + 1):
        free, done, at = order[:count], order[count:], order[count - 1]
        moves = torch.linalg.solve(whole[free][:, free], whole[free][:, done] @ errors[:, done].T)
        wanted = ((weight[0, :, at] + moves[-1]) / scale[0, :, at]).round().clamp(-4, 5)
        assert steps[0, :, at].equal(wanted)
