"""Scores from a sample of a costly layer's channels, against those from all of them."""

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.planning import pipeline
from mpplanner.planning.scoring import channel_sampling
from mpplanner.planning.scoring.scores import score


class InputMajor(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 24)
        self.weight, self.bias = (
            nn.Parameter(torch.randn(24, 200) / 5),
            nn.Parameter(torch.ones(200)),
        )
        self.last = nn.Linear(200, 40, bias=False)

    def forward(self, tokens):
        rows = torch.addmm(self.bias, self.table(tokens).flatten(0, 1), self.weight)
        return self.last(rows.relu()).unflatten(0, tokens.shape).mean(1)


def convolutions():
    layers = nn.Conv2d(3, 192, 3, 2, 1), nn.ReLU(), nn.Conv2d(192, 40, 3)
    return nn.Sequential(*layers).eval(), torch.randn(128, 3, 8, 8)


def tokens():
    return InputMajor().eval(), torch.randint(50, (128, 9))


def scores(make, monkeypatch, rules=(), **settings):
    found = []
    monkeypatch.setattr(pipeline, "score", lambda *x: found.append(score(*x)) or found[-1])
    for name, value in settings.items():
        monkeypatch.setattr(channel_sampling, name, value)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, data = make()
    config = mp.SearchConfig(cache=False, effort="fast")
    mp.search(model, data, None, mp.ResourceUtilization("70%"), config=config, rules=rules)
    options, costs = found[0]
    return {(x, bits): costs.mean(x, bits) for x in options.weights for bits in (2, 4)}


@pytest.mark.parametrize(
    ("make", "group_size"), [(convolutions, None), (tokens, None), (tokens, 8), (tokens, 16)]
)
def test_with_every_channel_drawn_the_scores_are_the_same(make, group_size, monkeypatch):
    rules = [mp.Rule("*", group_size=group_size)] if group_size else []
    whole = scores(make, monkeypatch, rules)
    drawn = scores(make, monkeypatch, rules, _FEWEST_MACS=0, _ONE_IN=1)
    assert drawn == pytest.approx(whole, rel=0.02) and drawn != whole


@pytest.mark.parametrize(
    ("path", "shape"),
    [("onnx/mlperf_resnet8.onnx", (3, 32, 32)), ("tflite/kws_ref_model.tflite", (49, 10, 1))],
)
def test_so_they_are_for_files(shared_data, path, shape, monkeypatch):
    def make():
        return shared_data / path, 255 * torch.rand(16, *shape)

    whole = scores(make, monkeypatch)
    drawn = scores(make, monkeypatch, _FEWEST_MACS=0, _ONE_IN=1)
    assert drawn == pytest.approx(whole, rel=0.02) and drawn != whole


@pytest.mark.parametrize("make", [convolutions, tokens])
def test_a_sixth_of_the_channels_gives_nearly_the_same_scores(make, monkeypatch):
    whole = scores(make, monkeypatch)
    assert scores(make, monkeypatch, _FEWEST_MACS=0) == pytest.approx(whole, rel=0.3)


@pytest.mark.parametrize("power", [0, 1, 8])
def test_each_place_is_drawn_as_often_as_its_chance_says(power):
    generator = torch.Generator().manual_seed(0)
    sizes = torch.rand(20, generator=generator) ** power * (torch.arange(20) > 1)
    counted = torch.zeros(20)
    for _ in range(2000):
        places, chances = channel_sampling.draw(sizes, 8, generator)
        assert len(set(places.tolist())) == 8
        counted[places] += 1 / chances
    assert torch.allclose(counted / 2000, torch.ones(20), atol=0.2)


@pytest.mark.parametrize("size", [0, torch.inf, torch.nan])
def test_sizes_that_say_nothing_give_all_one_chance(size):
    places, chances = channel_sampling.draw(torch.full((20,), size), 5, torch.Generator())
    assert len(set(places.tolist())) == 5 and torch.allclose(chances, torch.tensor(0.25))
