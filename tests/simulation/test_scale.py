"""Pixels and codes on a scale that the model was not trained on stop the run."""

import json
import re

import numpy as np
import onnx
import pytest
from PIL import Image

import mpplanner as mp
from mpplanner.cli.inputs import prepare_to_search
from mpplanner.cli.options import DataOptions, ModelOptions
from tests.readers.onnx.building import build
from tests.simulation import marks

FAST = mp.SearchConfig(effort="fast")


@pytest.fixture
def folder(tmp_path):
    for label in range(4):
        marks.save(tmp_path / "pictures" / str(label), label)
    return tmp_path


@pytest.mark.parametrize("data", ["pictures", "bytes.npy", "floats.npy"])
def test_a_scale_that_the_weights_speak_against_needs_the_flag(run, folder, data):
    x = marks.pictures(np.arange(16) % 4)
    np.save(folder / "bytes.npy", x)
    np.save(folder / "floats.npy", x.astype(np.float32))
    onnx.save(marks.model(4), folder / "unit.onnx")
    onnx.save(marks.model(4, trained_on=1), folder / "raw.onnx")
    status, out, err = run(f"search unit.onnx --data {data} --out out")
    assert (status, out) == (2, "") and not list(folder.glob("out/*"))
    assert "--scale 1/255" in err and err.endswith("--scale 1.\n")
    for line in ("unit.onnx --scale 1/255", "raw.onnx"):
        assert run(f"search {line} --data {data} --effort fast")[::2] == (0, "")
    assert "far wider" in run(f"search unit.onnx --data {data} --scale 1 --effort fast")[2]
    assert run(f"size unit.onnx --data {data}")[0] == 0


def test_a_scale_that_mean_and_std_imply_is_checked(run, folder):
    onnx.save(marks.model(4, trained_on=1), folder / "raw.onnx")
    status, _, err = run("search raw.onnx --data pictures --mean 0.5")
    assert status == 2 and "far narrower" in err and err.endswith("--scale 1/255.\n")


