"""What the tflite-micro package makes of a file."""

import numpy as np

from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from tests.device.generated import random_inputs
from tests.export.running import runtime

INTEGER_FILES = [
    "tflite/ad01_int8.tflite",
    "tflite/kws_ref_model.tflite",
    "tflite/pretrainedResnet_quant.tflite",
    "tflite/vww_96_int8.tflite",
    "published/tf2_mobilenet_v2_1.0_224_ptq.tflite",
]


def loaded(data, count=3):
    """The file's program, some inputs, and the package's outputs for them."""
    program, refusals = load(ModelFile(data))
    assert not refusals
    tensors = (program.operands[port.buffer] for port in program.inputs)
    inputs = random_inputs([(x.shape, x.dtype) for x in tensors], count)
    return program, inputs, outputs_of(data, inputs, len(program.outputs))


def outputs_of(data, inputs, count):
    interpreter, results = runtime.Interpreter.from_bytes(data, arena_size=2**23), []
    for sample in zip(*inputs, strict=True):
        for index, codes in enumerate(sample):
            interpreter.set_input(codes, index)
        interpreter.invoke()
        results.append([interpreter.get_output(index).copy() for index in range(count)])
    return list(map(np.stack, zip(*results, strict=True)))


def assert_equal(program, found, expected):
    makers = {operator.output: operator.op for operator in program.operators}
    for port, ours, theirs in zip(program.outputs, found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, str(makers.get(port.buffer)), strict=True)
