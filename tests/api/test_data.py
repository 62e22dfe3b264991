"""Data as people bring it: the clean data's result, or a message that names the cause."""

import json
import warnings

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import mpplanner as mp
from mpplanner.simulation.data.folders import Folder
from mpplanner.simulation.data.pictures import Framing, picture_batches
from tests.readers.onnx.building import build
from tests.readers.pytorch.zoo import Pair, built, cnn, mlp, noise

X = noise(16, 8)
ANSWERS = built(mlp)(X).argmax(1)


def grey():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(32, 3))


@pytest.fixture(scope="module")
def graph():
    return mp.prepare(built(mlp), X)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (grey, (8, 3, 6, 6)),
        (lambda: nn.Conv1d(1, 2, 3), (8, 2, 6)),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(36, 3)), (8, 3, 6, 6)),
        (lambda: nn.Linear(1, 3), (8, 5)),
    ],
)
def test_channels_are_not_taken_for_samples(model, shape):
    with pytest.raises(mp.DataError, match="does not take batch 0"):
        mp.search(model(), noise(*shape))


def test_a_model_of_a_fixed_number_of_steps_still_has_its_samples_second():
    mixer = Pair(lambda m, x, _: m.steps(m.rnn(x)[0].permute(1, 2, 0)), rnn=nn.LSTM(3, 4))
    mixer.steps = nn.Linear(5, 2)
    data = [(noise(5, 8, 3), None)]
    assert mp.search(mixer, data).fidelity.samples == 2
    assert mp.analyze(mixer, data).macs == 5 * 4 * 4 * (3 + 4) + 4 * 5 * 2


@pytest.mark.parametrize("form", ["module", "exported", "prepared"])
def test_a_wrong_layout_is_named(form):
    model, x = built(cnn), noise(2, 3, 8, 8)
    if form != "module":
        model = torch.export.export(model, (x,)) if form == "exported" else mp.prepare(model, x)
    with pytest.raises(mp.DataError, match=r"transpose the data to the axes \(0, 3, 1, 2\)"):
        mp.search(model, noise(4, 8, 8, 3).numpy())
    with pytest.raises(mp.DataError, match="channel"):
        mp.search(model, noise(4, 1, 8, 8))


def test_no_batch_is_blamed_where_there_is_no_data():
    exported = torch.export.export(built(mlp), (X,))
    for model in (built(mlp), exported):
        with pytest.raises(mp.DataError, match="input shapes given") as refused:
            mp.analyze(model, input_shapes=(1, 7))
        assert "batch 0" not in str(refused.value)


LABELLED = {
    "pair": (X, ANSWERS),
    "pair in a list": [X.numpy(), ANSWERS.numpy()],
    "listed labels": (X, ANSWERS.tolist()),
    "column": [(X, ANSWERS[:, None])],
    "floats": [(X, ANSWERS.float())],
    "one-hot": (X, nn.functional.one_hot(ANSWERS, 4)),
    "smoothed": {"x": X, "y": nn.functional.one_hot(ANSWERS, 4) * 0.8 + 0.05},
    "one at a time": [(x[None], int(y)) for x, y in zip(X, ANSWERS, strict=True)],
    "one-hot one at a time": list(zip(X.split(1), torch.eye(4)[ANSWERS].split(1), strict=True)),
}


@pytest.mark.parametrize("form", LABELLED)
def test_labels_give_an_accuracy(graph, form):
    fidelity = mp.search(graph, LABELLED[form]).fidelity
    assert (fidelity.float_metric, fidelity.samples) == (1, 4)


def test_thinning_keeps_labels_with_their_samples(graph):
    config = mp.SearchConfig(max_samples=8)
    assert mp.search(graph, (X, ANSWERS), config=config).fidelity.float_metric == 1


def test_a_tuple_of_batches_is_not_a_pair(graph):
    for sizes in ([8, 8], [12, 4]):
        fidelity = mp.search(graph, X.split(sizes)).fidelity
        assert (fidelity.metric, fidelity.samples) == (None, 4)


def test_a_pair_of_arrays_feeds_two_inputs():
    model = Pair(lambda m, x, other: m.head(x + other), head=nn.Linear(8, 4))
    assert mp.search(model, (X, X.flip(0))).fidelity.samples == 4


@pytest.mark.parametrize("labels", [ANSWERS[:15], ANSWERS.repeat(2), torch.eye(4)[ANSWERS[:9]]])
def test_labels_of_another_length_are_refused(graph, labels):
    for data in ({"x": X, "y": labels}, [(X, labels)]):
        with pytest.raises(mp.DataError, match=rf"16 sample\(s\) but {len(labels)} label"):
            mp.search(graph, data)


