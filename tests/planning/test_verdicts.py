"""What a verdict promises: that the model will load, link and run."""

import json

import pytest
import torch
from torch import nn

import mpplanner as mp
from mpplanner.cli.main import main
from mpplanner.hardware.loading import with_memory
from tests.export.networks import Net
from tests.export.running import FAST
from tests.readers.tflite import building

KIB = 1024


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, capsys.readouterr().out


def large_mlp():
    return nn.Sequential(nn.Linear(1024, 1005), nn.ReLU(), nn.Linear(1005, 10)), torch.zeros(
        1, 1024
    )


def test_a_float_file_is_judged_as_it_stands(tmp_path, capsys):
    net = building.Net("float32")
    path = net.save(tmp_path / "float.tflite", net.conv(net.input([1, 8, 8, 56]), 60))
    size = path.stat().st_size
    roomy, tight = (
        mp.analyze(path, None, "tflm", mp.ResourceUtilization(x)) for x in (size, size - 1)
    )
    assert (roomy.verdict, roomy.flash.total) == ("fits", size)
    assert roomy.arena >= 4 * 8 * 8 * (56 + 60)
    assert tight.verdict == "needs_mixed_precision" and "as it stands" in tight.reason
    assert tight.usage[mp.BitwidthMode.Q8Bit].weights_memory < size / 3
    assert run(capsys, "size", path, "--target", "tflm", "--flash", "48KiB", "--full")[0] == 1
    assert "a search quantizes it" in mp.analyze(path, None, "ethos-u55").reason


def test_a_model_that_cannot_be_exported_does_not_fit():
    model = Net(lambda m, x: m.layer(x).floor(), None, layer=nn.Linear(8, 8))
    analysis = mp.analyze(model, torch.zeros(1, 8), "tflm")
    assert analysis.verdict == "unknown" and "floor" in analysis.reason
    with pytest.warns(UserWarning, match="cannot be written as TFLite"):
        plan = mp.search(model, torch.randn(8, 8), "tflm", config=FAST)
    assert (plan.verdict, plan.reason) == (analysis.verdict, analysis.reason)


def test_ultraface_with_its_box_decoder_can_be_written(shared_data):
    analysis = mp.analyze(shared_data / "onnx/ultraface_rfb_320.onnx", None, "tflm")
    assert analysis.verdict == "fits"


def test_a_board_reserves_the_runtime_unless_the_user_reserves():
    board = mp.load_tpc("stm32f746")
    analysis = mp.analyze(*large_mlp(), board)
    assert analysis.verdict == "needs_mixed_precision" and analysis.flash.total < 1024 * KIB
    assert analysis.reserved["flash"] > 30 * KIB and analysis.reserved["ram"] > KIB
    assert analysis.device["flash"] == 1024 * KIB - analysis.reserved["flash"]
    assert analysis.device["ram"] == 320 * KIB - analysis.reserved["ram"]
    bare = mp.analyze(*large_mlp(), with_memory(board, reserved_flash=0))
    assert (bare.verdict, bare.device["flash"]) == ("fits", 1024 * KIB)
    assert list(bare.reserved) == ["ram"] and "come on top" in bare.reason


def test_code_grows_with_the_kinds_of_op_and_not_their_number(tmp_path):
    def code(*layers):
        samples = torch.zeros(1, 4, 8, 8)
        return mp.analyze(nn.Sequential(*layers), samples, "nano33ble").reserved["flash"]

    conv = [nn.Conv2d(4, 4, 1) for _ in range(2)]
    assert code(conv[0]) == code(*conv) < code(*conv, nn.MaxPool2d(2))


def test_a_board_file_reserves_and_a_flag_on_a_bare_runtime_is_the_models_share(tmp_path):
    (tmp_path / "board.yaml").write_text("extends: tflm\nmemory: {flash: 1 MiB}")
    assert mp.analyze(*large_mlp(), tmp_path / "board.yaml").verdict == "needs_mixed_precision"
    share = mp.analyze(*large_mlp(), with_memory(mp.load_tpc("tflm"), flash="1 MiB"))
    assert share.verdict == "fits" and "come on top" in share.reason


