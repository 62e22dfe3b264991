"""Samples that are made up from a model, and what is said of them."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.planning.sampling import attach
from mpplanner.readers.statistics import knowledge
from mpplanner.simulation.data.feed import Feed
from tests.simulation.test_files import write_dense, write_wav

OFFSETS = torch.tensor([0.0, 2.0, 9.8])[:, None]


def samples(graph, data="synthetic", most=32):
    attach(feed := Feed(data, most), graph.source)
    return feed.first_batch(graph.source.signature)


@pytest.fixture(scope="module")
def sensor():
    """A model whose batch norms have seen an accelerometer at rest, and its windows."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(
            *(nn.Conv1d(3, 12, 5), nn.BatchNorm1d(12, momentum=None), nn.ReLU()),
            *(nn.Conv1d(12, 8, 3), nn.ReLU(), nn.BatchNorm1d(8, momentum=None)),
            *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(8, 4)),
        )
        for norm in (model[1], model[5]):
            nn.init.normal_(norm.weight, 0, 1), nn.init.normal_(norm.bias)
        windows = OFFSETS + 1.5 * nn.functional.avg_pool1d(torch.randn(256, 3, 35), 4, 1) * 2
        model(windows)
    return model.eval(), mp.prepare(model, windows[:2]), windows


def test_statistics_outlive_folding_in_pytorch_and_in_onnx(sensor, tmp_path):
    model, graph, windows = sensor
    path = tmp_path / "m.onnx"
    torch.onnx.export(model, (windows[:1],), path, optimize=False, verbose=False)
    with torch.no_grad():
        found = [model[:end](windows) for end in (2, 6)]
    for each in (graph, mp.prepare(path)):
        for moments, values in zip(knowledge(each.source).moments.values(), found, strict=True):
            assert moments.mean == pytest.approx(values.mean((0, 2)).numpy(), abs=0.01)
            assert moments.std == pytest.approx(values.std((0, 2)).numpy(), abs=0.01)


def test_batch_norms_give_the_scale_and_are_matched(sensor):
    model, graph, _ = sensor
    batch = samples(graph)
    made = torch.from_numpy(batch.arguments["input"][:, 0])
    assert made.mean((0, 2)) == pytest.approx(OFFSETS[:, 0], abs=0.5)
    assert made.std((0, 2)) == pytest.approx(torch.full((3,), 1.5), rel=0.3)
    with torch.no_grad():
        deep, norm = model[:5](made), model[5]
    offsets = (deep.mean((0, 2)) - norm.running_mean) / (norm.running_var + 1e-3).sqrt()
    assert offsets.abs().max() < 0.15
    assert "estimated" in batch.origin.description


def test_pictures_keep_to_the_declared_preprocessing_and_the_global_seed_is_untouched():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    with pytest.raises(mp.DataError, match=r"--input-range 0,1.*--mean"):  # it is untrained
        samples(mp.prepare(model, input_shapes=(1, 3, 16, 16)))
    model.pretrained_cfg = {"mean": (0.5, 0.5, 0), "std": (0.25, 0.5, 1), "input_size": (3, 16, 16)}
    graph, state = mp.prepare(model), torch.get_rng_state()
    made = samples(graph).arguments["input"]
    assert made.min((0, 1, 3, 4)) == pytest.approx([-2, -1, 0], abs=0.05)
    assert made.max((0, 1, 3, 4)) == pytest.approx([2, 1, 1], abs=0.05)
    assert np.corrcoef(made[..., 1:].ravel(), made[..., :-1].ravel())[0, 1] > 0.5  # noise has none
    assert (samples(graph).arguments["input"] == made).all()
    assert torch.equal(state, torch.get_rng_state())


def test_tokens_come_from_the_embedding_and_nothing_is_masked():
    class Text(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(50, 4)

        def forward(self, ids, attention_mask):
            return (self.table(ids) * attention_mask[..., None]).sum(1)

    ones = torch.ones(2, 12, dtype=torch.int64)
    made = samples(mp.prepare(Text(), [(ones, ones)])).arguments
    assert len(np.unique(made["ids"])) > 30 and made["ids"].max() < 50
    assert made["attention_mask"].all()


def test_a_quantized_file_gives_its_ranges(shared_data):
    graph = mp.prepare(shared_data / "tflite/kws_ref_model.tflite")
    assert len(knowledge(graph.source.in_float()).ranges) > 9
    (made,) = samples(graph, most=8).arguments.values()
    assert -123.4 <= made.min() < -40 and made.max() <= 25.8  # codes of 0.5847, with 83 for zero


def test_a_classifier_without_statistics_keeps_its_accuracy_on_real_data(shared_data):
    """From drafts alone its scores had a quarter of their range, and it read 76% of the digits."""
    config = mp.SearchConfig(effort="fast", max_samples=64)
    plan = mp.search(shared_data / "onnx/mnist-8.onnx", mp.Synthetic((0, 1)), config=config)
    digits = np.load(shared_data / "samples/mnist_test.npz")
    said = plan.apply()(torch.from_numpy(digits["x"][:200]) / 255).argmax(1)
    assert np.mean(said.numpy() == digits["y"][:200]) > 0.96


def test_all_that_reports_fidelity_says_that_the_samples_were_made_up(run, tmp_path):
    write_dense("m.onnx", (1, 6), np.random.default_rng(0).normal(size=(6, 3)))
    status, _, error = run("search m.onnx --data synthetic")
    assert status == 2 and "--input-range" in error
    status, out, _ = run("search m.onnx --data synthetic --input-range -2,2 --out out")
    assert status == 0 and "made-up samples" in out and "held-out" not in out
    assert "real data is not checked" in out.partition("Verdict:")[2]
    for name in ("plan.json", "report.json", "report.html", "report.md", "report.csv"):
        assert "Made up: signals from -2 to 2" in (tmp_path / "out" / name).read_text()
    saved = mp.load_plan("out/model.plan", "m.onnx")
    assert saved.fidelity.synthetic and saved.fidelity.metric is None
    assert "made up" in saved.to_dict()["reason"]
    again = json.loads(run("search --config out/run.yaml --json")[1])
    assert again["fidelity"]["synthetic"] and again["fidelity"]["loss"] == saved.fidelity.loss
    sweep = "sweep m.onnx --data synthetic --input-range -2,2 --points 2"
    assert "made-up samples" in run(sweep)[1]
    assert run(f"{sweep} --max-drop 1%")[0] == 2


def test_a_model_with_state_gets_streams(tmp_path):
    class Echo(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)
            self.register_buffer("state", torch.zeros(1, 4))

        def forward(self, x):
            self.state.copy_(self.layer(x) + self.state / 2)
            return self.state.tanh()

    graph = mp.prepare(Echo(), input_shapes=(1, 4))
    for number in range(4):
        write_wav(tmp_path / f"{number}.wav", np.arange(40 + 4 * number) * 512 - 9000 + number)
    attach(feed := Feed(mp.Files(tmp_path), 64), graph.source)
    streams = [x.arguments["x"] for _, x in feed.batches(graph.source.signature)]
    assert sorted(x.shape[1] for x in streams) == [10, 11, 12, 13]
    assert all(np.allclose(np.diff(x.ravel()), 1 / 64) for x in streams)
    assert "4 stream(s) of 46 steps" in mp.search(graph, mp.Files(tmp_path)).fidelity.data
    config = mp.SearchConfig(max_samples=16)
    assert mp.search(graph, mp.Synthetic((-1, 1)), config=config).fidelity.synthetic
