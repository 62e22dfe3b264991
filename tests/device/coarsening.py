"""A generated program whose weights have coarse steps and are entropy-coded."""

from dataclasses import replace

import numpy as np

from mpplanner.device.c.program_calls import ProgramCalls
from mpplanner.device.ops.dense import Dense
from mpplanner.device.program import BoundProgram, Operator, Port
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite.file import ModelFile
from mpplanner.device.tflite.loading import load
from mpplanner.graph.layout import natural
from mpplanner.graph.model import Node
from tests.device import chains, generated, rewidening


def program(seed):
    """Of every kind in turn. The even seeds are as searched, and the odd ones as in exact mode."""
    chance, own = np.random.default_rng(seed), seed // 10
    if (kind := seed // 2 % 5) < 2:
        given = chains.program(2 * own + kind)
    elif kind == 2:
        given = rewidening.program(4 * own + 1)
    else:
        given = load(ModelFile(generated.file(own)))[0] if kind == 3 else one_dense(chance)
    return coarse(given, lambda x: 2 ** chance.uniform(0, 5) * spread(x, chance), seed % 2 == 0)


def dense(seed):
    """Here decoding takes most of the time."""
    chance = np.random.default_rng(seed)
    given = one_dense(chance)
    if seed % 8 == 1:  # factors too large for the fast kernels
        given.operands["y"] = replace(y := given.operands["y"], scales=y.scales / 2**7)
    return coarse(given, lambda x: 2 ** chance.uniform(0, 6), seed % 2 == 0)


def spread(weights, chance):
    return 2 ** chance.uniform(0, 1.5, len(weights.scales))


def coarse(given, steps_of, is_planned):
    """`steps_of` gives the new steps of some weights, in their old ones."""
    tensors = dict(given.operands)
    for name, layer in ProgramCalls(given).codable.items():
        old, bias = tensors[name], tensors[layer.inputs[2]]
        steps = np.broadcast_to(steps_of(old), old.scales.shape)
        along = [-1 if axis == old.axis else 1 for axis in range(len(old.shape))]
        tensors[name] = replace(
            old,
            bits=8,
            low_zeros=0,
            codes=np.round(old.codes / steps.reshape(along)).astype(np.int8),
            scales=(old.scales * steps).astype(np.float32),
            rate=4.5,  # only a search reads it
            rounds_factors=is_planned,
        )
        counts = np.round(bias.codes / steps).astype(bias.dtype)
        tensors[layer.inputs[2]] = replace(bias, codes=counts)
    return replace(given, operands=tensors)


def one_dense(chance, codes=None):
    """One row, with more weights than any generated file has."""
    if codes is None:
        shape = (2 ** chance.uniform((0, 4), (8, 9))).astype(int)
        codes = chance.laplace(0, 20, shape).clip(-128, 127)
    (channels, depth), (given, made) = codes.shape, chance.choice([8] * 5 + [16], 2).tolist()
    scales = (2 ** chance.uniform(0, 1, channels) / codes.std() / depth**0.5 / 3).astype(np.float32)
    long = 64 if given == 16 else 32
    bias = chance.integers(-3000, 3000, channels).astype(f"int{long}")
    tensors = {
        "x": _activation(depth, given),
        "w": BoundTensor(codes.shape, "int8", 8, scales, 0, codes.astype(np.int8), 0),
        "b": BoundTensor((channels,), f"int{long}", long, scales, 0, bias, 0),
        "y": _activation(channels, made),
    }
    operator = Operator("dense", Dense(), ("x", "w", "b"), "y", Node("dense", "linear", (), ()))
    return BoundProgram(tensors, (operator,), *((Port(x, x, natural(2)),) for x in "xy"))


def _activation(length, bits):
    return BoundTensor((1, length), f"int{bits}", bits, np.float32([2.0**-bits]), 9 * (bits == 8))