@pytest.mark.parametrize("labels", [ANSWERS + 4, ANSWERS + 0.5, ["cat"] * 16, noise(40, 6)])
def test_other_labels_draw_a_warning(graph, labels):
    with pytest.warns(UserWarning, match="no accuracy is measured"):
        assert mp.search(graph, [(X, labels)]).fidelity.metric is None


@pytest.mark.parametrize(("factor", "word"), [(255, "wider"), (1 / 255, "narrower")])
def test_data_of_another_scale_draws_a_warning(graph, factor, word):
    with pytest.warns(UserWarning, match=f"'input' spans .* far {word}"):
        mp.search(graph, X * factor)


def test_the_scale_is_checked_through_a_grey_picture_made_colour():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(3, 4, 3)

        def forward(self, x):
            return self.conv(x.expand(-1, 3, -1, -1))

    with pytest.warns(UserWarning, match="far wider"):
        mp.search(Net().eval(), 255 * torch.rand(8, 1, 6, 6))


@pytest.mark.parametrize(
    ("model", "samples", "right", "wrong"),
    [
        ("mlperf_resnet8", "cifar10_mlperf_200", 1, 1 / 255),
        ("mnist-8", "mnist_test", 1 / 255, 1),
    ],
)
def test_a_trained_model_tells_its_own_scale(shared_data, model, samples, right, wrong):
    prepared = mp.prepare(shared_data / "onnx" / f"{model}.onnx")
    x = np.load(shared_data / "samples" / f"{samples}.npz")["x"][:8].astype(np.float32)
    for factor in (right, wrong):
        with warnings.catch_warnings(record=True, action="always") as caught:
            mp.search(prepared, x * factor, config=mp.SearchConfig(effort="fast"))
        assert any("preprocessed" in str(each.message) for each in caught) == (factor == wrong)


def test_every_kind_of_picture_gives_the_clean_pixels(tmp_path):
    levels = (np.arange(6 * 8).reshape(6, 8) * 5).astype(np.uint8)
    clean, folder = Image.fromarray(levels).convert("RGB"), tmp_path / "mes données"
    turned = Image.Exif()
    turned[0x0112] = 6  # the camera was on its side
    (folder / "b class" / "deeper").mkdir(parents=True)
    (folder / "a").mkdir()
    clean.convert("L").save(folder / "a" / "grey.PNG")
    clean.convert("RGBA").save(folder / "a" / "alpha.png")
    clean.convert("CMYK").save(folder / "a" / "print.TIFF")
    clean.convert("L").convert("P").save(folder / "a" / "palette.gif")
    Image.fromarray(levels.astype(np.uint16) * 257).save(folder / "a" / "deep.png")
    clean.rotate(90, expand=True).save(folder / "b class" / "turned é.png", exif=turned)
    Image.fromarray(np.pad(levels, ((0, 0), (3, 3)))).save(folder / "b class/deeper/wide.bmp")
    for stray in ("notes.txt", "Thumbs.db", "a/._grey.PNG"):
        (folder / stray).write_text("not a picture")
    (folder / "a" / "album.jpg").mkdir()
    found = Folder.read(folder)
    (pixels,), (labels,) = picture_batches(found.files, Framing(6, 8)), found.labellings(2)
    assert np.array_equal(pixels, np.broadcast_to(levels, (7, 3, 6, 8)))
    assert sorted(labels) == [0] * 5 + [1] * 2


def test_a_broken_picture_is_named(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(255, size=(64, 64), dtype=np.uint8)).save(
        path := tmp_path / "cut.png"
    )
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(mp.DataError, match=r"cut\.png cannot be read"):
        list(picture_batches([path], Framing(6, 8)))


def test_array_files_of_any_type_and_path_give_one_plan(run, tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    text = "(float[N, 3, 4, 4] x) => (float[N, 2, 2, 2] y) { y = Conv(x, w) }"
    onnx.save(build(text, w=(2, 3, 3, 3)), folder / "réseau 1.ONNX")
    x = np.random.default_rng(0).integers(256, size=(8, 3, 4, 4))
    line = "search 'mes données/réseau 1.ONNX' --data 'mes données/é 1.npy' --scale 1/255 --json"
    results = []
    for array in (*map(x.astype, ("f4", "f8", "u1", ">f4")), np.asfortranarray(x)):
        np.save(folder / "é 1.npy", array)
        results.append(json.loads(run(line)[1]))
    assert all(result == results[0] for result in results)
    assert run(f"{line} --out 'résultats 1'")[0] == 0
    assert run("search --config 'résultats 1/run.yaml'")[0] == 0
    np.save(folder / "é 1.npy", x.transpose(0, 2, 3, 1))
    status, _, err = run(line)
    assert status == 2 and "transpose" in err
