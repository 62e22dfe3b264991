import json

import pytest

import mpplanner as mp
from mpplanner.cli.main import main
from mpplanner.hardware import formula
from mpplanner.hardware.device import Speed
from mpplanner.hardware.loading import builtin_names, validate

KIB = 1024


def target(tmp_path, text):
    path = tmp_path / "board.yaml"
    path.write_text(text)
    return path


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    captured = capsys.readouterr()
    return stopped.value.code, captured.out + captured.err


@pytest.mark.parametrize("name", builtin_names())
def test_a_builtin_cites_sources_and_survives_json(name):
    tpc = mp.load_tpc(name)
    assert tpc.description and tpc.sources
    assert validate(json.loads(tpc.model_dump_json()), name) == tpc


@pytest.mark.parametrize(
    ("board", "flash", "ram"),
    [
        ("stm32f746", 1024 * KIB, 320 * KIB),
        ("stm32h743", 2048 * KIB, 512 * KIB),
        ("nano33ble", 0xEFE00, 0x40000 - 0x200 - 2048),
        ("stm32l4r5", 2097152, 655360),
        ("stm32f411", 524288, 131072),
        ("stm32u575", 2097152, 786432),
        ("rp2350", 16384 * KIB, 0x20080000 - 0x20000000),
        ("rp2040", 16384 * KIB, 256 * KIB),
        ("esp32-s3", 0x2000000 - 0x20, 0x403CB700 - 0x40378000),
    ],
)
def test_a_board_offers_its_largest_bank(board, flash, ram):
    assert mp.load_tpc(board).memory.available() == {"flash": flash, "ram": ram}


def test_a_users_board_is_a_runtime_plus_memories(tmp_path):
    text = "extends: tflm\nmemory:\n  flash: 1 MiB\n  ram: 256 KiB\n  reserved_ram: 40 KiB\n"
    board = mp.load_tpc(target(tmp_path, text))
    assert (board.name, board.ops) == ("board", mp.load_tpc("tflm").ops)
    assert board.memory.available() == {"flash": 1024 * KIB, "ram": 216 * KIB}


def test_both_reserves_come_out_of_a_shared_pool(tmp_path):
    text = "extends: imx500\nmemory: {reserved_ram: 80, reserved_flash: 400}"
    assert mp.load_tpc(target(tmp_path, text)).memory.available() == {"shared": 8_388_000}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ops: {conv: {scratch: windw * 2}}", "ops.conv.scratch: 'windw'.*Did you mean 'window'"),
        ("ops: {conv: {scratch: '2 +'}}", "is not a formula"),
        ("ops: {conv: {scratch: 'open(1)'}}", "cannot stand in a formula"),
        ("ops: {conv: {scratch: 9 ** 9 ** 9}}", "cannot stand in a formula"),
        ("ops: {covn: {}}", "Did you mean 'conv'"),
        ("ops: {conv: {prefetch: 4}}", "runtime.order"),
        ("runtime: {bookkeeping: window}", "'window' is not known here"),
        ("memory: {ram: 10, reserved_ram: 11}", "1 B more are reserved than ram holds"),
        ("speed: {clock_mhz: 0, macs_per_cycle: {8: {8: 1}}}", "speed.clock_mhz"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    with pytest.raises(mp.TargetError, match=message):
        mp.load_tpc(target(tmp_path, f"extends: generic\n{text}"))


def test_formulas_compute_what_python_does():
    text = "round_up(a, 4) + (7 // b if a > b and not a == 3 else 100) * max(1, a % b) - min(a, 1)"
    assert formula.evaluate(text, {"a": 5, "b": 3}.get) == 8 + 2 * 2 - 1
    for bad in ("a // 0", "-a"):
        with pytest.raises(mp.TargetError, match="must give 0 or more"):
            formula.evaluate(bad, {"a": 5}.get)


def test_a_rate_is_the_best_that_covers_both_widths():
    speed = Speed(clock_mhz=1, macs_per_cycle={8: {8: 100, 16: 60}, 4: {8: 150}})
    pairs = [(8, 8), (2, 4), (4, 16), (16, 16), (32, 32)]
    assert [speed.rate(*pair) for pair in pairs] == [100, 150, 60, 30, 7.5]


def test_sixteen_bit_activations_are_symmetric_on_tflm():
    softmax = next(s for s in mp.load_tpc("tflm").operator_sets if "softmax" in s.ops).activations
    assert (softmax.at(8).symmetric, softmax.at(8).fixed_range) == (False, (0, 1))
    assert (softmax.at(16).symmetric, softmax.at(16).fixed_range) == (True, (-1, 1))


def test_targets_are_listed_shown_and_checked(capsys, tmp_path):
    listed = json.loads(run(capsys, "targets", "--json")[1])
    assert {"tflm", "gap9", "rp2040"} <= {entry["name"] for entry in listed}
    shown = target(tmp_path, run(capsys, "targets", "show", "ethos-u85")[1])
    assert mp.load_tpc(shown) == mp.load_tpc("ethos-u85")
    code, text = run(capsys, "targets", "check", "stm32h743")
    assert code == 0 and "524,288 B of ram" in text
    code, text = run(capsys, "targets", "check", target(tmp_path, "extends: tflm\nmemroy: {}"))
    assert code == 2 and "Did you mean 'memory'" in text
    assert run(capsys, "targets", "check")[0] == 2


def test_the_json_schema_describes_target_files(capsys):
    schema = json.loads(run(capsys, "targets", "schema")[1])
    assert {"extends", "memory", "ops", "speed"} <= set(schema["properties"])
    assert {"type": "string"} in schema["$defs"]["Memory"]["properties"]["reserved_ram"]["anyOf"]


def test_flags_set_the_devices_memories(capsys, shared_data):
    size = ("size", shared_data / "tflite" / "kws_ref_model.tflite", "--target", "tflm")
    result = json.loads(run(capsys, *size, "--flash", 53_936, "--ram", "32KiB", "--json")[1])
    assert (result["verdict"], result["device"]) == ("fits", {"flash": 53_936, "ram": 32_768})
    assert result["estimated"] == ["activation_memory", "total_memory"]
    assert run(capsys, *size, "--flash", 53_936, "--reserve-flash", 1)[0] == 1
    assert run(capsys, *size, "--ram", "32KiB", "--reserve-ram", "16KiB")[0] == 1
    for flags, message in (
        (("--reserve-ram", 1), "Give --ram"),
        (("--ram", "50%"), "not a share"),
        (("--latency", "1ms"), "no throughput"),
    ):
        code, text = run(capsys, *size, *flags)
        assert code == 2 and message in text


def test_a_whole_copy_without_kernel_limits_gets_those_of_cmsis_nn(tmp_path):
    board = mp.load_tpc("stm32f746")
    data = board.model_dump(mode="json", exclude={"kernel_limits"})
    (path := tmp_path / "copy.json").write_text(json.dumps(data))
    assert mp.load_tpc(path) == board
    path.write_text(json.dumps(data | {"kernel_limits": {}}))
    assert not mp.load_tpc(path).kernel_limits