def test_a_model_that_divides_by_255_itself_takes_pixels(run, folder):
    model = marks.model(4)
    model.graph.node[0].input[0] = "unit"
    model.graph.node.insert(0, onnx.helper.make_node("Div", ["x", "white"], ["unit"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(255), "white"))
    onnx.save(model, folder / "m.onnx")
    assert run("search m.onnx --data pictures --effort fast")[::2] == (0, "")


def test_labels_show_a_mean_that_the_weights_do_not(run, tmp_path):
    model = marks.model(2, trained_on=1)
    for tensor in model.graph.initializer:  # class 0 is darker than the middle grey
        values = np.outer([-1, 1], np.ones(144)) / 1000 if tensor.name == "w" else np.zeros(2)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values.astype("f4"), tensor.name))
    onnx.save(model, tmp_path / "m.onnx")
    for index in range(32):
        (path := tmp_path / "pictures" / str(index // 16)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (12, 12), 4 + index * 8).save(path / f"{index}.png")
    status, _, err = run("search m.onnx --data pictures")
    assert status == 2 and re.search(r"gets 50% of 32 right.*--mean .* it gets 100%", err)


def test_a_model_that_says_nothing_needs_the_flag(run, folder):
    text = "(float[N, 1, 12, 12] x) => (float[N, 1, 12, 12] y) { y = Sigmoid(x) }"
    onnx.save(build(text), folder / "m.onnx")
    status, _, err = run("search m.onnx --data pictures")
    assert status == 2 and "nothing in the model says" in err


@pytest.mark.parametrize(
    ("model", "offered"),
    [
        ("onnx/mlperf_resnet8.onnx", None),
        ("tflite/pretrainedResnet_quant.tflite", None),
        ("onnx/yunet_n_320.onnx", None),
        ("onnx/mlperf_vww_mobilenet.onnx", "--scale 1/255"),
        ("tflite/vww_96_int8.tflite", "takes 0 to 1.*suit the model: --scale 1/255. To"),
        ("published/mobilenet_v1_0.25_128_quant.tflite", "model: --scale 2/255 --mean 1. To"),
        ("published/face_detection_short_range.tflite", "--scale 2/255 --mean 1"),
    ],
)
@pytest.mark.sampled(2)
def test_published_models_say_whether_they_take_0_to_255(shared_data, model, offered):
    options = ModelOptions(str(shared_data / model)), DataOptions(shared_data / "imagenet-samples")
    if offered is None:
        assert next(iter(prepare_to_search(*options)[1]))[0].max() > 250
    else:
        with pytest.raises(mp.DataError, match=offered):
            prepare_to_search(*options)


def test_mnist_stops_although_its_float_accuracy_is_good(run, shared_data, tmp_path):
    digits = np.load(shared_data / "samples" / "mnist_test.npz")
    for index, (x, y) in enumerate(zip(digits["x"][:64], digits["y"], strict=False)):
        (path := tmp_path / "pictures" / str(y)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[0]).save(path / f"{index}.png")
    line = f"search '{shared_data}/onnx/mnist-8.onnx' --data pictures --effort fast --json"
    status, _, err = run(line)
    assert status == 2 and "--scale 1/255" in err
    assert json.loads(run(f"{line} --scale 1/255")[1])["fidelity"]["metric"] > 0.9


def test_int8_is_not_taken_for_real_values():
    codes = (marks.pictures(np.arange(8) % 4) - 128).view(np.int8)
    model = marks.model(4, trained_on=1)
    with pytest.raises(mp.DataError, match="holds int8"):
        mp.search(model, codes)
    assert mp.search(model, codes.astype(np.float32), config=FAST).fidelity.samples == 2
    assert mp.analyze(model, codes).verdict == "fits"


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_codes_for_a_quantized_file_or_its_float_twin(run, shared_data, tmp_path, dtype):
    words = np.load(shared_data / "samples" / "kws_mlperf_1000.npz")
    np.savez(tmp_path / "codes.npz", x=words["x_int8"][:64].astype(dtype), y=words["y"][:64])
    status, _, err = run(f"search '{shared_data}/onnx/mlperf_kws_dscnn.onnx' --data codes.npz")
    assert status == 2 and "codes" in err
    line = f"search '{shared_data}/tflite/kws_ref_model.tflite' --data codes.npz --effort fast"
    status, _, err = run(line)
    assert status == 2 and "the file's int8 codes" in err
    flags = re.search(r"--scale \S+ --mean [\d.]+\d", err)[0]
    assert json.loads(run(f"{line} {flags} --json")[1])["fidelity"]["float_metric"] > 0.75


def test_uint8_for_files_that_take_other_real_values(shared_data):
    model = shared_data / "published" / "mobilenet_v1_0.25_128_quant.tflite"
    codes = np.random.default_rng(0).integers(256, size=(2, 128, 128, 3), dtype=np.uint8)
    with pytest.raises(mp.DataError, match=r"\(codes - 128\) \* 0.0078125"):
        mp.search(model, codes)
    with pytest.raises(mp.DataError, match="uint8 pixels"):
        mp.search(shared_data / "tflite" / "vww_96_int8.tflite", codes[:, :96, :96])


def test_codes_in_float_draw_a_warning_in_python(shared_data):
    codes = np.load(shared_data / "samples" / "kws_mlperf_1000.npz")["x_int8"][:16]
    with pytest.warns(UserWarning, match="not codes"):
        mp.search(shared_data / "onnx/mlperf_kws_dscnn.onnx", codes.astype("f4"), config=FAST)


def test_a_mean_in_0_to_255_for_a_model_that_declares_0_to_1(run, folder):
    pytest.importorskip("timm")
    (folder / "declaring.py").write_text(
        "import timm, torch\n"
        "def build():\n"
        "    model = timm.create_model('test_resnet')\n"
        "    torch.nn.init.constant_(model.conv1[1].bias, 0.5)\n"
        "    return model\n"
    )
    status, _, err = run("search declaring.py:build --data pictures --mean 123,116,103 --std 58")
    assert status == 2 and "far narrower" in err
