"""The commands on a target that takes our own C."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mpplanner as mp
from tests.cli.test_out_folder import (  # noqa: F401
    MODEL,
    REPORTS,
    SEARCH,
    contents,
    kept,
    refused,
    run,
    users_tflite,
)

# ruff: noqa: F811
BOARD = "--target nano33ble+c"
RUN = {*REPORTS, "model.plan", "plan.json"}


def sources(name):
    return {f"{name}.c", f"{name}.h", f"{name}_test.c"}


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.sampled(2)
def test_a_run_is_whole_and_the_next_replaces_it(run, has_manifest):
    status, out, _ = run(f"{SEARCH} {BOARD} --out out --name wake_word")
    first = contents("out")
    assert status == 0 and set(first) == RUN | sources("wake_word")
    assert b"void wake_word_invoke(" in first["wake_word.h"]
    assert b"\nname: wake_word\n" in first["run.yaml"]
    assert "-c wake_word.c && arm-none-eabi-size wake_word.o" in out
    assert "code and stack are counted" in out and "wake_word.c has" not in out
    assert "the source gives" in out or "was not run here" in out
    if not has_manifest:
        shutil.rmtree("out/.mpplanner")
    assert run(f"{SEARCH} --target tflm --out out --name eye")[0] == 0
    second = contents("out")
    assert set(second) == RUN | {"eye.tflite", "eye.c", "eye.h"} and kept("out") == first
    assert b"eye_data[" in second["eye.c"] and b"EYE_ARENA_BYTES" in second["eye.h"]
    if not has_manifest:
        shutil.rmtree("out/.mpplanner")
    assert run("search --config out/run.yaml --out again")[0] == 0
    assert contents("again")["eye.c"] == second["eye.c"]
    assert run(f"{SEARCH} --out out")[0] == 0
    assert set(contents("out")) == RUN | {"model.int.onnx"}


def test_a_sweep_writes_and_checks_each_point(run):
    line = f"sweep {MODEL} --target c --points 2 --export-all --name ear --out out --json"
    result = json.loads(run(line)[1])
    assert [len(x["checks"]) for x in result["exports"]] == [2] * len(result["points"])
    assert set(contents("out/point-0")) == {"model.plan", "plan.json", *sources("ear")}


def test_no_file_of_the_users_is_replaced(run, refused):
    for name in sources("ear"):
        Path(name).write_text("/* mine */")
        assert f"{name}, which mpplanner did not" in refused(f"{SEARCH} {BOARD} --name ear --out .")
        Path(name).unlink()
    run(f"{SEARCH} --target tflm --out out --name eye")
    assert "this run's model" in refused("search out/eye.tflite --data x.npy --out out")


@pytest.mark.parametrize("name", ["wake-word", "1eye", "../x", "model.c", "''", "模型", "x" * 65])
def test_a_name_that_is_no_symbol(refused, name):
    assert "cannot begin a C symbol" in refused(f"{SEARCH} {BOARD} --out out --name {name}")


def test_other_refusals_come_before_the_search(refused):
    assert "C library's header" in refused(f"{SEARCH} {BOARD} --out out --name String")
    assert "without +c" in refused(f"{SEARCH} {BOARD} --out out --format tflite")
    assert "vendor's compiler" in refused(f"{SEARCH} --target ethos-u55 --out out --format c")


def test_every_form_that_is_listed_loads_by_its_label(run):
    names = run("targets")[1].splitlines()[-1].split(", ")
    assert {"nano33ble+c", "rp2040+c"} <= set(names)
    for tpc in map(mp.load_tpc, names):
        assert mp.load_tpc(tpc.label) == tpc and f"-mcpu={tpc.speed.core} " in tpc.confirm


def advice(run, flags):
    document = json.loads(run(f"size net.onnx {flags} --full --json")[1])
    return {item["kind"]: item for item in document["advice"]}, document


def test_advice_keeps_to_the_back_end(run):
    items, document = advice(run, f"{BOARD} --latency 10s")
    assert items["smallest_board"]["flags"] == ["--target", "stm32f411+c"]
    assert document["modes"]["float"]["latency"] is None and document["modes"]["base"]["latency"]
    items = advice(run, "--target stm32h743 --reserve-flash 17MiB --flash 18MiB --ram 9KiB")[0]
    assert "smallest_board" not in items  # only the ESP32-S3 has that much flash


def test_what_fits_only_as_our_c_is_pointed_there(run):
    ram = mp.analyze("net.onnx", None, "nano33ble+c").resource_utilization.activation_memory
    tight = f"--target nano33ble --ram {ram}"
    item = advice(run, tight)[0]["own_c"]
    assert item["fits"] and item["flags"] == BOARD.split()
    assert run(f"size net.onnx {tight} {BOARD}")[0] == 0
    assert f"it fits: use {BOARD}." in run(f"size net.onnx {tight}")[1]
    status, _, err = run(f"{SEARCH} {tight}")
    assert status == 1 and f"it fits: use {BOARD}." in err
    Path("mine.yaml").write_text(f"extends: nano33ble\nmemory: {{ram: {ram}}}\n")
    assert "+c after the target file's name" in run("size net.onnx --target mine.yaml")[1]
    assert "own C" not in run("size net.onnx --target nano33ble --ram 100")[1]


def test_sizing_imports_no_torch(run):
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        "from mpplanner.cli.main import main; main()"
    )
    users_tflite("float.tflite")
    for model in ("net.onnx", "search/model.tflite", "float.tflite"):
        line = [sys.executable, "-c", script, "size", model, *BOARD.split(), "--out", "out"]
        said = subprocess.check_output(line, text=True)
        assert said.split()[-1] == "False" and " + code " in said


def test_a_file_with_integer_weights_alone_is_sized_with_its_code(shared_data):
    plain, packed = (
        mp.analyze(shared_data / f"onnx/mlperf_kws_dscnn{end}.onnx", None, "nano33ble+c")
        for end in ("", "_weight_dq")
    )
    assert packed.flash.total == pytest.approx(plain.flash.total, rel=0.02)
    assert packed.flash.parts["code"] and packed.ram.parts["stack"]
