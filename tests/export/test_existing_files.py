"""A .tflite file as the input: rewritten as it is, or read in float for a search."""

import json

import numpy as np
import onnxruntime
import pytest

import mpplanner as mp
from mpplanner.cli.main import main
from mpplanner.export.tflite import micro
from mpplanner.export.tflite.rewriting import rewrite
from tests.export import networks
from tests.export.running import FAST, in_order_of, run, runtime, unpacked
from tests.readers.tflite import building, generating, specimens


def command(capsys, *arguments):
    try:
        main([*map(str, arguments), "--json"])
    except SystemExit as end:
        assert not end.code, capsys.readouterr().err
    return json.loads(capsys.readouterr().out)


def outputs(path, arena):
    """The bytes that a file gives on the same made-up inputs, twice, so that state counts."""
    interpreter, main = runtime.Interpreter.from_file(str(path), arena_size=arena), unpacked(path)
    random, found = np.random.default_rng(0), []
    for _ in range(2):
        for index in range(len(main.subgraphs[0].inputs)):
            given = interpreter.get_input_details(index)
            interpreter.set_input(
                random.uniform(1, 99, given["shape"]).astype(given["dtype"]), index
            )
        interpreter.invoke()
        found += [
            interpreter.get_output(i).tobytes() for i in range(len(main.subgraphs[0].outputs))
        ]
    return found


def test_rewriting_vww(shared_data, tmp_path, capsys):
    original, path = shared_data / "tflite/vww_96_int8.tflite", tmp_path / "small.tflite"
    result = command(capsys, "size", original, "--target", "tflm-host", "--rewrite", path)
    before, after = result["rewrite"]["arena_bytes"]
    assert before >= 103_672 and after == result["resource_utilization"]["activation_memory"]
    assert after < 86_000 and path.stat().st_size < 295_256
    assert outputs(path, after) == outputs(original, before)


@pytest.mark.parametrize("case", [*range(12), *specimens.SPECIMENS])
def test_rewriting_changes_no_output_and_never_grows(case, tmp_path, monkeypatch):
    monkeypatch.setattr(micro, "is_installed", lambda: False)  # it is run below
    make = generating.for_cpu if isinstance(case, int) else specimens.specimen
    make(case, tmp_path / "old.tflite")
    result = rewrite(tmp_path / "old.tflite", mp.load_tpc("tflm-host"), tmp_path / "new.tflite")
    before, after = result.arena_bytes
    assert after <= before
    assert outputs(result.path, after) == outputs(tmp_path / "old.tflite", before)


@pytest.mark.parametrize("suffix", [".tflite", ".c"])
def test_rewriting_a_part_of_a_file(suffix, tmp_path, capsys):
    net, path = building.Net(), tmp_path / f"part{suffix}"
    first = net.conv(net.input([1, 8, 8, 3]), 4)
    second = net.conv(first, 6, stride=2)
    whole = net.save(tmp_path / "whole.tflite", net.squash("SOFTMAX", net.conv(second, 64)))
    flags = "--target", "tflm-host", "--outputs", f"t{second}", f"t{first}", "--rewrite", path
    arena = command(capsys, "size", whole, *flags)["rewrite"]["arena_bytes"][1]
    if suffix == ".c":
        header = path.with_suffix(".h").read_text()
        assert "AddConv2D" in header and "Softmax" not in header and "OUTPUT1_SHAPE" in header
    else:
        assert len(unpacked(path).subgraphs[0].operators) == 2
        assert outputs(path, arena) == outputs(net.save(whole, second, first), 2**16)


def test_only_tflite_files_are_rewritten(tmp_path):
    with pytest.raises(mp.ModelError, match="can be rewritten"):
        rewrite(tmp_path / "m.onnx", mp.load_tpc("tflm"), tmp_path / "new.tflite")


@pytest.mark.parametrize(
    "maker", [networks.windows, networks.movement, networks.decoder, networks.functions]
)
def test_the_float_form_computes_what_the_runtime_does(maker, tmp_path):
    network, samples = networks.build(maker)
    plan, path = mp.search(network, samples, "tflm-host", config=FAST), tmp_path / "m.tflite"
    plan.export(path)
    session = onnxruntime.InferenceSession(
        mp.prepare(path).source.float_model().SerializeToString()
    )
    exact = session.run(None, {"x": samples[:1].permute(0, 2, 3, 1).contiguous().numpy()})
    for (found, _), expected in zip(run(path, 2**18, samples[:1]), exact, strict=True):
        assert np.abs(in_order_of(expected, found) - expected).mean() < 0.03 * np.ptp(expected)


def test_an_exported_file_has_the_flash_parts_of_its_plan(tmp_path):
    network, samples = networks.build(networks.windows)
    plan = mp.search(network, samples, "tflm-host", config=FAST)
    planned = plan.flash.parts
    found = mp.analyze(plan.export(tmp_path / "m.tflite").path, tpc="tflm-host").flash.parts
    # The value that pads the max pool has a scale and a zero point. A plan counts it as container.
    assert found["quantization_parameters"] == planned["quantization_parameters"] + 4 + 8
    assert 0.8 * planned["container"] < found["container"] <= planned["container"]


def test_searching_a_float_file_from_the_command_line(tmp_path, capsys):
    net = building.Net("float32")
    hidden = net.conv(net.input([1, 8, 8, 3]), 8)
    net.save(tmp_path / "float.tflite", net.dense(net.reshape(hidden, [1, 512]), 4))
    x = np.random.default_rng(0).normal(size=(32, 8, 8, 3)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    assert mp.diagnose(tmp_path / "float.tflite").plannable
    options = ["--target", "tflm-host", "--data", tmp_path / "x.npy", "--out", tmp_path / "out"]
    result = command(capsys, "search", tmp_path / "float.tflite", *options)
    assert {"model.tflite", "model.c", "model.h"} <= {p.name for p in (tmp_path / "out").iterdir()}
    arena = result["resource_utilization"]["activation_memory"]
    assert f"MODEL_ARENA_BYTES {arena} " in (tmp_path / "out/model.h").read_text()
    ((found, _),) = run(tmp_path / "out/model.tflite", arena, x[:1])
    interpreter = runtime.Interpreter.from_file(str(tmp_path / "float.tflite"), arena_size=2**16)
    interpreter.set_input(x[:1], 0)
    interpreter.invoke()
    expected = interpreter.get_output(0)
    assert np.abs(found - expected).max() < 0.1 * np.abs(expected).max()


def test_an_operator_that_cannot_be_searched_is_named(tmp_path):
    specimens.specimen("branch-float32", tmp_path / "m.tflite")
    with pytest.raises(mp.ModelError, match="with IF"):
        mp.search(tmp_path / "m.tflite", np.zeros((4, 4, 4, 8), np.float32), "tflm")
    diagnosis = mp.diagnose(tmp_path / "m.tflite")
    assert not diagnosis.plannable and "with IF" in diagnosis.attempts[-1].message
