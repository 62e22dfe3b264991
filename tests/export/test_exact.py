"""Exact mode for .tflite files, through the public calls, against the tflite-micro package."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import mpplanner as mp
from mpplanner.cli.main import main
from mpplanner.device.tflite.file import ModelFile
from mpplanner.export.tflite import c_source
from mpplanner.hardware.tflite_names import TYPES
from tests.device import generated, streaming
from tests.device.micro import INTEGER_FILES, outputs_of
from tests.export import exact_files
from tests.export.c_building import SANITIZED, STRICT, needs_gcc
from tests.readers.tflite.building import Net

KWS = "tflite/kws_ref_model.tflite"


def ends(data):
    graph = ModelFile(data).model.subgraphs[0]
    tensors = ([graph.tensors[at] for at in side] for side in (graph.inputs, graph.outputs))
    return [[(x.name, tuple(x.shape), TYPES[x.type]) for x in side] for side in tensors]


def source_run(path):
    inputs, outputs = ends(path.read_bytes())
    given = generated.random_inputs([port[1:] for port in inputs])
    return given, outputs_of(path.read_bytes(), given, len(outputs))


def run_c(folder, inputs, outputs):
    """The bytes of all outputs, from a program that knows only the header."""
    steps = [
        f"if (!{call}(arena + MODEL_{role}{at}_OFFSET, sizeof(MODEL_{role}{at}_TYPE), "
        f"MODEL_{role}{at}_ELEMENTS, {stream})) return 0;"
        for call, role, stream, side in (
            ("fread", "INPUT", "stdin", inputs),
            ("fwrite", "OUTPUT", "stdout", outputs),
        )
        for at in range(len(side))
    ]
    steps.insert(len(inputs), "model_invoke(arena);")
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include "model.h"\n'
        "static _Alignas(16) char arena[MODEL_ARENA_BYTES];\n"
        f"int main(void) {{ model_reset(arena); for (;;) {{\n{chr(10).join(steps)}\n}} }}\n"
    )
    subprocess.run(["gcc", *STRICT, *SANITIZED, "main.c", "model.c"], cwd=folder, check=True)
    return subprocess.check_output([folder / "a.out"], input=by_sample(inputs))


def by_sample(stacks):
    return b"".join(x.tobytes() for sample in zip(*stacks, strict=True) for x in sample)


def check_c(source, folder):
    plan = mp.search(source, None, "nano33ble+c")
    result, (inputs, outputs) = plan.export(folder / "model.c"), source_run(source)
    assert plan.verdict == "fits" and not result.warnings
    assert run_c(folder, inputs, outputs) == by_sample(outputs)
    types = re.findall(r"_TYPE (\w+)", (folder / "model.h").read_text())
    assert types == [f"{x.dtype}_t".replace("float32_t", "float") for x in (*inputs, *outputs)]
    sized = mp.analyze(source, tpc="nano33ble+c")
    assert (sized.verdict, sized.resource_utilization) == ("fits", plan.resource_utilization)


def check_file(source, folder, target="tflm"):
    plan = mp.search(source, None, target)
    data, (inputs, outputs) = (
        plan.export(folder / "new.tflite").path.read_bytes(),
        source_run(source),
    )
    assert ends(data) == ends(source.read_bytes())
    assert by_sample(outputs_of(data, inputs, len(outputs))) == by_sample(outputs)
    return plan, data


def succeed(*words):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(list(map(str, words)))


@pytest.fixture
def keras(tmp_path):
    return exact_files.keras(tmp_path / "keras.tflite")


@needs_gcc
@pytest.mark.parametrize("name", INTEGER_FILES[:4])
def test_published_files_keep_their_outputs(shared_data, tmp_path, name):
    check_c(shared_data / name, tmp_path)
    plan, data = check_file(shared_data / name, tmp_path, "nano33ble")
    sized = mp.analyze(tmp_path / "new.tflite", tpc="nano33ble")
    assert plan.resource_utilization == sized.resource_utilization
    assert plan.resource_utilization.weights_memory == len(data)
    assert len(data) < (shared_data / name).stat().st_size


@needs_gcc
@pytest.mark.parametrize("maker", exact_files.WRITABLE)
def test_what_converters_write_keeps_its_outputs(maker, tmp_path):
    source = maker(tmp_path / "source.tflite")
    check_c(source, tmp_path)
    check_file(source, tmp_path)


@pytest.mark.parametrize("seed", range(4))
def test_generated_files_keep_their_outputs(seed, tmp_path):
    (source := tmp_path / "source.tflite").write_bytes(generated.file(seed))
    check_file(source, tmp_path, "tflm-host")


@pytest.mark.parametrize("target", ["c", "tflm"])
def test_dead_channels_go_and_are_stated(shared_data, target):
    plan = mp.search(shared_data / "tflite/vww_96_int8.tflite", None, target)
    left = sum(layer.macs for layer in plan.layers)
    assert plan.macs == 7_489_664 == left + sum(each.macs for each in plan.dropped)
    assert left < 0.6 * plan.macs


def test_the_npu_gets_the_same_codes(shared_data, tmp_path):
    pytest.importorskip("ethosu.vela")
    plan, _ = check_file(shared_data / KWS, tmp_path, "ethos-u55")
    compiled = (tmp_path / "new_vela.tflite").stat().st_size
    assert plan.verdict == "fits" and plan.resource_utilization.weights_memory == compiled


def test_a_dense_layer_is_written_as_cmsis_nn_takes_it(tmp_path):
    source = exact_files.rows(tmp_path / "source.tflite")
    assert "NDEBUG" in mp.analyze(source, tpc="tflm").unsupported[0]
    assert mp.analyze(source, tpc="tflm-host").verdict == "fits"
    later = exact_files.rows(tmp_path / "later.tflite", means=2)
    assert mp.analyze(later, tpc="tflm").verdict == "fits"
    _, data = check_file(source, tmp_path)
    file = ModelFile(data)
    graph = file.model.subgraphs[0]
    written = [(file.operator_name(x), *graph.tensors[x.outputs[0]].shape) for x in graph.operators]
    assert written == [("FULLY_CONNECTED", 6, 5), ("RESHAPE", 1, 6, 5)]


def test_a_clamp_that_tflite_micro_lacks_goes_to_c(tmp_path):
    plan = mp.search(exact_files.within_one(tmp_path / "source.tflite"), None, "c")
    real = torch.arange(-128, 128)[None] / 16
    assert torch.equal(plan.apply()(real), real.clamp(-1, 1))
    assert "cannot run the source" in plan.export(tmp_path / "model.c").checks[0]


@needs_gcc
@pytest.mark.parametrize("name", ["keras_lstm_mnist_ptq", "okay_nabu"])
def test_a_stateful_file_keeps_its_outputs_in_less_ram(shared_data, tmp_path, name):
    source = shared_data / f"published/{name}.tflite"
    in_runtime, _ = check_file(source, tmp_path)
    assert mp.prepare(source, tpc="tflm").obstacle is None
    in_c = mp.search(source, None, "c")
    assert all("bit for bit" in text for text in in_c.export(tmp_path / "model.c").checks[:2])
    ram = [plan.resource_utilization.activation_memory for plan in (in_c, in_runtime)]
    assert ram[0] < 0.7 * ram[1]


@needs_gcc
def test_outputs_that_the_user_feeds_back_become_state(tmp_path):
    """A history that keeps its scale, and a sum that leaves on another than it enters."""
    net, calls = Net(), generated.random_inputs([((1, 1, 4), "int8")], 9)
    frame, past, total = net.input([1, 1, 4]), net.input([1, 5, 4]), net.input([1, 3])
    window = streaming.joined(net, past, frame, 1)
    summed = net.binary("ADD", net.dense(net.reshape(window, [1, 24]), 3, per_channel=False), total)
    coarser = net.op("QUANTIZE", [summed], [net.tensor([1, 3], scales=[1 / 8], zero=3)])
    source = net.save(
        tmp_path / "source.tflite", summed, streaming.tail(net, window, 1, 5), coarser
    )
    names = [name for name, _, _ in ends(source.read_bytes())[1]]
    states = {names[1]: f"t{past}", names[2]: f"t{total}"}
    state, expected = [np.zeros((1, 1, 5, 4), np.int8), np.zeros((1, 1, 3), np.int8)], []
    for codes in calls[0]:
        result, kept, sums = outputs_of(source.read_bytes(), [codes[None], *state], 3)
        state = [kept, (2 * (sums.astype(int) - 3)).clip(-128, 127).astype(np.int8)]
        expected.append(result[0])
    plan = mp.search(source, None, "c", states=states)
    plan = mp.load_plan(plan.save(tmp_path / "a.plan"), source)
    assert "bit for bit" in plan.export(tmp_path / "model.c").checks[0]
    assert run_c(tmp_path, calls, expected[:1]) == by_sample([expected])
    file = mp.search(source, None, "tflm-host", states=states).export(tmp_path / "new.tflite").path
    np.testing.assert_array_equal(outputs_of(file.read_bytes(), calls, 1), [expected])


def test_what_cannot_be_kept_is_named(shared_data, tmp_path):
    legacy = shared_data / "published/mobilenet_v1_0.25_128_quant.tflite"
    for target in ("c", "tflm"):
        with pytest.raises(mp.TargetError, match=r"0:CONV_2D.*uint8.*--data"):
            mp.search(legacy, None, target)
    with pytest.raises(mp.TargetError, match=r"2:ADD_N.*no integer kernel.*--outputs"):
        mp.search(exact_files.sum_of_many(tmp_path / "source.tflite"), None, "c")
    with pytest.raises(mp.TargetError, match="Name a target"):
        mp.search(shared_data / KWS, None)
    with pytest.raises(mp.DataError):
        mp.search(shared_data / "published/face_detection_short_range.tflite", None, "c")


@pytest.mark.parametrize("target", ["stm32l4r5", "stm32l4r5+c"])
def test_a_plan_does_all_that_plans_do(keras, tmp_path, target):
    plan = mp.search(keras, None, target, evaluate=lambda module: 0.25)
    (inputs,), (outputs,) = source_run(keras)
    assert np.array_equal(plan.apply()(torch.from_numpy(inputs[:, 0])).numpy(), outputs[:, 0])
    assert isinstance(plan, mp.Plan) and plan.resource_utilization.latency < 0.01
    assert plan.weight_bits["t4"] == plan.activation_bits["t1"] == 8
    assert (plan.fidelity.loss_name, plan.fidelity.samples, plan.fidelity.metric) == (
        "exact",
        0,
        0.25,
    )
    assert sum(layer.macs for layer in plan.layers) == 25 * 27 * 4 + 500
    for suffix in ("md", "html", "json", "csv"):
        text = plan.report(tmp_path / f"report.{suffix}").read_text()
        assert suffix in ("json", "csv") or "not compared with float" in text
    loaded = mp.load_plan(plan.save(tmp_path / "model.plan"), keras)
    assert loaded.to_dict() == plan.to_dict()
    first, second = (x.export(tmp_path / "model.c").path.read_bytes() for x in (plan, loaded))
    assert first == second
    with pytest.raises(mp.ModelError, match="another model"):
        mp.load_plan(tmp_path / "model.plan", exact_files.rows(tmp_path / "other.tflite"))
    with pytest.raises(mp.ArgumentError, match="cannot be trained"):
        plan.apply(trainable=True)
    with pytest.raises(mp.ExportError, match="not as onnx"):
        plan.export(tmp_path / "model.onnx")
    with pytest.raises(mp.DataError, match="shape"):
        plan.apply()(torch.zeros(1, 3, 9, 9))


@pytest.mark.parametrize("target", ["stm32l4r5", "stm32l4r5+c"])
@pytest.mark.parametrize("metric", ["weights_memory", "activation_memory", "latency"])
def test_a_budget_is_held_to_the_true_figure(keras, target, metric):
    least = getattr(mp.search(keras, None, target).resource_utilization, metric)
    if metric != "latency":  # an estimate, so near its limit the verdict is unknown
        assert (
            mp.search(keras, None, target, mp.ResourceUtilization(**{metric: least})).verdict
            == "fits"
        )
    short = least / 2 if metric == "latency" else least - 1
    with pytest.raises(mp.InfeasibleBudgetError, match=r"With data.*narrow") as caught:
        mp.search(keras, None, target, mp.ResourceUtilization(**{metric: short}))
    assert getattr(caught.value.minimum, metric) == least


@pytest.mark.parametrize("target", ["tflm", "c"])
def test_rules_may_not_change_a_width(keras, target):
    assert mp.search(keras, None, target, rules=[mp.Rule("*", weight_bits=8)]).verdict == "fits"
    with pytest.raises(mp.TargetError, match="leave the rule out"):
        mp.search(keras, None, target, rules=[mp.Rule("*", weight_bits=4)])


@pytest.mark.parametrize("target", ["nano33ble", "nano33ble+c"])
def test_the_command_needs_no_data_and_no_torch(keras, tmp_path, target, capsys):
    out = tmp_path / "out"
    script = (
        "import sys\nfrom mpplanner import Plan\nfrom mpplanner.cli.main import main\n"
        "try: main(sys.argv[1:])\nfinally: assert 'torch' not in sys.modules"
    )
    words = ["search", str(keras), "--target", target, "--out", str(out), "--json"]
    printed = json.loads(subprocess.check_output([sys.executable, "-c", script, *words]))
    assert printed["verdict"] == "fits" and printed["export"]["agreement"] == 1
    source = (out / "model.c").read_bytes()
    succeed("search", "--config", out / "run.yaml")
    assert "Fidelity: exact" in capsys.readouterr().out
    assert (out / "model.c").read_bytes() == source
    if target == "nano33ble":
        assert c_source.embedded(out / "model.c") == (out / "model.tflite").read_bytes()
    else:
        succeed("size", keras, "--target", target, "--json")
        sized = json.loads(capsys.readouterr().out)
        assert sized["resource_utilization"] == printed["resource_utilization"]