def test_the_verdict_says_what_was_not_checked():
    case = nn.Linear(8, 8), torch.zeros(1, 8)
    reason = mp.analyze(*case, "tflm", mp.ResourceUtilization(None, "1 MiB")).reason
    assert "Not checked: flash," in reason and "confirmed" not in reason
    assert "Not checked" not in mp.analyze(*case, "stm32f746").reason
    assert "No vendor's tool has confirmed" in mp.analyze(*case, "max78000").reason


def test_a_plan_over_the_device_does_not_exit_with_0(shared_data, tmp_path, capsys):
    arguments = ["search", shared_data / "onnx/mnist-8.onnx", "--target", "tflm", "--ram", "2KiB"]
    arguments += ["--data", shared_data / "samples/mnist_test.npz", "--scale", "1/255"]
    status, out = run(capsys, *arguments, "--no-device-limits", "--max-samples", 16, "--json")
    assert status == 1 and json.loads(out)["verdict"] == "unknown"
    assert "It does not fit: tflm@1.0 RAM" in json.loads(out)["reason"]


def test_advice_keeps_the_reserves_and_mends_what_is_broken(shared_data, capsys):
    given = ["size", shared_data / "tflite/vww_96_int8.tflite", "--full", "--json"]
    status, out = run(capsys, *given, "--target", "nano33ble", "--reserve-ram", "200KiB")
    advice = {item["kind"]: item for item in json.loads(out)["advice"]}
    assert status == 1 and "narrow_weights" not in advice
    flags = advice["smallest_board"]["flags"]
    assert flags == ["--target", "stm32f746", "--reserve-ram", str(200 * KIB)]
    assert run(capsys, *given, *flags)[0] == 0


def test_weights_are_not_advised_against_a_lack_of_ram(tmp_path):
    model = nn.Sequential(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3))
    analysis = mp.analyze(
        model, torch.zeros(1, 16, 64, 64), "tflm", mp.ResourceUtilization(None, 99_000)
    )
    advice = json.loads(analysis.report(tmp_path / "report.json").read_text())["advice"]
    assert advice and all(item["metric"] != "weights_memory" for item in advice)


def test_external_flash_is_not_said_to_hold_until_its_size_is_given():
    case, chip = (nn.Linear(8, 8), torch.zeros(1, 8)), mp.load_tpc("esp32-s3")
    assert "RAM. Not checked: flash," in mp.analyze(*case, chip).reason
    assert "Not checked" not in mp.analyze(*case, with_memory(chip, flash="4 MiB")).reason
    large = nn.Linear(6400, 6400, device="meta")  # 39 MiB
    assert mp.analyze(large, None, chip, input_shapes=(1, 6400)).verdict == "infeasible"


@pytest.mark.parametrize(("layers", "verdict"), [(8, "fits"), (9, "unknown")])
def test_the_max78000_holds_2048_biases(layers, verdict):
    wide = [nn.Conv2d(*((508, 4) if n % 2 else (4, 508)), 1) for n in range(layers)]
    assert mp.analyze(nn.Sequential(*wide), torch.zeros(1, 4, 2, 2), "max78000").verdict == verdict


def test_a_finished_file_is_infeasible_only_if_a_search_cannot_help(shared_data):
    path = shared_data / "tflite/pretrainedResnet_quant.tflite"
    judged = [mp.analyze(path, None, "tflm", mp.ResourceUtilization(x * KIB)) for x in (60, 30)]
    assert [each.verdict for each in judged] == ["needs_mixed_precision", "infeasible"]


def test_a_file_that_runs_need_not_be_one_that_export_can_write(shared_data):
    assert mp.analyze(shared_data / "published/okay_nabu.tflite", None, "tflm").verdict == "fits"
