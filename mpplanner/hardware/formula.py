"""Arithmetic in target files: a small part of Python's syntax, interpreted and never executed."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from mpplanner.errors import TargetError

Lookup = Callable[[str], float]

# What a formula about one op may name. Its input is the first that is not a constant.
OP_VARIABLES: Mapping[str, str] = {
    "input_bits": "Width of the input; 32 in float.",
    "weight_bits": "Width of the kernel, or of a product's second operand; else 0.",
    "output_bits": "Width of the output.",
    "output_levels": "2 to the power of the output's width; 0 in float.",
    "input_elements": "Elements of the input.",
    "input_bytes": "Bytes of the input.",
    "output_elements": "Elements of the output.",
    "output_bytes": "Bytes of the output.",
    "constant_elements": "Elements of the real constants that are neither kernel nor bias.",
    "broadcasts": "1 if an input has fewer elements than the output.",
    "rank": "Axes of the input.",
    "output_rank": "Axes of the output.",
    "batch": "Length of the input's first axis.",
    "in_channels": "Channels of the input.",
    "out_channels": "Channels of the output.",
    "in_width": "Length of the input's last spatial axis.",
    "out_width": "Length of the output's last spatial axis.",
    "in_height": "The product of the input's other spatial axes.",
    "out_height": "The same for the output.",
    "positions": "Output elements per channel.",
    "flattened": "Elements per channel that the input had before any reshapes.",
    "part_channels": "The greatest common divisor of the channels of all inputs but the last.",
    "feeds_convolution": "1 if convolutions alone read the output.",
    "depth": "Input channels that one output channel reads.",
    "kernel_width": "Length of the window's last axis.",
    "kernel_height": "The product of the window's other axes.",
    "window": "kernel_width x kernel_height.",
    "stride": "The largest stride.",
    "stride_width": "The stride along the last axis.",
    "stride_height": "The stride along the axis before it.",
    "dilation": "The largest dilation.",
    "padding": "The largest padding at the start of an axis.",
    "dilation_width": "The dilation along the last axis.",
    "padding_width": "The padding at the start of the last axis.",
    "padding_height": "The padding at the start of the axis before it.",
    "overhang": "By how much a row of windows exceeds the input; below 0 if it stops short.",
    "delay": "The samples by which a SignalDelay delays.",
    "padded_bytes": "Bytes of the padded input, if the padding is neither none nor 'same'; else 0.",
    "magnification": "The factor by which a resize widens; between corners if it aligns them.",
    "height_magnification": "The same for its height.",
    "interpolates_centres": "1 for a linear resize with half-pixel coordinates.",
    "groups": "Groups of a convolution.",
    "depthwise": "1 for a depthwise convolution.",
    "has_bias": "1 if the op has a bias.",
    "weights": "Elements of the kernel.",
    "left_elements": "Elements of a product's first operand.",
    "right_elements": "Elements of its second.",
    "left_transposed": "1 if a matrix product's first operand is given transposed.",
    "right_transposed": "The same for its second.",
    "state_elements": "Elements of the op's largest state; without one, a row of the output.",
    "scales": "Scales of the kernel; 0 in float.",
    "kernel_bytes": "Bytes of the kernel as it is stored, compressed or not.",
    "macs": "Multiply-accumulates.",
    "macs_per_cycle": "The target's throughput at the op's widths.",
    "operands": "Inputs and outputs, constants included.",
    "converted": "1 if the model is not yet in the runtime's own file format.",
    "exported": "1 if it is counted as the file that export writes, or is a file like that.",
}
_COSTS_ONLY = (
    "output_levels input_bytes output_bytes padded_bytes kernel_bytes macs_per_cycle converted "
    "exported broadcasts"
)
# What the condition of a kernel's limit may name. It is about one operator of a .tflite file.
LIMIT_VARIABLES: Mapping[str, str] = {
    **{name: text for name, text in OP_VARIABLES.items() if name not in _COSTS_ONLY.split()},
    "bias_bits": "Width of the bias; 0 without one.",
    "state_bits": "Width of its narrowest state; 0 without one.",
    "clamps": "1 if it has a fused activation that the range of its output does not imply.",
    "has_scale": "1 if the file gives its output a scale.",
    "rescales": "1 if its real inputs and its output differ in scale or zero point.",
    "asymmetric_kernel": "1 if the kernel has a zero point other than 0.",
    "largest_sum": "The most that a 16-bit convolution sums for an output within its range.",
    "computed_settings": "1 if integers such as its axes or padding are not constants.",
    "fixed_axes": "Leading axes that a transpose leaves in place.",
    "earlier_scratch": "The most scratch blocks that earlier ops ask for; 16 if more or unknown.",
    "spreads_rows": "1 if an operand has one value for each of several rows of several positions.",
}
MODEL_VARIABLES: Mapping[str, str] = {
    "tensors": "Tensors that the runtime sees, constants included.",
    "ops": "Ops, after fusing.",
    "subgraphs": "1, and 1 more for each body of a control-flow op.",
    "buffers": "Blocks in the arena: activations and scratch.",
    "scratch_buffers": "Blocks of scratch.",
}
TENSOR_VARIABLES: Mapping[str, str] = {
    "elements": "Elements of the tensor.",
    "channels": "Its channels.",
    "innermost": "The length of its last axis.",
    "at_edge": "1 for an input or output of the model.",
}

_OPERATORS: Mapping[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: Mapping[str, Callable[[float, float], float]] = {
    "min": min,
    "max": max,
    "round_up": lambda value, multiple: math.ceil(value / multiple) * multiple,
}
_LONGEST = 1000


def evaluate(formula: str, lookup: Lookup) -> float:
    try:
        value = _compiled(formula)[0](lookup)
        if math.isfinite(value) and value >= 0:
            return value
        problem = f"gives {value}"
    except (ArithmeticError, ValueError) as error:
        problem = f"fails: {error}"
    raise TargetError(f"The target's formula {formula!r} {problem}. It must give 0 or more.")


def variables(formula: str) -> frozenset[str]:
    """The names that a formula reads. Raises ValueError if it is not a formula."""
    return _compiled(formula)[1]


@cache
def _compiled(formula: str) -> tuple[Callable[[Lookup], float], frozenset[str]]:
    names: set[str] = set()
    if len(formula) > _LONGEST:
        raise ValueError(f"a formula has at most {_LONGEST} characters")
    try:
        function = _compile(ast.parse(" ".join(formula.split()), mode="eval").body, names)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"{formula!r} is not a formula") from None
    return function, frozenset(names)


def _compile(node: ast.expr, names: set[str]) -> Callable[[Lookup], float]:
    def applied(function: Callable[..., Any], *operands: ast.expr) -> Callable[[Lookup], float]:
        parts = [_compile(operand, names) for operand in operands]
        return lambda lookup: function(*(part(lookup) for part in parts))

    match node:
        case ast.Constant(int() | float() as value):
            return lambda lookup: value
        case ast.Name(name):
            names.add(name)
            return lambda lookup: lookup(name)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return applied(_OPERATORS[type(op)], left, right)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return applied(_OPERATORS[type(sign)], operand)
        case ast.Compare(left, [relation], [right]) if type(relation) in _OPERATORS:
            return applied(_OPERATORS[type(relation)], left, right)
        case ast.Call(ast.Name(name), [first, second], []) if name in _FUNCTIONS:
            return applied(_FUNCTIONS[name], first, second)
        case ast.BoolOp(joint, operands):
            parts = [_compile(operand, names) for operand in operands]
            join = all if isinstance(joint, ast.And) else any
            return lambda lookup: join(part(lookup) for part in parts)
        case ast.IfExp(test, body, otherwise):
            condition, then, other = (_compile(part, names) for part in (test, body, otherwise))
            return lambda lookup: then(lookup) if condition(lookup) else other(lookup)
    raise ValueError(
        f"{ast.unparse(node)!r} cannot stand in a formula, which has numbers, names, + - * / // %, "
        "single comparisons, and, or, not, if-else, min(a, b), max(a, b) and round_up(a, b)"
    )
