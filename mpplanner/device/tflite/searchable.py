"""Which .tflite files a search can start from."""

from __future__ import annotations

from mpplanner.graph.model import Graph, Kind

_OPERATORS = """
    CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED MAX_POOL_2D AVERAGE_POOL_2D ADD SUB MUL
    DIV TANH ABS EXP NEG MAXIMUM MINIMUM LOGISTIC HARD_SWISH LEAKY_RELU PRELU ELU RELU RELU6
    RELU_N1_TO_1 QUANTIZE DEQUANTIZE RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE CONCATENATION PAD PADV2
    MEAN SUM SLICE STRIDED_SLICE SPLIT SPLIT_V RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX
    LOG_SOFTMAX PACK UNPACK SQRT RSQRT SQUARE POW LOG SIN COS SQUARED_DIFFERENCE GELU ADD_N
    REDUCE_MAX REDUCE_MIN L2_NORMALIZATION BATCH_MATMUL GATHER EMBEDDING_LOOKUP SELECT_V2 FILL
    ZEROS_LIKE MIRROR_PAD REVERSE_V2 BROADCAST_TO TILE DEPTH_TO_SPACE SPACE_TO_DEPTH
    SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND READ_VARIABLE UNIDIRECTIONAL_SEQUENCE_LSTM SVDF
"""
OPERATORS = frozenset(_OPERATORS.split())
_WITH_STATE = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF")


def on_data(graph: Graph) -> set[str]:
    """The operators that do more than work out shapes, all of which are known."""
    varying, found = set(graph.inputs), set()
    for node in graph.nodes:
        result = graph.tensors[node.outputs[0]]
        is_index = result.elements and node.source_op != "SHAPE" and varying & set(node.inputs)
        if result.is_real or is_index:
            found.add(node.name)
            varying.update(node.outputs)
    return found


def obstacles(graph: Graph) -> list[str]:
    computing = on_data(graph)
    faults = sorted({node.source_op for node in graph.nodes if node.name in computing} - OPERATORS)
    read = (
        x for node in graph.nodes if node.source_op not in _WITH_STATE for x in node.inputs if x
    )
    faults += [f"the state {x!r}" for x in read if graph.tensors[x].kind is Kind.STATE][:1]
    indices = ("int32", "int64")
    ends = (*(x for x in graph.inputs if graph.tensors[x].dtype not in indices), *graph.outputs)
    faults += [f"the integer tensor {name!r}" for name in ends if not graph.tensors[name].is_real]
    if any(node.attrs.get("unreadable") == "sparse" for node in graph.nodes):
        faults.append("sparse constants")
    return faults
