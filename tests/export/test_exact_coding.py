"""Exact mode where flash is short: our C codes the weights, and no output changes."""

from dataclasses import replace

import pytest

import mpplanner as mp
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.planning.exact import storing
from mpplanner.resources.meter import finished_usage
from mpplanner.resources.utilization import RUTarget
from tests.export.c_building import needs_gcc
from tests.export.test_exact import by_sample, run_c, source_run

BOARD, RESNET = "stm32l4r5+c", "tflite/pretrainedResnet_quant.tflite"


def coded(plan):
    return [name for name, bits in plan.stored_bits.items() if bits % 1]


@needs_gcc
def test_a_file_is_coded_only_as_far_as_flash_needs(shared_data, tmp_path):
    path = shared_data / RESNET
    plain = mp.search(path, None, BOARD)
    used = plain.resource_utilization
    budget = mp.ResourceUtilization(used.weights_memory - 2000, used.activation_memory)
    plan = mp.search(path, None, BOARD, budget)
    assert not coded(plain) and 0 < len(coded(plan)) < 5
    assert set(plan.weight_bits.values()) == {8} and plan.verdict == "fits"
    assert plan.resource_utilization.weights_memory <= budget.weights_memory
    assert plan.resource_utilization.activation_memory <= budget.activation_memory
    assert mp.analyze(path, None, BOARD, budget).resource_utilization == plan.resource_utilization
    again = mp.load_plan(plan.save(tmp_path / "a.plan"), path)
    assert again.stored_bits == plan.stored_bits
    assert not again.export(tmp_path / "model.c").warnings
    inputs, outputs = source_run(path)
    assert run_c(tmp_path, inputs, outputs) == by_sample(outputs)
    with pytest.raises(mp.InfeasibleBudgetError, match="With its own codes"):
        mp.search(path, None, BOARD, mp.ResourceUtilization(used.weights_memory // 2))


def test_where_ram_has_no_room_to_decode_narrow_codes_are_packed(shared_data):
    given = load(ModelFile((shared_data / "tflite/ad01_int8.tflite").read_bytes()))[0]
    narrow = {
        n: replace(x, codes=x.codes >> 3)
        for n, x in given.operands.items()
        if x.bits == 8 and x.axis == 0
    }
    program, tpc = replace(given, operands={**given.operands, **narrow}), mp.load_tpc(BOARD)
    plain = finished_usage(program, tpc, "m").utilization()

    def stored(flash, ram):
        most = {RUTarget.WEIGHTS: flash * plain.weights_memory, RUTarget.ACTIVATION: ram}
        found = storing.within(most, program, tpc)[0]
        assert not finished_usage(found, tpc, "m").broken(most)
        assert all(found.operands[name].codes is x.codes for name, x in narrow.items())
        return [found.operands[name] for name in narrow]

    tight = stored(0.7, plain.activation_memory + 100)
    assert any(x.bits < 8 for x in tight) and not any(x.rate for x in tight)
    assert any(x.rate for x in stored(0.36, plain.activation_memory + 2000))


def test_coded_weights_that_leave_no_ram_to_decode_them_get_a_verdict(shared_data):
    path, budget = shared_data / RESNET, mp.ResourceUtilization("88KiB", "24KiB")
    assert mp.analyze(path, None, BOARD, budget).verdict == "needs_mixed_precision"
