"""A .tflite file as a C array, and a header with all that firmware needs to run it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from mpplanner.device.tflite.encoding import BYTES_ALIGNMENT
from mpplanner.device.tflite.file import ModelFile, Table
from mpplanner.errors import MPPlannerError
from mpplanner.export import c_header
from mpplanner.hardware.tflite_names import TYPES

SUFFIXES = (".c", ".cc", ".cpp")

_BYTES_PER_LINE = 16
# Where the resolver's method is not the operator's name in title case.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}


def files(data: bytes, arena_bytes: int, path: Path) -> dict[Path, bytes]:
    """The source at `path` and its header. Their names begin with the file's stem."""
    name = c_header.prefix_of(path)
    header = "\n".join(_header(ModelFile(data), arena_bytes, name))
    return {path: _source(data, name).encode(), path.with_suffix(".h"): header.encode()}


def embedded(source: Path) -> bytes:
    """The model that our C source holds."""
    rows = source.read_bytes().partition(b"= {")[2].partition(b"}")[0]
    return bytes.fromhex(rows.replace(b"0x", b"").replace(b",", b"").decode())


def is_unchanged(path: Path, source: Path) -> bool:
    """Whether `path`, which is `source` or its header, is just what `files` makes."""
    try:
        found, data = path.read_bytes(), embedded(source)
        arena = re.search(rb"_ARENA_BYTES (\d+)", found)
        made = files(data, int(arena[1]) if arena else 0, source)
    except (OSError, ValueError, MPPlannerError):
        return False
    return found == made[path] and not path.is_symlink()


def _source(data: bytes, name: str) -> str:
    chunks = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    rows = "".join(f"  0x{chunk.hex(' ').replace(' ', ', 0x')},\n" for chunk in chunks)
    return f"""\
/* Written by mpplanner. */
#ifdef __cplusplus
extern "C" const unsigned char {name}_data[{len(data)}];
alignas({BYTES_ALIGNMENT})
#else
_Alignas({BYTES_ALIGNMENT})
#endif
const unsigned char {name}_data[{len(data)}] = {{
{rows}}};
"""


def _header(file: ModelFile, arena_bytes: int, name: str) -> Iterator[str]:
    prefix, main = name.upper(), file.model.subgraphs[0]
    used = (operator for subgraph in file.model.subgraphs for operator in subgraph.operators)
    operators = sorted(set(map(file.operator_name, used)))
    yield f"/* Written by mpplanner. */\n#ifndef {prefix}_H\n#define {prefix}_H\n"
    yield "#include <stdint.h>\n"
    yield f"#define {prefix}_DATA_BYTES {len(file.data)}"
    yield f"#define {prefix}_ARENA_BYTES {arena_bytes} /* align it to {BYTES_ALIGNMENT} bytes */\n"
    yield c_header.LEGEND
    for role, indices in (("INPUT", main.inputs), ("OUTPUT", main.outputs)):
        for position, index in enumerate(indices):
            yield from _port(f"{prefix}_{role}{position}", main.tensors[index])
    yield f"/* tflite::MicroMutableOpResolver<{prefix}_OP_COUNT> resolver; */"
    yield f"#define {prefix}_OP_COUNT {len(operators)}"
    yield f"#define {prefix}_ADD_OPS(resolver) do {{ \\"
    yield from (f"    (resolver).Add{_method(operator)}(); \\" for operator in operators)
    yield "  } while (0)\n"
    if "VAR_HANDLE" in operators:
        yield from _resources(file, prefix)
    yield '#ifdef __cplusplus\nextern "C"\n#else\nextern\n#endif'
    yield f"const unsigned char {name}_data[{prefix}_DATA_BYTES];\n\n#endif\n"


def _resources(file: ModelFile, prefix: str) -> Iterator[str]:
    used = (operator for subgraph in file.model.subgraphs for operator in subgraph.operators)
    handles = (x.options for x in used if file.operator_name(x) == "VAR_HANDLE")
    count = len({tuple(vars(x).values()) if x else () for x in handles})
    yield f"""\
/* The interpreter needs resource variables:
 *   auto* allocator = tflite::MicroAllocator::Create(arena, sizeof arena);
 *   auto* variables = tflite::MicroResourceVariables::Create(allocator, {prefix}_VARIABLE_COUNT);
 *   tflite::MicroInterpreter interpreter(model, resolver, allocator, variables); */
#define {prefix}_VARIABLE_COUNT {count}
"""


def _port(prefix: str, tensor: Table) -> Iterator[str]:
    stated = tensor.quantization
    scale = stated.scale[0] if stated and len(stated.scale) else 1
    zero_point = stated.zero_point[0] if stated and len(stated.zero_point) else 0
    shape = tensor.shape.tolist()
    yield c_header.port(prefix, tensor.name, TYPES[tensor.type], shape, scale, zero_point) + "\n"


def _method(operator: str) -> str:
    if operator.startswith("Signal"):
        return operator.removeprefix("Signal")
    return _METHODS.get(operator) or re.sub(r"[^A-Za-z0-9]", "", operator.title())
