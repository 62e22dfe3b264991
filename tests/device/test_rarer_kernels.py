import numpy as np
import pytest
import torch

pytest.importorskip("tflite_micro", reason="the tflite-micro package is what is compared with")

import mpplanner as mp
from mpplanner.device import reference
from mpplanner.device.tflite.serializing import serialize
from mpplanner.export.c.self_test import made_up_inputs
from mpplanner.export.c.source import CModel
from tests.device import micro, rarer
from tests.export import c_building


@pytest.fixture(scope="module")
def files():
    return [micro.loaded(rarer.file(seed), 2) for seed in range(24)]


def test_the_reference_equals_the_package(files):
    for program, inputs, outputs in files:
        micro.assert_equal(program, reference.run(program, inputs), outputs)


def test_what_is_read_can_be_written_again(files):
    for program, inputs, outputs in files:
        found = micro.outputs_of(serialize(program), inputs, len(outputs))
        micro.assert_equal(program, found, outputs)


@c_building.needs_gcc
def test_our_c_equals_the_package_and_the_reference(files, tmp_path):
    programs, inputs, outputs = map(list, zip(*files, strict=True))
    programs += map(rarer.own_kernel, range(40))
    tpc = mp.load_tpc("c")
    models = [CModel.of(program, tpc, f"m{at}") for at, program in enumerate(programs)]
    for model in models[len(files) :]:
        inputs.append(made_up_inputs(model, 2))
        if inputs[-1][0].dtype == np.int32:  # some indices lie outside the table
            inputs[-1][0] = np.random.default_rng(0).integers(-1, 18, inputs[-1][0].shape, np.int32)
        outputs.append(reference.run(model.program, inputs[-1]))
    for case in zip(programs, c_building.on_host(models, inputs, tmp_path), outputs, strict=True):
        micro.assert_equal(*case)


@pytest.mark.parametrize("seed", range(0, 60, 5))
def test_the_integer_norm_is_within_a_step_or_two_of_the_real_one(seed):
    program = rarer.own_kernel(seed)
    (data, gains, offsets, output), op = program.operands.values(), program.operators[0].op
    random = np.random.default_rng(seed)
    codes = random.integers(data.lowest, data.highest + 1, (3, *data.shape)).astype(data.dtype)
    real = torch.from_numpy(data.real(codes)).double()
    real = real - op.centres * real.mean((2, 4), keepdim=True)
    real = (real / (real.square().mean((2, 4), keepdim=True) + op.epsilon + 1e-12).sqrt()).numpy()
    steps = (real * gains.codes + offsets.codes) / output.scale + output.zero_point
    (found,) = reference.run(program, [codes])
    error = np.abs(found - steps.clip(output.lowest, output.highest)).max()
    assert error < (2 if output.bits == 16 else 0.55)
