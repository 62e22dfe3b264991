"""An integer .tflite file as a bound program, with every code and scale as it stands."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from mpplanner.device.ops.arithmetic import Add, Extremum, Multiply, Prelu, SquaredDifference
from mpplanner.device.ops.convolution import Convolution
from mpplanner.device.ops.copies import Concatenation, Pad, Reshape, Slice, Transpose
from mpplanner.device.ops.dense import Dense
from mpplanner.device.ops.depthwise import Depthwise
from mpplanner.device.ops.floats import FloatArithmetic, FloatReduction
from mpplanner.device.ops.pointwise import Function, Pointwise, known_functions
from mpplanner.device.ops.pooling import Pool
from mpplanner.device.ops.reduction import Reduction
from mpplanner.device.ops.rescaling import Cast, Quantize
from mpplanner.device.ops.resize import Resize
from mpplanner.device.ops.softmax import LogSoftmax, Softmax
from mpplanner.device.ops.transposed_convolution import TransposedConvolution
from mpplanner.device.ops.unit_rows import UnitRows
from mpplanner.device.ops.windows import Window
from mpplanner.device.program import (
    BoundProgram,
    Op,
    Port,
    Range,
    Refusal,
    UnsupportedError,
)
from mpplanner.device.tensors import BoundTensor
from mpplanner.device.tflite import functions, loading_moves, schema
from mpplanner.device.tflite.file import ModelFile, strided_spans
from mpplanner.device.tflite.loader import CODES, Loader
from mpplanner.device.tflite.loading_state import Variables
from mpplanner.device.tflite.operators import RESIZES
from mpplanner.graph import geometry
from mpplanner.graph.layout import Shape, natural
from mpplanner.graph.model import Node
from mpplanner.hardware.tflite_names import TYPES


def load(file: ModelFile) -> tuple[BoundProgram, tuple[Refusal, ...]]:
    """The program is complete only if no operator is refused. Shapes are those in the file."""
    main = file.model.subgraphs[0]
    loader, refusals = Loader(file), []
    names, variables = list(loader.entries), Variables(loader, load)
    for position, operator in enumerate(main.operators):
        kind = file.operator_name(operator)
        inputs, outputs = (
            tuple(names[index] if index >= 0 else "" for index in indices)
            for indices in (operator.inputs, operator.outputs)
        )
        node = Node(f"{position}:{kind}", kind.lower(), inputs, outputs, source_op=kind)
        loader.node = variables.renamed(node)
        loader.options = vars(operator.options) if operator.options else {}
        try:
            if kind in variables.rules:
                variables.rules[kind]()
            elif not loader.works_out_shape or operator.outputs[0] in main.outputs:
                _RULES.get(kind, _refuse)(loader)
        except UnsupportedError as error:
            refusals.append(Refusal(loader.node, str(error)))
    ports = []
    for ends in (main.inputs, main.outputs):
        own = map(names.__getitem__, ends)
        ports.append(
            tuple(Port(x, variables.latest(x), natural(len(loader.shape(x)))) for x in own)
        )
        for port in () if refusals else ports[-1]:
            try:
                loader.tensor(port.buffer)
            except UnsupportedError as error:
                refusals.append(Refusal(Node(port.name, "port", (), ()), str(error)))
    operators, states = tuple(loader.operators), variables.states()
    return BoundProgram(loader.tensors, operators, *ports, states=states), tuple(refusals)


def _refuse(loader: Loader) -> None:
    raise UnsupportedError("mpplanner has no integer kernel for it")


def _window(loader: Loader, extent: Shape, wide: Shape) -> Window:
    strides, dilations = (
        tuple(max(1, loader.options.get(f"{key}_{axis}", 1)) for axis in "hw")
        for key in ("stride", "dilation")
    )
    is_same = loader.options.get("padding") == schema.SAME
    pads = geometry.same_pads(wide[1:3], extent, strides, dilations) if is_same else (0,) * 4
    return Window(extent, strides, dilations, pads[:2], pads[2:])


def _weighted(loader: Loader, data: str, axis: int, bias: str) -> list[str]:
    """A bias counts in the scales of the data and the weights, whatever it states."""
    given, name = loader.tensor(data), loader.node.inputs[1]
    if given.dtype not in CODES:
        raise UnsupportedError(f"it computes in {given.dtype}")
    weights = loader.tensor(name, axis)
    is_long = given.bits == 16 and loader.options.get("bias_type") != TYPES.index("int32")
    zeros = np.zeros(weights.shape[axis], np.int64 if is_long else np.int32)
    codes = loader.file.values(loader.entries[bias]) if bias else zeros
    if codes is None or codes.dtype not in (np.int32, np.int64) or codes.size != zeros.size:
        raise UnsupportedError("its bias is not one constant integer for each channel")
    bias = bias if bias and bias not in loader.tensors else f"{loader.node.name} (bias)"
    bits, scales = 8 * codes.itemsize, weights.scales * given.scale
    loader.tensors[bias] = BoundTensor(zeros.shape, f"int{bits}", bits, scales, 0, codes.ravel(), 0)
    return [data, name, bias]


def _convolution(loader: Loader) -> None:
    node, is_depthwise = loader.node, loader.node.source_op == "DEPTHWISE_CONV_2D"
    given, weights = map(loader.shape, node.inputs[:2])
    window = _window(loader, weights[1:3], given)
    inputs = _weighted(loader, node.inputs[0], 3 * is_depthwise, node.input(2))
    if is_depthwise:
        return loader.emit(Depthwise(given[3], window, loader.bounds), inputs)
    loader.emit(Convolution(window, given[3] // weights[3], loader.bounds), inputs)


def _transposed(loader: Loader) -> None:
    """SAME is worked out as for the convolution that this one undoes."""
    node = loader.node
    window = _window(loader, loader.shape(node.inputs[1])[1:3], loader.shape(node.outputs[0]))
    inputs = _weighted(loader, node.inputs[2], 0, node.input(3))
    loader.emit(TransposedConvolution(window, loader.bounds), inputs)


def _dense(loader: Loader) -> None:
    if loader.options.get("weights_format"):
        raise UnsupportedError("its weights are shuffled")
    loader.emit(
        Dense(loader.bounds), _weighted(loader, loader.node.inputs[0], 0, loader.node.input(2))
    )


def _pool(is_max: bool, loader: Loader) -> None:
    extent = loader.options["filter_h"], loader.options["filter_w"]
    window = _window(loader, extent, loader.shape(loader.node.inputs[0]))
    loader.emit(Pool(window, is_max, bounds=loader.bounds))


def _function(function: Function, loader: Loader) -> None:
    data = loader.tensor(loader.node.inputs[0])
    if not data.is_float and data.bits not in function.tflite_bits:
        _refuse(loader)
    stated = {**function.tflite_implies, **loader.options}
    attributes = {key: stated.get(key, 0) for key in function.attributes}
    loader.emit(Pointwise(function, attributes, as_tflite=True))


def _float_function(function: Function, loader: Loader) -> None:
    if not loader.tensor(loader.node.inputs[0]).is_float:
        _refuse(loader)
    _function(function, loader)


def _arithmetic(make: Callable[[Range | None], Op] | None, loader: Loader) -> None:
    """`make` gives the integer op, if there is one."""
    node, made = loader.node, loader.tensor(loader.node.outputs[0])
    if not made.is_float:
        return loader.emit(make(loader.bounds), node.inputs) if make else _refuse(loader)
    steps = [(node.op, node.inputs[1])]
    if node.op == "squared_difference":
        steps = [("sub", node.inputs[1]), ("mul", "")]
    for name, bound in zip(("maximum", "minimum"), loader.bounds or (), strict=False):
        number = BoundTensor((1,), "float32", 32, codes=np.array([bound], np.float32))
        steps += [(name, loader.added(number))] if math.isfinite(bound) else []
    data = node.inputs[0]
    for at, (name, other) in enumerate(steps, 1):
        result = node.outputs[0] if at == len(steps) else loader.in_float(made.shape)
        loader.emit(FloatArithmetic(name), [data, other or data], data := result)


def _unit_rows(loader: Loader) -> None:
    if loader.bounds or loader.tensor(loader.node.inputs[0]).bits == 16:
        _refuse(loader)
    loader.emit(UnitRows())


def _cast(loader: Loader) -> None:
    ends = [loader.tensor(name) for name in (*loader.node.inputs, *loader.node.outputs)]
    if {x.dtype for x in ends} != {"int32", "float32"}:
        raise UnsupportedError(f"it makes {ends[1].dtype} of {ends[0].dtype}")
    loader.emit(Cast())


def _quantize(loader: Loader) -> None:
    """Only a QUANTIZE of ours, which makes the indices of a table, gives 32-bit integers."""
    given, made = map(loader.tensor, (*loader.node.inputs, *loader.node.outputs))
    if given.dtype == "int32" or (made.dtype == "int32" and given.is_float):
        raise UnsupportedError("it computes in int32")
    loader.emit(Quantize())


def _extreme(loader: Loader) -> None:
    """A maximum is a pool for each run of axes, over a view that has that run as its width."""
    data, (output,) = loader.node.inputs[0], loader.node.outputs
    shape, axes = list(loader.shape(data)), set(_reduced(loader))
    given, made = loader.tensor(data), loader.tensor(output)
    if given.is_float:
        return _reduction(loader)
    if (given.scale, given.zero_point) != (made.scale, made.zero_point):
        raise UnsupportedError("its output has another scale than its input")
    if loader.node.op == "reduce_min":
        real, least = loader.in_float(given.shape), loader.in_float(made.shape)
        loader.emit(Quantize(), [data], real)
        loader.emit(FloatReduction("reduce_min", _reduced(loader)), [real], least)
        return loader.emit(Quantize(), [least])
    for start in sorted(axis for axis in axes if axis - 1 not in axes):
        stop = min(set(range(start, len(shape) + 1)) - axes)
        outer, run, inner = map(math.prod, (shape[:start], shape[start:stop], shape[stop:]))
        loader.emit(Reshape(), [data], view := loader.beside(data, (1, outer, run, inner)))
        data = loader.beside(data, (1, outer, 1, inner))
        loader.emit(Pool(Window((1, run)), is_max=True), [view], data)
        shape[start:stop] = [1] * (stop - start)
    loader.emit(Reshape(), [data], output)


def _reduced(loader: Loader) -> Shape:
    return tuple(np.unique(loader.integers(1) % len(loader.shape(loader.node.inputs[0]))).tolist())


def _reduction(loader: Loader) -> None:
    name, axes = loader.node.op, _reduced(loader)
    is_float = loader.tensor(loader.node.inputs[0]).is_float
    loader.emit(FloatReduction(name, axes) if is_float else Reduction(axes, name == "mean"))


def _resize(mode: str, loader: Loader) -> None:
    corners, centres = (loader.options.get(key) for key in ("align_corners", "half_pixel_centers"))
    if corners and centres:
        raise UnsupportedError("it aligns both corners and centres")
    loader.emit(
        Resize(mode, "align_corners" if corners else "half_pixel" if centres else "asymmetric")
    )


def _concatenation(loader: Loader) -> None:
    """The inputs of a PACK first gain the axis."""
    shape, inputs = loader.shape(loader.node.outputs[0]), list(loader.node.inputs)
    axis = loader.options.get("axis", 0) % len(shape)
    for at, name in enumerate(inputs if loader.node.source_op == "PACK" else ()):
        inputs[at] = loader.beside(name, (*shape[:axis], 1, *shape[axis + 1 :]))
        loader.emit(Reshape(), [name], inputs[at])
    loader.emit(Concatenation(axis), inputs)


def _pad(loader: Loader) -> None:
    pads = tuple((before, after) for before, after in loader.integers(1).tolist())
    inputs = [*loader.node.inputs[:1], *loader.node.inputs[2:]]
    if inputs[1:] and loader.tensor(inputs[1]).codes is None:
        raise UnsupportedError("its filler is computed as the model runs")
    loader.emit(Pad(pads), inputs)


def _take(loader: Loader, data: str, spans: Sequence[range], output: str) -> None:
    """The output may lack axes of length 1."""
    if any(span.step < 0 for span in spans):
        return loading_moves.take_cells(loader, data, spans, output)
    shape = tuple(map(len, spans))
    taken = output if shape == loader.shape(output) else loader.beside(output, shape)
    loader.emit(Slice(tuple(spans)), [data], taken)
    if taken != output:
        loader.emit(Reshape(), [taken], output)


def _slice(loader: Loader) -> None:
    (data, *_), (output,) = loader.node.inputs, loader.node.outputs
    spans: Sequence[range] | None
    if loader.node.source_op == "SLICE":
        sides = zip(loader.integers(1).tolist(), loader.shape(output), strict=True)
        spans = [range(start, start + count) for start, count in sides]
    else:
        spans = strided_spans(loader.shape(data), loader.options, *map(loader.integers, (1, 2, 3)))
    if spans is None or any(map(loader.options.get, ("ellipsis_mask", "new_axis_mask"))):
        raise UnsupportedError("it has an ellipsis, a new axis or an offset")
    _take(loader, data, spans, output)


def _split(loader: Loader) -> None:
    node, start = loader.node, 0
    data = node.inputs[node.source_op == "SPLIT"]
    spans, slot = (
        list(map(range, loader.shape(data))),
        {"SPLIT": 0, "SPLIT_V": 2}.get(node.source_op),
    )
    axis = loader.options.get("axis", 0) if slot is None else loader.integers(slot).item()
    for output in node.outputs:
        spans[axis] = range(start, start + (1 if slot is None else loader.shape(output)[axis]))
        start = spans[axis].stop
        _take(loader, data, spans, output)


_RULES: Mapping[str, Callable[[Loader], None]] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), _convolution),
    "TRANSPOSE_CONV": _transposed,
    "FULLY_CONNECTED": _dense,
    "MAX_POOL_2D": partial(_pool, True),
    "AVERAGE_POOL_2D": partial(_pool, False),
    "ADD": partial(_arithmetic, partial(Add, False)),
    "SUB": partial(_arithmetic, partial(Add, True)),
    "MUL": partial(_arithmetic, Multiply),
    "DIV": partial(_arithmetic, None),
    "MAXIMUM": partial(_arithmetic, lambda bounds: Extremum(True)),
    "MINIMUM": partial(_arithmetic, lambda bounds: Extremum(False)),
    "SQUARED_DIFFERENCE": partial(_arithmetic, lambda bounds: SquaredDifference()),
    "L2_NORMALIZATION": _unit_rows,
    "CAST": _cast,
    "GELU": partial(_function, functions.GELU),
    **loading_moves.RULES,
    "PRELU": lambda x: x.emit(Prelu(), x.node.inputs),
    **{f.tflite: partial(_function, f) for f in known_functions().values() if f.tflite},
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), _quantize),
    "SOFTMAX": lambda x: x.emit(Softmax(float(x.options.get("beta", 0)))),
    "LOG_SOFTMAX": lambda x: x.emit(LogSoftmax()),
    "RELU_N1_TO_1": partial(_function, functions.RELU_N1_TO_1),
    **{f.tflite: partial(_float_function, f) for f in functions.IN_FLOAT},
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_MIN"), _extreme),
    **dict.fromkeys(("MEAN", "SUM"), _reduction),
    **{name: partial(_resize, mode) for mode, name in RESIZES.items()},
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), lambda x: x.emit(Reshape())),
    "TRANSPOSE": lambda x: x.emit(Transpose(tuple(x.integers(1).tolist()))),
    **dict.fromkeys(("CONCATENATION", "PACK"), _concatenation),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE"), _slice),
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
}
