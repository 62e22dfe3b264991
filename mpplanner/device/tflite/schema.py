"""The numbers and field orders of TFLite's schema, version 3, as far as mpplanner uses them."""

from __future__ import annotations

import math

from mpplanner.device.tflite.flatbuffer import Field, Schema

FORMAT = "tflite"  # as targets and graphs name it
IDENTIFIER = b"TFL3"
COMPRESSION = "COMPRESSION_METADATA"  # it refers to buffers by their number
OFFLINE_PLAN = "OfflineMemoryAllocation"  # int32s: version, subgraph, count, then the offsets
SAME, VALID = 0, 1
CLAMPS = {"relu": (0, math.inf), "relu6": (0, 6), "relu_n1_to_1": (-1, 1)}  # activations' bounds

# Indexed by the schema's code.
ACTIVATIONS = ("", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit")

# Most operators' options are an empty table, so that is what any other tag stands for.
OPTIONS = dict.fromkeys(range(1, 256), "Options") | {
    1: "Conv2DOptions",
    2: "DepthwiseConv2DOptions",
    5: "Pool2DOptions",
    6: "SVDFOptions",
    8: "FullyConnectedOptions",
    9: "SoftmaxOptions",
    10: "ConcatenationOptions",
    11: "AddOptions",
    12: "L2NormOptions",
    15: "ResizeBilinearOptions",
    17: "ReshapeOptions",
    19: "SpaceToDepthOptions",
    21: "MulOptions",
    23: "GatherOptions",
    27: "ReducerOptions",
    28: "SubOptions",
    29: "DivOptions",
    30: "SqueezeOptions",
    32: "StridedSliceOptions",
    35: "SplitOptions",
    37: "CastOptions",
    40: "ArgMaxOptions",
    49: "TransposeConvOptions",
    55: "ShapeOptions",
    57: "ArgMinOptions",
    59: "PackOptions",
    64: "UnpackOptions",
    71: "UnidirectionalSequenceLSTMOptions",
    74: "ResizeNearestNeighborOptions",
    75: "LeakyReluOptions",
    77: "MirrorPadOptions",
    79: "SplitVOptions",
    92: "IfOptions",
    93: "WhileOptions",
    94: "DepthToSpaceOptions",
    101: "BatchMatMulOptions",
    102: "CumsumOptions",
    103: "CallOnceOptions",
    106: "Conv3DOptions",
    111: "VarHandleOptions",
    116: "GeluOptions",
}

_WINDOW = (Field("padding", "b"), Field("stride_w", "i"), Field("stride_h", "i"))
_ACTIVATION = Field("activation", "b")
_DILATION = (Field("dilation_w", "i", 1), Field("dilation_h", "i", 1))
_BIAS_TYPE = Field("bias_type", "b")
_HYBRID = Field("asymmetric_inputs", "?")
_CORNERS = (Field("align_corners", "?"), Field("half_pixel_centers", "?"))
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")

TABLES: Schema = {
    "Model": (
        Field("version", "I"),
        Field("operator_codes", "[OperatorCode]", keeps_empty=True),
        Field("subgraphs", "[SubGraph]"),
        Field("description"),
        Field("buffers", "[Buffer]"),
        Field("metadata_buffer"),
        Field("metadata", "[Metadata]"),
        Field("signature_defs"),
    ),
    "OperatorCode": (
        Field("deprecated_builtin_code", "b"),
        Field("custom_code", "string"),
        Field("version", "i", 1),
        Field("builtin_code", "i"),
    ),
    "SubGraph": (
        Field("tensors", "[Tensor]", keeps_empty=True),
        Field("inputs", "[i]", keeps_empty=True),
        Field("outputs", "[i]", keeps_empty=True),
        Field("operators", "[Operator]", keeps_empty=True),
        Field("name"),
        Field("debug_metadata_index"),
    ),
    "Buffer": (Field("data", "[B]"), Field("offset", "Q"), Field("size", "Q")),
    "Metadata": (Field("name", "string"), Field("buffer", "I")),
    "Tensor": (
        Field("shape", "[i]", keeps_empty=True),
        Field("type", "b"),
        Field("buffer", "I"),
        Field("name", "string"),
        Field("quantization", "QuantizationParameters"),
        Field("is_variable", "?"),
        Field("sparsity", "SparsityParameters"),
        Field("shape_signature", "[i]"),
        Field("has_rank", "?"),
    ),
    "QuantizationParameters": (
        Field("min"),
        Field("max"),
        Field("scale", "[f]"),
        Field("zero_point", "[q]"),
        Field("details_type", "B"),
        Field("details", dict.fromkeys(range(1, 256), "Options")),
        Field("quantized_dimension", "i"),
    ),
    "SparsityParameters": (),
    "Operator": (
        Field("opcode_index", "I"),
        Field("inputs", "[i]", keeps_empty=True),
        Field("outputs", "[i]", keeps_empty=True),
        Field("options_type", "B"),
        Field("options", OPTIONS),
        Field("custom_options", "[B]"),
        Field("custom_options_format", "b"),
        Field("mutating_variable_inputs", "[?]"),
        Field("intermediates", "[i]"),
        Field("large_custom_options_offset", "Q"),
        Field("large_custom_options_size", "Q"),
        Field("options_2_type", "B"),
        Field("options_2", dict.fromkeys(range(1, 256), "Options")),
        Field("debug_metadata_index"),
    ),
    "Options": (),
    "Conv2DOptions": (*_WINDOW, _ACTIVATION, *_DILATION, _BIAS_TYPE),
    "DepthwiseConv2DOptions": (*_WINDOW, Field("depth_multiplier", "i"), _ACTIVATION, *_DILATION),
    "TransposeConvOptions": (*_WINDOW, _ACTIVATION, _BIAS_TYPE),
    "Conv3DOptions": (
        _WINDOW[0],
        Field("stride_d", "i"),
        *_WINDOW[1:],
        _ACTIVATION,
        Field("dilation_d", "i", 1),
        *_DILATION,
    ),
    "Pool2DOptions": (*_WINDOW, Field("filter_w", "i"), Field("filter_h", "i"), _ACTIVATION),
    "SVDFOptions": (Field("rank", "i"), _ACTIVATION, _HYBRID),
    "ConcatenationOptions": (Field("axis", "i"), _ACTIVATION),
    "FullyConnectedOptions": (
        _ACTIVATION,
        Field("weights_format", "b"),
        Field("keep_dims", "?"),
        _HYBRID,
        _BIAS_TYPE,
    ),
    **dict.fromkeys(("AddOptions", "SubOptions"), (_ACTIVATION, Field("pot_scale_int16", "?", 1))),
    **dict.fromkeys(("MulOptions", "DivOptions", "L2NormOptions"), (_ACTIVATION,)),
    "SoftmaxOptions": (Field("beta", "f"),),
    "LeakyReluOptions": (Field("alpha", "f"),),
    "ResizeBilinearOptions": (Field("new_height"), Field("new_width"), *_CORNERS),
    "ResizeNearestNeighborOptions": _CORNERS,
    "ReshapeOptions": (Field("new_shape", "[i]"),),
    "SqueezeOptions": (Field("squeeze_dims", "[i]"),),
    "ReducerOptions": (Field("keep_dims", "?"),),
    "StridedSliceOptions": (*(Field(mask, "i") for mask in _MASKS), Field("offset", "?")),
    "GatherOptions": (Field("axis", "i"), Field("batch_dims", "i")),
    "CastOptions": (Field("in_type", "b"), Field("out_type", "b")),
    "GeluOptions": (Field("approximate", "?"),),
    "MirrorPadOptions": (Field("mode", "b"),),
    "CumsumOptions": (Field("exclusive", "?"), Field("reverse", "?")),
    **dict.fromkeys(("SpaceToDepthOptions", "DepthToSpaceOptions"), (Field("block_size", "i"),)),
    **dict.fromkeys(("SplitOptions", "SplitVOptions"), (Field("num_splits", "i"),)),
    **dict.fromkeys(("ArgMaxOptions", "ArgMinOptions", "ShapeOptions"), (Field("out_type", "b"),)),
    **dict.fromkeys(("PackOptions", "UnpackOptions"), (Field("count", "i"), Field("axis", "i"))),
    "UnidirectionalSequenceLSTMOptions": (
        Field("cell_activation", "b"),
        Field("cell_clip", "f"),
        Field("proj_clip", "f"),
        Field("time_major", "?"),
        _HYBRID,
        Field("diagonal_recurrent_tensors", "?"),
    ),
    "BatchMatMulOptions": (Field("adj_x", "?"), Field("adj_y", "?"), _HYBRID),
    "IfOptions": (Field("then_subgraph", "i"), Field("else_subgraph", "i")),
    "WhileOptions": (Field("cond_subgraph", "i"), Field("body_subgraph", "i")),
    "CallOnceOptions": (Field("init_subgraph", "i"),),
    "VarHandleOptions": (Field("container", "string"), Field("shared_name", "string")),
}
